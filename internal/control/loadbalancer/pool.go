package loadbalancer

import (
	"fmt"
	"iter"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"cluster.local/proa/internal/balancer"
)

// A Range is the addresses from one to another, both included.
type Range struct{ first, last netip.Addr }

// ParseRanges reads texts such as 192.0.2.0/28 and 192.0.2.10-192.0.2.20. It
// returns the good ones even if it fails.
func ParseRanges(texts []string) (ranges []Range, err error) {
	for _, text := range texts {
		var r Range
		if prefix, notPrefix := netip.ParsePrefix(strings.TrimSpace(text)); notPrefix == nil {
			r = Range{prefix.Masked().Addr(), lastOf(prefix)}
		} else if first, last, ok := strings.Cut(text, "-"); ok {
			r.first, _ = netip.ParseAddr(strings.TrimSpace(first))
			r.last, _ = netip.ParseAddr(strings.TrimSpace(last))
		}
		if r.first.IsGlobalUnicast() && r.last.IsGlobalUnicast() && r.first.BitLen() == r.last.BitLen() && !r.last.Less(r.first) && r.first.Zone()+r.last.Zone() == "" {
			ranges = append(ranges, r)
		} else {
			err = fmt.Errorf("%q is no range of addresses; write it like 192.0.2.0/28 or 192.0.2.10-192.0.2.20", text)
		}
	}
	return ranges, err
}

func lastOf(prefix netip.Prefix) netip.Addr {
	bytes := prefix.Addr().AsSlice()
	for bit := prefix.Bits(); bit < len(bytes)*8; bit++ {
		bytes[bit/8] |= 0x80 >> (bit % 8)
	}
	last, _ := netip.AddrFromSlice(bytes)
	return last
}

// A pool is an IPAddressPool, or the built-in one, which has no name.
type pool struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Addresses         []string    `json:"addresses"`
		AutoAssign        bool        `json:"autoAssign"`
		AvoidBuggyIPs     bool        `json:"avoidBuggyIPs"`
		ServiceAllocation *allocation `json:"serviceAllocation"`
	} `json:"spec"`
	ranges []Range
}

type allocation struct {
	Priority           int64                  `json:"priority"`
	Namespaces         []string               `json:"namespaces"`
	NamespaceSelectors []metav1.LabelSelector `json:"namespaceSelectors"`
	ServiceSelectors   []metav1.LabelSelector `json:"serviceSelectors"`
}

// rank is lower for the pool to try first: those meant for certain Services, by
// their priority, and then the rest.
func (p *pool) rank() int64 {
	const unranked = 1 << 40
	switch a := p.Spec.ServiceAllocation; {
	case a == nil:
		return unranked + 1
	case a.Priority <= 0:
		return unranked
	default:
		return min(a.Priority, unranked-1)
	}
}

func (p *pool) serves(service *corev1.Service, namespace labels.Set) bool {
	a := p.Spec.ServiceAllocation
	if a == nil {
		return true
	}
	inNamespace := len(a.Namespaces)+len(a.NamespaceSelectors) == 0 || slices.Contains(a.Namespaces, service.Namespace) || balancer.Selects(a.NamespaceSelectors, namespace)
	return inNamespace && (len(a.ServiceSelectors) == 0 || balancer.Selects(a.ServiceSelectors, service.Labels))
}

func (p *pool) has(address netip.Addr) bool {
	buggy := address.Is4() && (address.As4()[3] == 0 || address.As4()[3] == 255)
	return (!buggy || !p.Spec.AvoidBuggyIPs) && slices.ContainsFunc(p.ranges, func(r Range) bool { return !address.Less(r.first) && !r.last.Less(address) })
}

func (p *pool) addresses(family corev1.IPFamily) iter.Seq[netip.Addr] {
	return func(yield func(netip.Addr) bool) {
		for _, r := range p.ranges {
			for address := r.first; familyOf(r.first) == family && !r.last.Less(address); address = address.Next() {
				if p.has(address) && !yield(address) {
					return
				}
			}
		}
	}
}

func familyOf(address netip.Addr) corev1.IPFamily {
	if address.Is6() {
		return corev1.IPv6Protocol
	}
	return corev1.IPv4Protocol
}

// An advertisement is an L2Advertisement.
type advertisement struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Pools            []string               `json:"ipAddressPools"`
		PoolSelectors    []metav1.LabelSelector `json:"ipAddressPoolSelectors"`
		ServiceSelectors []metav1.LabelSelector `json:"serviceSelectors"`
		NodeSelectors    []metav1.LabelSelector `json:"nodeSelectors"`
		Interfaces       []string               `json:"interfaces"`
	} `json:"spec"`
}

func (a *advertisement) covers(p *pool, service *corev1.Service) bool {
	s := &a.Spec
	inPool := len(s.Pools)+len(s.PoolSelectors) == 0 || slices.Contains(s.Pools, p.Name) || balancer.Selects(s.PoolSelectors, p.Labels)
	return inPool && (len(s.ServiceSelectors) == 0 || balancer.Selects(s.ServiceSelectors, service.Labels))
}
