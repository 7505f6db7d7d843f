// Package meshcni takes over a process that a container runtime started as the
// mesh's chained plugin, before the rest of the program is initialised. Import
// it for that effect.
package meshcni

import (
	"os"
	"path"

	"cluster.local/proa/internal/mesh/cni/plugin"
)

func init() {
	if path.Base(os.Args[0]) == plugin.Name {
		os.Exit(plugin.Main(os.Getenv, os.Stdin, os.Stdout))
	}
}
