package node

import (
	"context"
	"fmt"
	"net"
	"net/http"

	"github.com/spf13/pflag"

	"cluster.local/proa/internal/node/agent"
	"cluster.local/proa/internal/node/gate"
	"cluster.local/proa/internal/node/image"
	"cluster.local/proa/internal/node/runtime"
	"cluster.local/proa/internal/node/streams"
	"cluster.local/proa/internal/role/parts"
	"cluster.local/proa/internal/version"
)

const endpointsPort = 10250

// PodOptions are the choices for the agent.
type PodOptions struct {
	agent agent.Options
}

func (o *PodOptions) flags(flags *pflag.FlagSet) {
	o.agent.Flags(flags)
}

func (w wiring) wirePods(containers *runtime.Runtime, images *image.Store, networkReady []<-chan struct{}) (Node, error) {
	pods := agent.New(agent.Config{
		Options: w.Pods.agent, NodeName: w.Name, NodeIPs: w.IPs, Port: endpointsPort, PodCIDRs: w.PodCIDRs,
		ClusterDNS: DNSAddresses(w.ServiceCIDRs)[:1], ClusterDomain: Domain, ResolvConf: w.ResolvConf,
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

	endpoints := http.NewServeMux()
	streams.Register(endpoints, pods, containers)
	pods.Stats().Register(endpoints)
	listener, err := net.Listen("tcp", fmt.Sprint(":", endpointsPort))
	if err != nil {
		return Node{}, err
	}
	w.Add("endpoints", (&gate.Gate{
		NodeName: w.Name, Endpoints: endpoints, Listener: listener, Certificate: w.Certificate, ClientCAs: w.CAs, Client: w.Client, Log: w.LogFor("endpoints"),
	}).Run)
	return Node{Endpoints: endpoints, SetIPs: pods.SetIPs}, nil
}
