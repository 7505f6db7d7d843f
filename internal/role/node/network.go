package node

import (
	"context"
	"errors"
	"net/netip"

	"github.com/spf13/pflag"

	"cluster.local/proa/internal/mesh/enroll"
	"cluster.local/proa/internal/network/dns"
	"cluster.local/proa/internal/network/podnet"
	"cluster.local/proa/internal/network/policy"
	"cluster.local/proa/internal/network/service"
	"cluster.local/proa/internal/node/runtime"
)

// NetworkOptions are the choices for the pod network and Services.
type NetworkOptions struct{}

func (o *NetworkOptions) flags(*pflag.FlagSet) {}

func (w wiring) wireNetwork() (*podNetwork, error) {
	links, err := podnet.New(podnet.Config{RunDir: RunDir, CIDR: w.PodCIDRs[0], ServiceCIDR: w.ServiceCIDRs[0], NodeIP: w.IPs[0]}, w.LogFor("podnet"))
	if err != nil {
		return nil, err
	}
	mesh, err := enroll.New(enroll.Config{
		NodeName: w.Name, RunDir: RunDir, LogDir: LogDir, ProbeSource: podnet.Gateway(w.PodCIDRs[0]),
	}, w.MeshClient, w.Informers, w.LogFor("mesh"))
	if err != nil {
		return nil, err
	}
	services := service.New(service.Config{ServiceCIDR: w.ServiceCIDRs[0], NodeIP: w.IPs[0]}, w.Informers, w.LogFor("service"))
	names := dns.New(dns.Config{Address: w.dnsAddress(), Domain: Domain, ResolvConf: w.ResolvConf}, w.Informers, w.LogFor("dns"))
	policies := policy.New(links, w.dnsAddress(), w.Informers, w.LogFor("policy"))
	w.Add("mesh", mesh.Run)
	w.Add("services", services.Run)
	w.Add("dns", names.Run)
	w.Add("network policy", policies.Run)
	ready := []<-chan struct{}{services.Ready(), names.Ready(), policies.Ready()}
	w.Await(ready...)
	return &podNetwork{links, policies, mesh, ready}, nil
}

// dnsAddress is the tenth of the Service range, as in other clusters.
func (w wiring) dnsAddress() netip.Addr {
	address := w.ServiceCIDRs[0].Masked().Addr()
	for range 10 {
		address = address.Next()
	}
	return address
}

// podNetwork chains policy and the mesh after the pod network, as CNI would. The
// runtime starts no container before Attach returns, so none runs unguarded.
type podNetwork struct {
	links    *podnet.Network
	policies *policy.Enforcer
	mesh     *enroll.Node
	ready    []<-chan struct{}
}

func (n *podNetwork) Attach(ctx context.Context, attachment runtime.Attachment) ([]netip.Addr, error) {
	pod := podnet.Pod{ID: attachment.ID, PodUID: attachment.PodUID, Namespace: attachment.Namespace, Name: attachment.Name, NetNS: attachment.NetNS}
	address, err := n.links.Attach(ctx, pod)
	if err == nil {
		err = n.policies.Sync()
	}
	if err != nil {
		return nil, err
	}
	return []netip.Addr{address}, n.mesh.Attach(ctx, pod, address)
}

func (n *podNetwork) Detach(ctx context.Context, id string) error {
	return errors.Join(n.mesh.Detach(ctx, id), n.links.Detach(ctx, id))
}
