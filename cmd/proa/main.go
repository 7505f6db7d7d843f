// Command proa is Kubernetes and an Istio ambient mesh in one program.
package main

import (
	"os"

	"cluster.local/proa/internal/cli"

	// These take over a process that was started in their role, before the
	// rest of the program has spent time and memory on initialising itself.
	_ "cluster.local/proa/internal/role/cniplugin"
	_ "cluster.local/proa/internal/role/containerinit"
	_ "cluster.local/proa/internal/role/gateway"
	_ "cluster.local/proa/internal/role/keeper"
	_ "cluster.local/proa/internal/role/meshcni"
	_ "cluster.local/proa/internal/role/proxy"
	_ "cluster.local/proa/internal/role/relay"
	_ "cluster.local/proa/internal/role/sidecar"
)

func main() { os.Exit(cli.Main(os.Args[1:])) }
