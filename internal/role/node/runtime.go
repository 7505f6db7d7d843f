package node

import (
	"context"
	"net"

	"github.com/spf13/pflag"

	"cluster.local/proa/internal/network/relay"
	"cluster.local/proa/internal/node/image"
	"cluster.local/proa/internal/node/runtime"
)

// RuntimeOptions are the choices for the built-in runtime and its images.
type RuntimeOptions struct{}

func (o *RuntimeOptions) flags(*pflag.FlagSet) {}

func (w wiring) wireRuntime(network runtime.Network) (*runtime.Runtime, *image.Store, error) {
	var dial func(context.Context, string, string) (net.Conn, error)
	if w.Relay != "" {
		dial = relay.Dialer(w.Relay)
	}
	images, err := image.Open(DataDir+"/images", dial)
	if err != nil {
		return nil, nil, err
	}
	containers := runtime.New(runtime.Config{
		StateDir: DataDir + "/runtime", RunDir: RunDir, LogDir: LogDir, CgroupName: w.Cgroup, Images: images, Network: network,
	}, w.LogFor("runtime"))
	w.Add("runtime", containers.Run)
	return containers, images, nil
}
