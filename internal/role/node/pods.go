package node

import (
	"context"
	"net"
	"net/netip"

	"github.com/spf13/pflag"

	"cluster.local/proa/internal/node/agent"
	"cluster.local/proa/internal/node/image"
	"cluster.local/proa/internal/node/metrics"
	"cluster.local/proa/internal/node/runtime"
	"cluster.local/proa/internal/node/streams"
	"cluster.local/proa/internal/role/parts"
	"cluster.local/proa/internal/version"
)

const streamsPort = 10250

// PodOptions are the choices for the agent.
type PodOptions struct{}

func (o *PodOptions) flags(*pflag.FlagSet) {}

func (w wiring) wirePods(containers *runtime.Runtime, images *image.Store, networkReady []<-chan struct{}) (Node, error) {
	pods := agent.New(agent.Config{
		NodeName: w.Name, NodeIP: w.IPs[0], StreamsPort: streamsPort, PodCIDR: w.PodCIDRs[0],
		ClusterDNS: w.dnsAddress(), ClusterDomain: Domain, ResolvConf: w.ResolvConf,
		RootDir: "/var/lib/kubelet", RunDir: RunDir + "/volumes", PodLogDir: "/var/log/pods", Version: version.Kubernetes,
		ImportedSatisfiesAlways: w.Relay != "", ImageChanges: images.Changes,
	}, w.Client, w.Informers, containers, w.LogFor("agent"))
	w.Add("agent", func(ctx context.Context) error {
		if !parts.AllClosed(ctx, networkReady...) { // a pod's first look-up must find Services and DNS
			return nil
		}
		return pods.Run(ctx)
	})
	w.Await(pods.Ready())

	listener, err := net.Listen("tcp", netip.AddrPortFrom(w.IPs[0], streamsPort).String())
	if err != nil {
		return Node{}, err
	}
	cfg := streams.Config{Listener: listener, Certificate: w.Certificate, ClientCAs: w.CAs}
	w.Add("streams", streams.New(cfg, pods, containers, w.LogFor("streams")).Run)
	return Node{Metrics: metrics.Handler(w.Name, containers, w.Informers)}, nil
}
