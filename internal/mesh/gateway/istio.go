package gateway

import (
	"cmp"
	"net/netip"
	"sync"

	networking "istio.io/api/networking/v1alpha3"
	security "istio.io/api/security/v1beta1"
	telemetry "istio.io/api/telemetry/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"cluster.local/proa/internal/mesh/istioroute"
	"cluster.local/proa/internal/mesh/kinds"
	"cluster.local/proa/internal/mesh/model"
	"cluster.local/proa/internal/mesh/route"
	"cluster.local/proa/internal/mesh/waypoint"
)

// istioResources are what listIstio can list.
var istioResources = []schema.GroupVersionResource{
	kinds.VirtualServices, kinds.DestinationRules, kinds.Gateways, kinds.AuthorizationPolicies, kinds.RequestAuthentications, kinds.Telemetries,
	kinds.PeerAuthentications, kinds.ServiceEntries, kinds.WorkloadEntries, kinds.Sidecars,
}

// readIstio reads what of Istio's kinds all proxies share.
func (c *compiler) readIstio() {
	c.mesh = istioroute.ParseMeshConfig(cmp.Or(get[*corev1.ConfigMap](c.world, istioroute.RootNamespace, "istio"), &corev1.ConfigMap{}).Data["mesh"])
	c.entryFronts, c.uses = map[types.NamespacedName][]*front{}, map[istioroute.Ref]*use{}
	c.peers, c.istioObjects = sync.OnceValue(c.findPeers), sync.OnceValue(c.decodeIstio)
	c.clusterAddresses = sync.OnceValue(func() map[netip.Addr]bool { return addressesOf(c.world) })
	c.podsByNamespace = sync.OnceValue(func() map[string][]*corev1.Pod {
		found := map[string][]*corev1.Pod{}
		for _, pod := range list[*corev1.Pod](c.world) {
			found[pod.Namespace] = append(found[pod.Namespace], pod)
		}
		return found
	})
	c.security = sync.OnceValue(func() *model.Policies {
		return model.NewPolicies(model.Written{Authorizations: c.listIstio(kinds.AuthorizationPolicies), Requests: c.listIstio(kinds.RequestAuthentications)}, c.Domain)
	})
	c.others = model.ReadWorkloadEntries(c.listIstio(kinds.WorkloadEntries))
	c.hosts = model.Hosts(c.listIstio(kinds.ServiceEntries), c.others, func(namespace string) []*corev1.Pod { return c.podsByNamespace()[namespace] })
}

// passage returns the way that node proxies take to a Service or a ServiceEntry.
func (c *compiler) passage(object metav1.Object) model.Passage {
	return c.security().Passage(object, get[*corev1.Namespace](c.world, "", object.GetNamespace()), waypoint.Service, func(name types.NamespacedName) *corev1.Service {
		return get[*corev1.Service](c.world, name.Namespace, name.Name)
	})
}

// decorate adds what Istio's kinds say to a proxy's configuration.
func (c *compiler) decorate(p *proxy) {
	if p.rejection != nil {
		return
	}
	self := istioroute.Proxy{Namespace: p.Namespace, Labels: p.meta().Labels, Waypoint: p.isWaypoint()}
	if p.gateway != nil {
		self.Gateway, self.Class = p.gateway.Name, string(p.gateway.Spec.GatewayClassName)
	}
	if p.isWaypoint() {
		p.config.Telemetry.Peers = c.peers()
	}
	c.noteUsage(p.name(), istioroute.Extend(&p.config, self, c.istioWorld(p)))
}

func (c *compiler) istioWorld(p *proxy) istioroute.World { return c.serving(p, c.istioObjects()) }

func (c *compiler) decodeIstio() istioroute.World {
	return istioroute.World{
		Domain:           c.Domain,
		Mesh:             c.mesh,
		VirtualServices:  c.specs.virtualServices.of(c.listIstio(kinds.VirtualServices)),
		DestinationRules: c.specs.destinationRules.of(c.listIstio(kinds.DestinationRules)),
		Gateways:         istioroute.Decode[*networking.Gateway](c.listIstio(kinds.Gateways)...),
		Sidecars:         c.specs.sidecars.of(c.listIstio(kinds.Sidecars)),
		Authorizations:   istioroute.Decode[*security.AuthorizationPolicy](c.listIstio(kinds.AuthorizationPolicies)...),
		Authentications:  istioroute.Decode[*security.RequestAuthentication](c.listIstio(kinds.RequestAuthentications)...),
		Telemetries:      istioroute.Decode[*telemetry.Telemetry](c.listIstio(kinds.Telemetries)...),
		Ports:            c.tcpPorts,
		Secret: func(namespace, name string) map[string][]byte {
			return cmp.Or(get[*corev1.Secret](c.world, namespace, name), &corev1.Secret{}).Data
		},
	}
}

// serving returns the rules, such that the clusters that they use become the proxy's.
func (c *compiler) serving(p *proxy, rules istioroute.World) istioroute.World {
	rules.Use = func(namespace, name string, port uint16) string {
		cluster, _ := c.useService(p, namespace, name, int32(port)) // The caller words the fault.
		return cluster
	}
	rules.UseHost = func(namespace, host string, port, usual uint16) string {
		cluster, _ := c.useHostname(p, namespace, host, int32(port), int32(usual)) // Likewise.
		return cluster
	}
	return rules
}

func (w world) tcpPorts(namespace, name string) (ports []uint16) {
	for _, port := range cmp.Or(get[*corev1.Service](w, namespace, name), &corev1.Service{}).Spec.Ports {
		if isTCP(port) {
			ports = append(ports, uint16(port.Port))
		}
	}
	return ports
}

// findPeers names the pods that may be a waypoint's clients.
func (c *compiler) findPeers() map[netip.Addr]route.Workload {
	peers := map[netip.Addr]route.Workload{}
	for _, pod := range list[*corev1.Pod](c.world) {
		for _, ip := range pod.Status.PodIPs {
			if address, err := netip.ParseAddr(ip.IP); err == nil && c.inMesh(pod) {
				peers[address] = c.workloadOf(pod)
			}
		}
	}
	return peers
}
