// Package keeper takes over a process that was started as `proa keeper`,
// before the rest of the program is initialised. Import it for that effect.
package keeper

import (
	"fmt"
	"os"

	"cluster.local/proa/internal/node/keeper"
)

func init() {
	if len(os.Args) > 1 && os.Args[1] == keeper.Role {
		if err := keeper.Main(os.Args[2:]); err != nil {
			fmt.Fprintln(os.Stderr, "proa keeper:", err)
			os.Exit(1)
		}
		os.Exit(0)
	}
}
