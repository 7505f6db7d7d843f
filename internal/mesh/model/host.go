package model

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"net"
	"net/netip"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	networking "istio.io/api/networking/v1alpha3"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"cluster.local/proa/internal/mesh/istioroute"
	"cluster.local/proa/internal/mesh/route"
	"cluster.local/proa/internal/podstate"
)

// A Host is one host of a ServiceEntry.
type Host struct {
	// Name may start with "*".
	Name  string
	Entry *unstructured.Unstructured
	Spec  *networking.ServiceEntry
	// Addresses are those that are written, or else one of 240.240.0.0/16, as in Istio.
	Addresses []netip.Addr

	endpoints []*networking.WorkloadEntry
	// shadows are the younger entries that would have had one of its ports.
	shadows []*unstructured.Unstructured
}

// Hosts reads all ServiceEntries. Within a namespace, a port of a host or of an
// address is the oldest entry's. Addresses depend on the entries alone, so all
// readers agree.
func Hosts(entries []*unstructured.Unstructured, others WorkloadEntries, pods func(namespace string) []*corev1.Pod) (hosts []*Host) {
	book := ledger{allocated: map[string]netip.Addr{}, taken: map[netip.Addr]bool{}, owners: map[string]*Host{}}
	for _, object := range slices.SortedFunc(slices.Values(entries), func(a, b *unstructured.Unstructured) int {
		return cmp.Or(olderFirst(a, b), cmp.Compare(a.GetNamespace(), b.GetNamespace()))
	}) {
		spec, namespace := &networking.ServiceEntry{}, object.GetNamespace()
		if istioroute.DecodeSpec(object, spec) != nil {
			continue
		}
		endpoints := spec.Endpoints
		if selector := spec.WorkloadSelector; selector != nil {
			endpoints = slices.Concat(others.selected(namespace, selector.Labels), readyPods(selector.Labels, pods(namespace)))
		}
		for _, name := range spec.Hosts {
			h := &Host{Name: strings.ToLower(name), Entry: object, Spec: proto.CloneOf(spec), endpoints: endpoints}
			if ofCluster(h.Name) {
				continue
			}
			h.Addresses = book.addresses(h)
			h.Spec.Ports = slices.DeleteFunc(h.Spec.Ports, func(port *networking.ServicePort) bool { return !book.claim(h, port.GetNumber()) })
			if len(h.Spec.Ports) > 0 {
				hosts = append(hosts, h)
			}
		}
	}
	return hosts
}

func ofCluster(host string) bool { return strings.Contains(host, ".svc.") }

func (h *Host) key() string { return h.Entry.GetNamespace() + "/" + h.Name }

// A ledger says what older entries have taken.
type ledger struct {
	allocated map[string]netip.Addr // by key
	taken     map[netip.Addr]bool
	owners    map[string]*Host // by namespace, host or address, and port
}

func (l ledger) addresses(h *Host) []netip.Addr {
	if written, _ := written4(h.Spec); len(written) > 0 {
		return written
	}
	for n := crc32.ChecksumIEEE([]byte(h.key())); !l.allocated[h.key()].IsValid(); n++ {
		if len(l.taken) == 1<<16 {
			return nil
		}
		if address := netip.AddrFrom4([4]byte{240, 240, byte(n >> 8), byte(n)}); !l.taken[address] {
			l.taken[address], l.allocated[h.key()] = true, address
		}
	}
	return []netip.Addr{l.allocated[h.key()]}
}

// claim reports whether no other entry has the port.
func (l ledger) claim(h *Host, port uint32) bool {
	keys := []string{fmt.Sprint(h.key(), ":", port)}
	for _, address := range h.Addresses {
		keys = append(keys, fmt.Sprint(h.Entry.GetNamespace(), "/", address, ":", port))
	}
	for _, key := range keys {
		if owner := l.owners[key]; owner != nil && owner.Entry != h.Entry {
			owner.shadows = append(owner.shadows, h.Entry)
			return false
		}
	}
	for _, key := range keys {
		l.owners[key] = cmp.Or(l.owners[key], h)
	}
	return true
}

// written4 returns an entry's IPv4 addresses, and its ranges of more than one.
func written4(spec *networking.ServiceEntry) (addresses []netip.Addr, ranges []string) {
	for _, text := range spec.Addresses {
		if address, err := netip.ParseAddr(strings.TrimSuffix(text, "/32")); err == nil && address.Is4() {
			addresses = append(addresses, address)
		} else if prefix, err := netip.ParsePrefix(text); err == nil && prefix.Addr().Is4() {
			ranges = append(ranges, prefix.Masked().String())
		}
	}
	return addresses, ranges
}

// Endpoints returns where a port leads. An entry that lists none leads to what
// the client asked for, which route.Endpoint spells as a wildcard or as no host.
func (h *Host) Endpoints(port *networking.ServicePort) (found []route.Endpoint) {
	endpoints := h.endpoints
	switch addresses, _ := written4(h.Spec); {
	case h.Spec.Resolution == networking.ServiceEntry_NONE && len(addresses) > 0:
		endpoints = []*networking.WorkloadEntry{{}}
	case h.Spec.Resolution == networking.ServiceEntry_NONE,
		len(endpoints) == 0 && h.Spec.WorkloadSelector == nil && h.Spec.Resolution != networking.ServiceEntry_STATIC:
		endpoints = []*networking.WorkloadEntry{{Address: h.Name}}
	}
	for _, e := range endpoints {
		number := cmp.Or(e.GetPorts()[port.GetName()], port.GetTargetPort(), port.GetNumber())
		found = append(found, route.Endpoint{Address: net.JoinHostPort(e.GetAddress(), fmt.Sprint(number)), Labels: e.GetLabels()})
	}
	slices.SortFunc(found, func(a, b route.Endpoint) int { return cmp.Compare(a.Address, b.Address) })
	return found
}

// ExportedTo reports whether a namespace sees the host.
func (h *Host) ExportedTo(namespace string) bool {
	return route.Exported(h.Spec.ExportTo, h.Entry.GetNamespace(), namespace)
}

// Serving reports whether a pod is ready, and is not being deleted.
func Serving(pod *corev1.Pod) bool {
	_, ready := podstate.ReadySince(pod)
	return ready && pod.DeletionTimestamp == nil
}

func readyPods(selector map[string]string, pods []*corev1.Pod) (found []*networking.WorkloadEntry) {
	for _, pod := range pods {
		if selects(selector, pod) && pod.Status.PodIP != "" && Serving(pod) {
			found = append(found, &networking.WorkloadEntry{Address: pod.Status.PodIP, Labels: pod.Labels})
		}
	}
	return found
}
