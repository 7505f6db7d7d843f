package dns

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"

	"github.com/miekg/dns"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/network/endpoint"
)

// maxGlue bounds the targets whose addresses come with an SRV answer.
const maxGlue = 32

// A member is a ready endpoint of a Service.
type member struct {
	own     *string // its host name, if it has one
	address netip.Addr
	slice   *discoveryv1.EndpointSlice
}

func (m member) hostname() string {
	if m.own != nil {
		return *m.own
	}
	return dashed(m.address)
}

var dashes = strings.NewReplacer(".", "-", ":", "-")

func dashed(address netip.Addr) string { return dashes.Replace(address.String()) }

// members come in random order, which spreads the clients that take the first.
func (z *zone) members(service *corev1.Service) []member {
	found := membersIn(service, z.slices.Of(cache.MetaObjectToName(service))...)
	rand.Shuffle(len(found), func(i, j int) { found[i], found[j] = found[j], found[i] })
	return found
}

func membersIn(service *corev1.Service, from ...*discoveryv1.EndpointSlice) (found []member) {
	for _, slice := range from {
		for _, e := range slice.Endpoints {
			if address, ok := endpoint.Address(e); ok && (endpoint.Ready(e) || service.Spec.PublishNotReadyAddresses) {
				found = append(found, member{e.Hostname, address, slice})
			}
		}
	}
	return found
}

func (z *zone) serviceName(service *corev1.Service) string {
	return service.Name + "." + service.Namespace + ".svc." + z.origin
}

// serviceRecords looks up a name at or below a Service's; below holds the
// further labels, nearest first.
func (z *zone) serviceRecords(service *corev1.Service, below []string, wanted uint16) (records []dns.RR, exists bool) {
	clusterIPs := endpoint.ClusterIPs(service)
	switch {
	case service.Spec.Type == corev1.ServiceTypeExternalName:
		if len(below) == 0 {
			records = []dns.RR{&dns.CNAME{Hdr: header(dns.TypeCNAME), Target: dns.Fqdn(service.Spec.ExternalName)}}
		}
	case len(below) == 0:
		if wanted == dns.TypeSRV || wanted == dns.TypeANY {
			records = z.srvRecords(service, "", "")
		}
		if len(clusterIPs) > 0 {
			records = append(records, addressRecords(clusterIPs...)...)
		} else {
			records = append(records, z.memberAddresses(service, "")...)
		}
	case len(below) == 1 && strings.HasPrefix(below[0], "_"):
		return nil, len(z.srvRecords(service, below[0], "")) > 0
	case len(below) == 1:
		records = z.memberAddresses(service, below[0])
	case len(below) == 2:
		records = z.srvRecords(service, below[0], below[1])
	}
	return records, len(records) > 0
}

// memberAddresses returns the address of each member, or of those with a given name.
func (z *zone) memberAddresses(service *corev1.Service, hostname string) (records []dns.RR) {
	seen := map[netip.Addr]bool{}
	for _, m := range z.members(service) {
		if !seen[m.address] && (hostname == "" || hostname == ptr.Deref(m.own, "") || hostname == dashed(m.address)) {
			seen[m.address] = true
			records = append(records, addressRecords(m.address)...)
		}
	}
	return records
}

// srvRecords describes the ports that match labels such as _tcp and _http. An
// empty label matches all.
func (z *zone) srvRecords(service *corev1.Service, protocol, name string) (records []dns.RR) {
	add := func(target string, port uint16) {
		records = append(records, &dns.SRV{Hdr: header(dns.TypeSRV), Weight: 100, Port: port, Target: target})
	}
	hasIP := len(endpoint.ClusterIPs(service)) > 0
	for _, port := range service.Spec.Ports {
		if protocol != "" && !strings.EqualFold(protocol, "_"+string(endpoint.Protocol(port))) || name != "" && name != "_"+port.Name {
			continue
		}
		if hasIP {
			add(z.serviceName(service), uint16(port.Port))
			continue
		}
		for _, m := range z.members(service) {
			if target, ok := endpoint.TargetPort(m.slice, port); ok {
				add(m.hostname()+"."+z.serviceName(service), target)
			}
		}
	}
	return dns.Dedup(records, nil) // a pod with a host name is a member in each family
}

// pointers names the Service or the members that have an address.
func (z *zone) pointers(address netip.Addr) (records []dns.RR) {
	var names []string
	// The indexes exist, so the look-ups cannot fail.
	owners, _ := z.services.GetIndexer().ByIndex(byAddress, address.String())
	for _, owner := range owners {
		names = append(names, z.serviceName(owner.(*corev1.Service)))
	}
	holders, _ := z.slices.Informer.GetIndexer().ByIndex(byAddress, address.String())
	for _, holder := range holders {
		slice := holder.(*discoveryv1.EndpointSlice)
		service, ok := z.service(endpoint.ServiceOf(slice))
		if !ok || slice.AddressType == discoveryv1.AddressTypeFQDN {
			continue
		}
		for _, m := range membersIn(service, slice) {
			if m.address == address {
				names = append(names, m.hostname()+"."+z.serviceName(service))
			}
		}
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		records = append(records, &dns.PTR{Hdr: header(dns.TypePTR), Ptr: name})
	}
	return records
}
