// Package node wires what every node runs, in a server or on its own: the
// network, the container runtime and the agent. It decides nothing but who gets
// what, and in which order.
package node

import (
	"crypto/x509"
	"net/http"
	"net/netip"

	"github.com/spf13/pflag"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"

	"cluster.local/proa/internal/network/peers"
	"cluster.local/proa/internal/pki"
	"cluster.local/proa/internal/role/parts"
)

// Where a node keeps things.
const (
	DefaultDataDir = "/var/lib/proa"
	RunDir         = "/run/proa"
	LogDir         = "/var/log/proa"
	// DataLink leads to the data directory of the node that has RunDir.
	DataLink = RunDir + "/data"
	// Domain is the cluster's, in DNS.
	Domain = "cluster.local"
)

// Config describes a node. A list of addresses or ranges has one for each of the
// cluster's IP families, the primary one first.
type Config struct {
	Name         string
	DataDir      string
	IPs          []netip.Addr
	PodCIDRs     []netip.Prefix // this node's share of ClusterCIDRs
	ClusterCIDRs []netip.Prefix
	ServiceCIDRs []netip.Prefix
	Cgroup       string // holds the node's pods
	ResolvConf   string // names the upstream DNS servers
	// Relay is the socket of a local cluster's relay, and empty on a real machine.
	Relay string

	Options
}

// Options are the user's choices for a node.
type Options struct {
	Network NetworkOptions
	Runtime RuntimeOptions
	Pods    PodOptions
}

// Flags binds the options to flags, which are also the keys of the config file.
func (o *Options) Flags(flags *pflag.FlagSet) {
	o.Network.flags(flags)
	o.Runtime.flags(flags)
	o.Pods.flags(flags)
}

// ExternalCloud tells whether a cloud controller manager is to describe the node.
func (o *Options) ExternalCloud() bool { return o.Pods.agent.ExternalCloud }

// A Cluster is a node's access to the rest.
type Cluster struct {
	Client      kubernetes.Interface            // as the node
	Informers   informers.SharedInformerFactory // the caller starts them; their pods include the node's own
	Peers       peers.Pods
	Certificate pki.Source // the node's, for serving
	CAs         *x509.CertPool
	Lone        bool // the node is in the process of the only server
}

// A Node is what the rest of the process may ask of a wired node.
type Node struct {
	// Endpoints are the kubelet's paths, with no check of who asks.
	Endpoints http.Handler
}

type wiring struct {
	Config
	Cluster
	*parts.Set
}

// Wire adds a node's parts to a set.
func Wire(cfg Config, cluster Cluster, set *parts.Set) (Node, error) {
	w := wiring{cfg, cluster, set}
	network, err := w.wireNetwork()
	if err != nil {
		return Node{}, err
	}
	containers, images, err := w.wireRuntime(network)
	if err != nil {
		return Node{}, err
	}
	return w.wirePods(containers, images, network)
}
