// Package cniplugin takes over a process that a container runtime started as a
// CNI plugin, before the rest of the program is initialised. Import it for that effect.
package cniplugin

import (
	"os"
	"path"

	"cluster.local/proa/internal/node/cni/plugin"
)

func init() {
	if name := path.Base(os.Args[0]); name == plugin.Name || name == plugin.Loopback {
		os.Exit(plugin.Main(name, os.Getenv, os.Stdin, os.Stdout))
	}
}
