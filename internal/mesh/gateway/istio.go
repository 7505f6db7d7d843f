package gateway

import (
	"cmp"
	"net/netip"

	networking "istio.io/api/networking/v1alpha3"
	security "istio.io/api/security/v1beta1"
	telemetry "istio.io/api/telemetry/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"cluster.local/proa/internal/mesh/istioroute"
	"cluster.local/proa/internal/mesh/kinds"
	"cluster.local/proa/internal/mesh/route"
)

// istioResources are what listIstio can list.
var istioResources = []schema.GroupVersionResource{
	kinds.VirtualServices, kinds.DestinationRules, kinds.Gateways, kinds.AuthorizationPolicies, kinds.RequestAuthentications, kinds.Telemetries,
}

// decorate adds what Istio's kinds say to a proxy's configuration.
func (c *compiler) decorate(p *proxy) {
	self := istioroute.Proxy{Namespace: p.Namespace, Labels: p.meta().Labels, Waypoint: p.isWaypoint()}
	if p.gateway != nil {
		self.Gateway, self.Class = p.gateway.Name, string(p.gateway.Spec.GatewayClassName)
	}
	if p.isWaypoint() {
		p.config.Telemetry.Peers = c.peers()
	}
	istioroute.Extend(&p.config, self, istioroute.World{
		Domain:           c.Domain,
		Mesh:             istioroute.ParseMeshConfig(cmp.Or(get[*corev1.ConfigMap](c.world, istioroute.RootNamespace, "istio"), &corev1.ConfigMap{}).Data["mesh"]),
		VirtualServices:  istioroute.Decode[*networking.VirtualService](c.listIstio(kinds.VirtualServices)...),
		DestinationRules: istioroute.Decode[*networking.DestinationRule](c.listIstio(kinds.DestinationRules)...),
		Gateways:         istioroute.Decode[*networking.Gateway](c.listIstio(kinds.Gateways)...),
		Authorizations:   istioroute.Decode[*security.AuthorizationPolicy](c.listIstio(kinds.AuthorizationPolicies)...),
		Authentications:  istioroute.Decode[*security.RequestAuthentication](c.listIstio(kinds.RequestAuthentications)...),
		Telemetries:      istioroute.Decode[*telemetry.Telemetry](c.listIstio(kinds.Telemetries)...),
		Ports:            c.tcpPorts,
		Use: func(namespace, name string, port uint16) string {
			cluster, _ := c.useService(p, namespace, name, int32(port)) // Istio's kinds have no status for the fault.
			return cluster
		},
		Secret: func(namespace, name string) map[string][]byte {
			return cmp.Or(get[*corev1.Secret](c.world, namespace, name), &corev1.Secret{}).Data
		},
	})
}

func (w world) tcpPorts(namespace, name string) (ports []uint16) {
	for _, port := range cmp.Or(get[*corev1.Service](w, namespace, name), &corev1.Service{}).Spec.Ports {
		if isTCP(port) {
			ports = append(ports, uint16(port.Port))
		}
	}
	return ports
}

// peers names the pods that may be a waypoint's clients.
func (w world) peers() map[netip.Addr]route.Workload {
	peers := map[netip.Addr]route.Workload{}
	for _, pod := range list[*corev1.Pod](w) {
		for _, ip := range pod.Status.PodIPs {
			if address, err := netip.ParseAddr(ip.IP); err == nil && w.inMesh(pod) {
				peers[address] = w.workloadOf(pod)
			}
		}
	}
	return peers
}
