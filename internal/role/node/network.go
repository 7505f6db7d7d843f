package node

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"

	"github.com/spf13/pflag"

	"cluster.local/proa/internal/mesh/capture"
	"cluster.local/proa/internal/mesh/enroll"
	"cluster.local/proa/internal/network/announce"
	"cluster.local/proa/internal/network/cni"
	"cluster.local/proa/internal/network/dns"
	"cluster.local/proa/internal/network/nft"
	"cluster.local/proa/internal/network/podnet"
	"cluster.local/proa/internal/network/policy"
	"cluster.local/proa/internal/network/policy/verdict"
	"cluster.local/proa/internal/network/service"
)

// NetworkOptions are the choices for the pod network and Services.
type NetworkOptions struct {
	ExternalCNI bool
	CNIConfDir  string
	CNIBinDirs  []string
	VXLAN       bool
}

func (o *NetworkOptions) flags(flags *pflag.FlagSet) {
	flags.Func("cni", "`builtin`, or external to connect pods with standard CNI plugins", func(value string) error {
		if o.ExternalCNI = value == "external"; !o.ExternalCNI && value != "builtin" {
			return fmt.Errorf("%q is neither builtin nor external", value)
		}
		return nil
	})
	flags.StringVar(&o.CNIConfDir, "cni-conf-dir", "/etc/cni/net.d", "the folder with the external plugins' configuration")
	flags.StringSliceVar(&o.CNIBinDirs, "cni-bin-dir", []string{"/opt/cni/bin", "/usr/lib/cni"}, "the folders with those plugins")
	flags.BoolVar(&o.VXLAN, "vxlan", false, "tunnel even to nodes on the same segment, as on a cloud that drops foreign source addresses; set it on all nodes")
}

func (w wiring) wireNetwork() (*podNetwork, error) {
	n := &podNetwork{}
	mesh, err := enroll.New(enroll.Config{
		NodeName: w.Name, RunDir: RunDir, LogDir: LogDir, ProbeSource: podnet.Gateway(w.PodCIDRs[0]), Moved: n.meshMoved,
		DNS: DNSAddresses(w.ServiceCIDRs)[0], Reported: true,
	}, w.Client, w.Informers, w.Peers, w.LogFor("mesh"))
	if err != nil {
		return nil, err
	}
	n.mesh = mesh
	proxied := service.Config{NodeName: w.Name, NodeIPs: w.IPs, ServiceCIDRs: w.ServiceCIDRs, ClusterCIDRs: w.ClusterCIDRs}
	repair := func() error { return nil }
	if w.Network.ExternalCNI {
		os.Remove(filepath.Join(RunDir, verdict.File)) // of an earlier run with the built-in network
		n.links = cni.New(cni.Config{ConfDir: w.Network.CNIConfDir, BinDirs: w.Network.CNIBinDirs, RunDir: RunDir, StateDir: w.DataDir + "/cni/attachments", PodCIDRs: w.PodCIDRs})
	} else {
		proxied.PodCIDRs = w.PodCIDRs
		if repair, err = w.wirePodNetwork(n); err != nil {
			return nil, err
		}
	}
	services := service.New(proxied, w.Informers, w.LogFor("service"))
	names := dns.New(dns.Config{Addresses: DNSAddresses(w.ServiceCIDRs), Domain: Domain, ResolvConf: w.ResolvConf}, w.Informers, w.LogFor("dns"))
	w.Add("mesh", mesh.Run)
	w.Add("services", services.Run)
	w.Add("dns", names.Run)
	w.Add("announcements", announce.New(w.Name, w.IPs[0], w.Informers, w.LogFor("announce")).Run)
	w.Add("rule repair", func(ctx context.Context) error {
		return nft.Watch(ctx, func() {
			w.Log.Warn("proa's nftables table was deleted; writing it again", "err", repair())
			services.Repair()
		})
	})
	n.ready = append(n.ready, services.Ready(), names.Ready())
	w.Await(n.ready...)
	return n, nil
}

// wirePodNetwork adds what external plugins replace, and returns its repair.
func (w wiring) wirePodNetwork(n *podNetwork) (func() error, error) {
	cfg := podnet.Config{
		RunDir: RunDir, NodeName: w.Name, NodeIPs: w.IPs, PodCIDRs: w.PodCIDRs, ClusterCIDRs: w.ClusterCIDRs, ServiceCIDRs: w.ServiceCIDRs,
		Tunnel: w.Network.VXLAN, CloudRoutes: w.ExternalCloud() && !w.Network.VXLAN,
	}
	links, err := podnet.New(cfg, w.LogFor("podnet"))
	if err != nil {
		return nil, err
	}
	router := podnet.NewRouter(cfg, w.Informers, w.LogFor("podnet"))
	n.links, n.policies = links, policy.New(w.Name, links, DNSAddresses(w.ServiceCIDRs), w.Informers, w.Peers, w.LogFor("policy"))
	n.policies.Delegate(policy.Tunnels{Port: capture.HBONEPort, Rules: filepath.Join(RunDir, verdict.File), Carries: n.mesh.Captured})
	w.Add("routes", router.Run)
	w.Add("network policy", n.policies.Run)
	n.ready = append(n.ready, router.Ready(), n.policies.Ready())
	return func() error {
		n.policies.Repair()
		router.Repair()
		return links.Repair()
	}, nil
}

// DNSAddresses returns the tenth address of each Service range, as in other clusters.
func DNSAddresses(serviceCIDRs []netip.Prefix) (addresses []netip.Addr) {
	for _, cidr := range serviceCIDRs {
		address := cidr.Masked().Addr()
		for range 10 {
			address = address.Next()
		}
		addresses = append(addresses, address)
	}
	return addresses
}
