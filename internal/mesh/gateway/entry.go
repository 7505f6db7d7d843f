package gateway

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"

	networking "istio.io/api/networking/v1alpha3"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cluster.local/proa/internal/mesh/model"
	"cluster.local/proa/internal/mesh/route"
	"cluster.local/proa/internal/mesh/waypoint"
)

// ownAddresses are the proxy's own, where it believes what a connection says of its origin.
var ownAddresses = []netip.Prefix{
	netip.MustParsePrefix("127.0.0.0/8"), netip.MustParsePrefix("0.0.0.0/8"), netip.MustParsePrefix("::/127"),
}

// readEntryFronts puts the hosts of ServiceEntries behind their waypoints. No
// entry can take over the address of a Service or a pod.
func (c *compiler) readEntryFronts() {
	for _, h := range c.hosts {
		if p := c.waypointOf(h.Entry, waypoint.Service); p != nil {
			c.addEntryFront(h, p)
		}
	}
}

func (c *compiler) addEntryFront(h *model.Host, p *proxy) {
	f := newFront(asService(h), p)
	for _, address := range h.Addresses {
		if !c.clusterAddresses()[address] {
			f.Spec.ClusterIPs = append(f.Spec.ClusterIPs, address.String())
		}
	}
	if f.host = h; len(f.Spec.ClusterIPs) > 0 {
		c.entryFronts[nameOf(h.Entry)], p.fronts = append(c.entryFronts[nameOf(h.Entry)], f), append(p.fronts, f)
	}
}

// asService returns a Service with an entry's name and ports.
func asService(h *model.Host) *corev1.Service {
	service := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: h.Entry.GetNamespace(), Name: h.Entry.GetName()}}
	for _, port := range h.Spec.Ports {
		if protocol := port.GetProtocol(); !strings.EqualFold(protocol, "UDP") {
			service.Spec.Ports = append(service.Spec.Ports, corev1.ServicePort{Name: port.GetName(), Port: int32(port.GetNumber()), AppProtocol: &protocol})
		}
	}
	return service
}

// addressesOf returns those of all Services and pods.
func addressesOf(w world) map[netip.Addr]bool {
	found := map[netip.Addr]bool{}
	add := func(text string) {
		if address, err := netip.ParseAddr(text); err == nil {
			found[address] = true
		}
	}
	for _, service := range list[*corev1.Service](w) {
		for _, text := range service.Spec.ClusterIPs {
			add(text)
		}
	}
	for _, pod := range list[*corev1.Pod](w) {
		for _, ip := range pod.Status.PodIPs {
			if model.IsWorkload(pod) {
				add(ip.IP)
			}
		}
	}
	return found
}

// hostNamed returns the closest host that a namespace sees, and among equals its own. Port 0 is any.
func (c *compiler) hostNamed(namespace, name string, port int32) (best *model.Host) {
	for _, h := range c.hosts {
		switch {
		case !h.ExportedTo(namespace) || !covers(h.Name, name):
		case port != 0 && !slices.ContainsFunc(h.Spec.Ports, func(p *networking.ServicePort) bool { return int32(p.GetNumber()) == port }):
		case best == nil, narrowness(h.Name) > narrowness(best.Name), h.Name == best.Name && h.Entry.GetNamespace() == namespace:
			best = h
		}
	}
	return best
}

// useHostname adds a port of a route's destination to the proxy's clusters, and
// returns its name there. Port 0 means the entry's only one, or else the usual one.
func (c *compiler) useHostname(p *proxy, namespace, name string, number, usual int32) (string, *fault) {
	h := cmp.Or(c.hostNamed(namespace, name, cmp.Or(number, usual)), c.hostNamed(namespace, name, 0))
	if h == nil {
		return "", faultf("BackendNotFound", "no ServiceEntry that %s sees has the host %s", namespace, name)
	}
	// A guarded entry is passed by as a guarded Service is: only by its own namespace's gateways, or the mesh owner's.
	way := c.passage(h.Entry)
	if way.Guarded && way.Waypoint != p.NamespacedName && (p.isWaypoint() || p.Namespace != h.Entry.GetNamespace() && p.Namespace != model.RootNamespace) {
		return "", faultf("RefNotPermitted", "a policy depends on the waypoint of the ServiceEntry %s", nameOf(h.Entry))
	}
	if number == 0 && len(h.Spec.Ports) == 1 {
		number = int32(h.Spec.Ports[0].GetNumber())
	}
	return c.useHost(p, h, name, cmp.Or(number, usual))
}

// useHost is useService for a host, or for one name under its wildcard.
func (c *compiler) useHost(p *proxy, h *model.Host, name string, number int32) (string, *fault) {
	i := slices.IndexFunc(h.Spec.Ports, func(port *networking.ServicePort) bool {
		return int32(port.GetNumber()) == number && !strings.EqualFold(port.GetProtocol(), "UDP")
	})
	if i < 0 {
		return "", faultf("BackendNotFound", "the ServiceEntry %s has no TCP port %d", nameOf(h.Entry), number)
	}
	key := fmt.Sprint(h.Entry.GetNamespace(), "/", name, ":", number)
	if _, ok := p.config.Clusters[key]; ok {
		return key, nil
	}
	cluster := route.Cluster{
		Service:   route.Service{Host: name, Name: h.Entry.GetName(), Namespace: h.Entry.GetNamespace(), Entry: true},
		Protocol:  p.upstreamProtocol(corev1.ServicePort{AppProtocol: new(h.Spec.Ports[i].GetProtocol())}),
		Endpoints: h.Endpoints(h.Spec.Ports[i]), Names: h.Spec.SubjectAltNames, Forbidden: ownAddresses,
	}
	for j := range cluster.Endpoints {
		c.placeEndpoint(p, &cluster, &cluster.Endpoints[j], h)
	}
	if p.client {
		cluster.Forbidden = nil // They are the client's own too.
	}
	p.addCluster(key, cluster)
	return key, nil
}

// placeEndpoint settles what of an entry's endpoint depends on the proxy and the cluster.
func (c *compiler) placeEndpoint(p *proxy, cluster *route.Cluster, e *route.Endpoint, h *model.Host) {
	host, port, _ := net.SplitHostPort(e.Address)
	// Only at the entry's own waypoint, or in the client's own pod, has the client dialled its address.
	if host == h.Name || host == "" && !p.client && c.waypointOf(h.Entry, waypoint.Service) != p {
		host = cluster.Service.Host
		e.Address = net.JoinHostPort(host, port)
	}
	if address, err := netip.ParseAddr(host); err == nil {
		e.Workload = c.peers()[address]
		p.meshed = p.meshed || e.Workload.Principal != ""
	}
	// A name of the client's choice must not bring it into the cluster under the proxy's identity.
	if strings.HasPrefix(host, "*") && !p.client {
		cluster.Forbidden = slices.Clone(ownAddresses)
		for _, address := range slices.SortedFunc(maps.Keys(c.clusterAddresses()), netip.Addr.Compare) {
			cluster.Forbidden = append(cluster.Forbidden, netip.PrefixFrom(address, address.BitLen()))
		}
	}
}
