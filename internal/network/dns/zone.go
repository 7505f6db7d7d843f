package dns

import (
	"encoding/hex"
	"net/netip"
	"slices"
	"strings"

	"github.com/miekg/dns"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"

	"cluster.local/proa/internal/network/endpoint"
)

const (
	ttl           = 5 // seconds
	schemaVersion = "1.1.0"
	maxAliases    = 8
	byAddress     = "dns.address"
)

// zone holds the cluster's names.
type zone struct {
	origin   string // lower case, with the final dot
	self     []netip.Addr
	services cache.SharedIndexInformer
	slices   endpoint.Slices
}

func newZone(domain string, self []netip.Addr, factory informers.SharedInformerFactory) *zone {
	z := &zone{origin: dns.CanonicalName(domain), self: self, services: factory.Core().V1().Services().Informer(), slices: endpoint.NewSlices(factory)}
	// These fail only if the index is there already or the informer has stopped.
	_ = z.services.AddIndexers(cache.Indexers{byAddress: func(object any) ([]string, error) {
		spec := &object.(*corev1.Service).Spec
		return append([]string{spec.ClusterIP}, spec.ClusterIPs...), nil
	}})
	_ = z.slices.Informer.AddIndexers(cache.Indexers{byAddress: func(object any) (addresses []string, _ error) {
		for _, e := range object.(*discoveryv1.EndpointSlice).Endpoints {
			addresses = append(addresses, e.Addresses...)
		}
		return addresses, nil
	}})
	return z
}

// answer replies as far as the cluster's names go. If a name outside remains to
// be resolved, it returns that too.
func (z *zone) answer(query *dns.Msg) (reply *dns.Msg, open string) {
	reply = new(dns.Msg).SetReply(query)
	reply.RecursionAvailable = true
	name, wanted := query.Question[0].Name, query.Question[0].Qtype
	for range maxAliases {
		records, exists := z.lookup(strings.ToLower(name), wanted)
		if !exists && !dns.IsSubDomain(z.origin, name) {
			return reply, name
		}
		reply.Authoritative = true
		for _, record := range records {
			record.Header().Name = name // as the client spelt it
		}
		if target, ok := aliasOf(records); ok && wanted != dns.TypeCNAME {
			reply.Answer, name = append(reply.Answer, records...), target
			continue
		}
		records = slices.DeleteFunc(records, func(r dns.RR) bool { return wanted != dns.TypeANY && r.Header().Rrtype != wanted })
		reply.Answer, reply.Extra = append(reply.Answer, records...), z.glue(records)
		if len(records) == 0 {
			reply.Ns = []dns.RR{z.soa()}
		}
		if !exists {
			reply.Rcode = dns.RcodeNameError
		}
		return reply, ""
	}
	return new(dns.Msg).SetRcode(query, dns.RcodeServerFailure), ""
}

func aliasOf(records []dns.RR) (target string, ok bool) {
	if len(records) == 1 {
		if alias, ok := records[0].(*dns.CNAME); ok {
			return alias.Target, true
		}
	}
	return "", false
}

// glue returns the addresses of the targets of SRV records.
func (z *zone) glue(records []dns.RR) (extra []dns.RR) {
	var seen []string
	for _, record := range records {
		srv, ok := record.(*dns.SRV)
		if !ok || slices.Contains(seen, srv.Target) || len(seen) == maxGlue {
			continue
		}
		seen = append(seen, srv.Target)
		found, _ := z.lookup(srv.Target, dns.TypeA)
		for _, r := range found {
			if kind := r.Header().Rrtype; kind == dns.TypeA || kind == dns.TypeAAAA {
				r.Header().Name = srv.Target
				extra = append(extra, r)
			}
		}
	}
	return extra
}

// lookup returns a name's records, with no owner set. It may leave out SRV records
// that are not wanted. A name may exist and have none.
func (z *zone) lookup(name string, wanted uint16) (records []dns.RR, exists bool) {
	if address, ok := reversed(name); ok {
		records = z.pointers(address)
		return records, len(records) > 0
	}
	if name == z.origin {
		return []dns.RR{z.soa(), &dns.NS{Hdr: header(dns.TypeNS), Ns: z.serverName()}}, true
	}
	relative, ok := strings.CutSuffix(name, "."+z.origin)
	if !ok {
		return nil, false
	}
	labels := strings.Split(relative, ".")
	slices.Reverse(labels)
	switch {
	case name == z.serverName():
		return addressRecords(z.self...), true
	case relative == "dns-version":
		return []dns.RR{&dns.TXT{Hdr: header(dns.TypeTXT), Txt: []string{schemaVersion}}}, true
	case labels[0] != "svc" && labels[0] != "pod":
		return nil, relative == "dns"
	case len(labels) == 1:
		return nil, true
	case len(labels) == 2:
		return nil, labels[0] == "pod" || z.hasServices(labels[1])
	case labels[0] == "pod":
		address, err := netip.ParseAddr(strings.ReplaceAll(labels[2], "-", "."))
		if err != nil {
			address, err = netip.ParseAddr(strings.ReplaceAll(labels[2], "-", ":"))
		}
		if err != nil || len(labels) > 3 {
			return nil, false
		}
		return addressRecords(address), true
	}
	service, ok := z.service(cache.NewObjectName(labels[1], labels[2]))
	if !ok {
		return nil, false
	}
	return z.serviceRecords(service, labels[3:], wanted)
}

func (z *zone) service(name cache.ObjectName) (*corev1.Service, bool) {
	object, _, _ := z.services.GetIndexer().GetByKey(name.String()) // a cache cannot fail
	service, ok := object.(*corev1.Service)
	return service, ok
}

func (z *zone) hasServices(namespace string) bool {
	keys, _ := z.services.GetIndexer().IndexKeys(cache.NamespaceIndex, namespace)
	return len(keys) > 0
}

func (z *zone) serverName() string { return "ns.dns." + z.origin }

func (z *zone) soa() dns.RR {
	soa := &dns.SOA{Hdr: header(dns.TypeSOA), Ns: z.serverName(), Mbox: "hostmaster." + z.origin, Serial: 1, Refresh: 7200, Retry: 1800, Expire: 86400, Minttl: ttl}
	soa.Hdr.Name = z.origin
	return soa
}

func header(kind uint16) dns.RR_Header {
	return dns.RR_Header{Rrtype: kind, Class: dns.ClassINET, Ttl: ttl}
}

func addressRecords(addresses ...netip.Addr) (records []dns.RR) {
	for _, address := range addresses {
		if address.Is4() {
			records = append(records, &dns.A{Hdr: header(dns.TypeA), A: address.AsSlice()})
		} else {
			records = append(records, &dns.AAAA{Hdr: header(dns.TypeAAAA), AAAA: address.AsSlice()})
		}
	}
	return records
}

// reversed returns the address that a reverse look-up asks about.
func reversed(name string) (netip.Addr, bool) {
	digits, four := strings.CutSuffix(name, ".in-addr.arpa.")
	digits, six := strings.CutSuffix(digits, ".ip6.arpa.")
	if !four && !six {
		return netip.Addr{}, false
	}
	parts := strings.Split(digits, ".")
	slices.Reverse(parts)
	if six {
		bytes, err := hex.DecodeString(strings.Join(parts, ""))
		address, _ := netip.AddrFromSlice(bytes)
		return address, err == nil && len(parts) == 32
	}
	address, err := netip.ParseAddr(strings.Join(parts, "."))
	return address, err == nil
}
