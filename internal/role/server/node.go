package server

import (
	"context"
	"errors"
	"net"
	"net/netip"

	"k8s.io/client-go/kubernetes"

	"cluster.local/proa/internal/mesh/enroll"
	"cluster.local/proa/internal/network/dns"
	"cluster.local/proa/internal/network/podnet"
	"cluster.local/proa/internal/network/policy"
	"cluster.local/proa/internal/network/relay"
	"cluster.local/proa/internal/network/service"
	"cluster.local/proa/internal/node/agent"
	"cluster.local/proa/internal/node/image"
	"cluster.local/proa/internal/node/metrics"
	"cluster.local/proa/internal/node/runtime"
	"cluster.local/proa/internal/node/streams"
	"cluster.local/proa/internal/pki"
	"cluster.local/proa/internal/version"
)

func (w *wiring) wireNode() error {
	network, err := w.wireNetwork()
	if err != nil {
		return err
	}
	var dial func(context.Context, string, string) (net.Conn, error)
	if w.Relay != "" {
		dial = relay.Dialer(w.Relay)
	}
	images, err := image.Open(DataDir+"/images", dial)
	if err != nil {
		return err
	}
	containers := runtime.New(runtime.Config{
		StateDir: DataDir + "/runtime", RunDir: runDir, LogDir: logDir, CgroupName: w.Cgroup, Images: images, Network: network,
	}, w.logFor("runtime"))
	w.add("runtime", containers.Run)
	w.metrics = metrics.Handler(w.NodeName, containers, w.api.Informers())

	user := "system:node:" + w.NodeName
	client, err := kubernetes.NewForConfig(w.api.ClientConfig(user, "system:nodes"))
	if err != nil {
		return err
	}
	pods := agent.New(agent.Config{
		NodeName: w.NodeName, NodeIP: w.NodeIP, StreamsPort: streamsPort, PodCIDR: w.PodCIDR,
		ClusterDNS: w.dnsAddress(), ClusterDomain: domain, ResolvConf: w.ResolvConf,
		RootDir: "/var/lib/kubelet", RunDir: runDir + "/volumes", PodLogDir: "/var/log/pods", Version: version.Kubernetes,
		ImportedSatisfiesAlways: w.Relay != "", ImageChanges: images.Changes,
	}, client, w.api.Informers(), containers, w.logFor("agent"))
	networkReady := w.ready
	w.add("agent", func(ctx context.Context) error {
		if !allClosed(ctx, networkReady...) { // a pod's first look-up must find Services and DNS
			return nil
		}
		return pods.Run(ctx)
	})
	w.ready = append(w.ready, pods.Ready())

	certificate, err := w.ca.Issue(pki.Subject{Name: user, Groups: []string{"system:nodes"}, IPs: []netip.Addr{w.NodeIP}})
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", netip.AddrPortFrom(w.NodeIP, streamsPort).String())
	if err != nil {
		return err
	}
	cfg := streams.Config{Listener: listener, Certificate: certificate, ClientCAs: w.ca.Pool()}
	w.add("streams", streams.New(cfg, pods, containers, w.logFor("streams")).Run)
	return nil
}

func (w *wiring) wireNetwork() (runtime.Network, error) {
	shared := w.api.Informers()
	links, err := podnet.New(podnet.Config{RunDir: runDir, CIDR: w.PodCIDR, ServiceCIDR: w.ServiceCIDR, NodeIP: w.NodeIP}, w.logFor("podnet"))
	if err != nil {
		return nil, err
	}
	client, err := kubernetes.NewForConfig(w.api.ClientConfig(meshUser))
	if err != nil {
		return nil, err
	}
	mesh, err := enroll.New(enroll.Config{
		NodeName: w.NodeName, RunDir: runDir, LogDir: logDir, ProbeSource: podnet.Gateway(w.PodCIDR),
	}, client, shared, w.logFor("mesh"))
	if err != nil {
		return nil, err
	}
	services := service.New(service.Config{ServiceCIDR: w.ServiceCIDR, NodeIP: w.NodeIP}, shared, w.logFor("service"))
	names := dns.New(dns.Config{Address: w.dnsAddress(), Domain: domain, ResolvConf: w.ResolvConf}, shared, w.logFor("dns"))
	policies := policy.New(links, w.dnsAddress(), shared, w.logFor("policy"))
	w.add("mesh", mesh.Run)
	w.add("services", services.Run)
	w.add("dns", names.Run)
	w.add("network policy", policies.Run)
	w.ready = append(w.ready, services.Ready(), names.Ready(), policies.Ready())
	return podNetwork{links, policies, mesh}, nil
}

// dnsAddress is the tenth of the Service range, as in other clusters.
func (w *wiring) dnsAddress() netip.Addr {
	address := w.ServiceCIDR.Masked().Addr()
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
}

func (n podNetwork) Attach(ctx context.Context, pod runtime.Attachment) (netip.Addr, error) {
	address, err := n.links.Attach(ctx, podnet.Pod(pod))
	if err == nil {
		err = n.policies.Sync()
	}
	if err != nil {
		return address, err
	}
	return address, n.mesh.Attach(ctx, podnet.Pod(pod), address)
}

func (n podNetwork) Detach(ctx context.Context, id string) error {
	return errors.Join(n.mesh.Detach(ctx, id), n.links.Detach(ctx, id))
}
