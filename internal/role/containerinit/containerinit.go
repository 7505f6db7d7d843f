// Package containerinit takes over a process that was started as `proa container-init`,
// before the rest of the program is initialised. Import it for that effect.
package containerinit

import (
	"os"

	"cluster.local/proa/internal/node/launch"
)

func init() {
	if len(os.Args) > 1 && os.Args[1] == launch.Role {
		os.Exit(launch.Main(os.Args[2:]))
	}
}
