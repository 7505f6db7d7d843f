// Package istioroute compiles Istio's routing, request policy and telemetry
// kinds into the L7 proxy's configuration.
//
// It is pure, and changes none of its inputs but the configuration that it is
// asked to extend. A field that it does not act on draws a warning. Where
// ignoring one would weaken security, the traffic that it governs is refused.
package istioroute

import (
	"strings"

	"google.golang.org/protobuf/proto"
	networking "istio.io/api/networking/v1alpha3"
	security "istio.io/api/security/v1beta1"
	telemetry "istio.io/api/telemetry/v1alpha1"

	"cluster.local/proa/internal/mesh/route"
	"cluster.local/proa/internal/mesh/wire"
)

// RootNamespace holds what applies to the whole mesh.
const RootNamespace = wire.RootNamespace

// World is Istio's objects, oldest first, and the way to the cluster's others.
type World struct {
	Domain           string
	Mesh             MeshConfig
	VirtualServices  []Object[*networking.VirtualService]
	DestinationRules []Object[*networking.DestinationRule]
	Gateways         []Object[*networking.Gateway]
	Sidecars         []Object[*networking.Sidecar]
	Authorizations   []Object[*security.AuthorizationPolicy]
	Authentications  []Object[*security.RequestAuthentication]
	Telemetries      []Object[*telemetry.Telemetry]

	// Ports returns a Service's TCP ports.
	Ports func(namespace, name string) []uint16
	// Use adds a Service's port to the configuration's clusters, and returns its name, or "".
	Use func(namespace, name string, port uint16) string
	// UseHost does so for a ServiceEntry's host, as a namespace sees it. Port 0
	// means its only one, or else the usual one.
	UseHost func(namespace, host string, port, usual uint16) string
	Secret  func(namespace, name string) map[string][]byte
}

// Proxy is a gateway, a waypoint or a client.
type Proxy struct {
	Namespace string
	Labels    map[string]string
	// Gateway and Class are its Gateway API names. The ingress gateway has neither.
	Gateway, Class string
	Waypoint       bool
	// A Client applies the mesh's routes to its own requests.
	Client bool
	// Published is not nil for a gateway that its user deploys, and has its pod's port for each port of its Services.
	Published map[uint16]uint16

	destination bool // a node proxy, for one workload
}

type compiler struct {
	World
	proxy  Proxy
	config *route.Config
	// subsets are the clusters to derive, by name.
	subsets map[string]subset
	usage   Usage
	// The hosts of the mesh's VirtualServices, and of each namespace's DestinationRules, oldest first.
	routed []hosted[*networking.VirtualService]
	ruled  map[string][]hosted[*networking.DestinationRule]
}

// hosted is an object under one of its hosts, in full.
type hosted[T proto.Message] struct {
	host   string
	object *Object[T]
}

func (c *compiler) indexHosts() {
	for _, vs := range c.boundTo(place{gateway: meshGateway}) {
		for _, host := range vs.Spec.GetHosts() {
			c.routed = append(c.routed, hosted[*networking.VirtualService]{c.qualify(host, vs.Namespace), &vs})
		}
	}
	c.ruled = map[string][]hosted[*networking.DestinationRule]{}
	for _, dr := range c.DestinationRules {
		c.ruled[dr.Namespace] = append(c.ruled[dr.Namespace], hosted[*networking.DestinationRule]{c.qualify(dr.Spec.GetHost(), dr.Namespace), &dr})
	}
}

// Extend adds to a proxy's configuration what Istio's kinds say. A waypoint's or a client's
// chain for a Service must be named as that Service's cluster is.
func Extend(config *route.Config, proxy Proxy, world World) Usage {
	c := &compiler{World: world, proxy: proxy, config: config, subsets: map[string]subset{}, usage: Usage{}}
	if c.indexHosts(); config.Clusters == nil {
		config.Clusters = map[string]route.Cluster{}
	}
	if !proxy.Waypoint && !proxy.Client {
		c.serveGateways()
	}
	config.Telemetry = c.telemetry(config.Telemetry, route.Service{})
	for _, listener := range config.Listeners {
		for i := range listener.Chains {
			chain := &listener.Chains[i]
			var service route.Service
			if proxy.Waypoint || proxy.Client {
				service = config.Clusters[chain.Name].Service
				c.routeService(chain, service)
				c.traceService(chain, service)
			}
			chain.Policy = Policy(attached(c, c.Authorizations, service), attached(c, c.Authentications, service), c.Mesh)
		}
	}
	c.applyDestinationRules()
	return c.usage
}

// qualify completes a host that has no dot, as a Service of the namespace.
func (w World) qualify(host, namespace string) string {
	if host == "*" || strings.Contains(host, ".") {
		return strings.ToLower(host)
	}
	return host + "." + namespace + ".svc." + w.Domain
}

// closeness ranks the patterns that cover one name. It is even and above zero, which leaves room to break a tie.
func closeness(pattern string) int { return 2 * (1 + len(strings.TrimPrefix(pattern, "*"))) }

func (c *compiler) sees(namespace string, exportTo []string) bool {
	return route.Exported(exportTo, namespace, c.proxy.Namespace)
}

func selects(selector, labels map[string]string) bool {
	for key, want := range selector {
		if value, ok := labels[key]; !ok || value != want {
			return false
		}
	}
	return true
}
