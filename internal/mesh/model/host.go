package model

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"net"
	"net/netip"
	"slices"
	"strings"

	networking "istio.io/api/networking/v1alpha3"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"cluster.local/proa/internal/mesh/route"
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
}

// Hosts reads all ServiceEntries. Of those in a namespace with the same host,
// the oldest counts. Addresses depend on the entries alone, so all readers agree.
func Hosts(entries []*unstructured.Unstructured, others WorkloadEntries, pods func(namespace string) []*corev1.Pod) (hosts []*Host) {
	seen, taken := map[string]bool{}, map[netip.Addr]bool{}
	for _, object := range slices.SortedFunc(slices.Values(entries), func(a, b *unstructured.Unstructured) int {
		return cmp.Or(olderFirst(a, b), cmp.Compare(a.GetNamespace(), b.GetNamespace()))
	}) {
		spec, namespace := &networking.ServiceEntry{}, object.GetNamespace()
		if decodeSpec(object, spec) != nil {
			continue
		}
		endpoints := spec.Endpoints
		if selector := spec.WorkloadSelector; selector != nil {
			endpoints = slices.Concat(others.selected(namespace, selector.Labels), readyPods(selector.Labels, pods(namespace)))
		}
		for _, name := range spec.Hosts {
			h := &Host{Name: strings.ToLower(name), Entry: object, Spec: spec, endpoints: endpoints}
			if !seen[h.key()] && !ofCluster(h.Name) {
				seen[h.key()], h.Addresses = true, h.allocate(taken)
				hosts = append(hosts, h)
			}
		}
	}
	return hosts
}

func ofCluster(host string) bool { return strings.Contains(host, ".svc.") }

func (h *Host) key() string { return "ServiceEntry/" + h.Entry.GetNamespace() + "/" + h.Name }

func (h *Host) allocate(taken map[netip.Addr]bool) []netip.Addr {
	list, _ := written4(h.Spec)
	for n := crc32.ChecksumIEEE([]byte(h.key())); len(list) == 0 && len(taken) < 1<<16; n++ {
		if address := netip.AddrFrom4([4]byte{240, 240, byte(n >> 8), byte(n)}); !taken[address] {
			taken[address], list = true, []netip.Addr{address}
		}
	}
	return list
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
	to := h.Spec.ExportTo
	return len(to) == 0 || slices.Contains(to, "*") || slices.Contains(to, namespace) || namespace == h.Entry.GetNamespace() && slices.Contains(to, ".")
}

func readyPods(selector map[string]string, pods []*corev1.Pod) (found []*networking.WorkloadEntry) {
	ready := func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue }
	for _, pod := range pods {
		if selects(selector, pod) && pod.DeletionTimestamp == nil && pod.Status.PodIP != "" && slices.ContainsFunc(pod.Status.Conditions, ready) {
			found = append(found, &networking.WorkloadEntry{Address: pod.Status.PodIP, Labels: pod.Labels})
		}
	}
	return found
}
