package join

import (
	"errors"
	"fmt"
	"math/big"
	"net/netip"
	"slices"
)

// Ranges are a cluster's addresses. Each list has one range for each of its IP
// families, the primary one first.
type Ranges struct {
	Pods     []netip.Prefix `json:"pods"`
	Services []netip.Prefix `json:"services"`
}

// A family is what differs between IPv4 and IPv6.
type family struct {
	name           string
	pods, services netip.Prefix // by default
	nodeBits       int          // of one node's share of the pods' range
	elsewhere      netip.Addr   // reached by the default route; nothing is sent to it
}

func familyOf(address netip.Addr) family {
	if address.Is4() {
		return family{"IPv4", netip.MustParsePrefix("10.244.0.0/16"), netip.MustParsePrefix("10.96.0.0/12"), 24, netip.MustParseAddr("192.0.2.1")}
	}
	return family{"IPv6", netip.MustParsePrefix("fd00:10:244::/56"), netip.MustParsePrefix("fd00:10:96::/112"), 64, netip.MustParseAddr("2001:db8::1")}
}

func familiesOf(prefixes []netip.Prefix) (families []family) {
	for _, prefix := range prefixes {
		families = append(families, familyOf(prefix.Addr()))
	}
	return families
}

// Complete fills in the defaults, for the families that the given ranges have or
// else the node's addresses, and checks the whole.
func (r Ranges) Complete(nodeIPs []netip.Addr) (Ranges, error) {
	families := []family{familyOf(netip.IPv4Unspecified())}
	switch {
	case len(r.Pods) > 0:
		families = familiesOf(r.Pods)
	case len(r.Services) > 0:
		families = familiesOf(r.Services)
	case len(nodeIPs) > 0:
		families = nil
		for _, ip := range nodeIPs {
			families = append(families, familyOf(ip))
		}
	}
	whole := r
	for _, f := range families {
		if len(r.Pods) == 0 {
			whole.Pods = append(whole.Pods, f.pods)
		}
		if len(r.Services) == 0 {
			whole.Services = append(whole.Services, f.services)
		}
	}
	if len(families) > 2 || len(families) == 2 && families[0] == families[1] {
		return whole, errors.New("--cluster-cidr, --service-cidr and --node-ip take at most one IPv4 and one IPv6 value each")
	}
	if !slices.Equal(familiesOf(whole.Pods), familiesOf(whole.Services)) {
		return whole, fmt.Errorf("--cluster-cidr %s and --service-cidr %s must have the same IP families, in the same order", whole.Pods, whole.Services)
	}
	return whole, whole.check()
}

func (r Ranges) check() error {
	for _, prefix := range slices.Concat(r.Pods, r.Services) {
		if prefix != prefix.Masked() {
			return fmt.Errorf("%s is not the start of a range; did you mean %s?", prefix, prefix.Masked())
		} else if !prefix.Addr().IsGlobalUnicast() || prefix.Addr().Is4In6() {
			return fmt.Errorf("%s is no range of unicast addresses; choose a private one", prefix)
		}
	}
	for i, pods := range r.Pods {
		switch services, bits := r.Services[i], familyOf(pods.Addr()).nodeBits; {
		case pods.Bits() > bits:
			return fmt.Errorf("--cluster-cidr %s is too small, as each node gets a /%d of it", pods, bits)
		case services.Addr().BitLen()-services.Bits() < 4:
			return fmt.Errorf("--service-cidr %s is too small; give it at least 16 addresses", services)
		case pods.Overlaps(services):
			return fmt.Errorf("--cluster-cidr %s overlaps --service-cidr %s", pods, services)
		}
	}
	return nil
}

// Allocate returns, in each family, the first share of the pods' range that is clear of those taken.
func (r Ranges) Allocate(taken []netip.Prefix) (shares []netip.Prefix, err error) {
	// In this order one pass will do, as a share only ever moves up.
	taken = slices.SortedFunc(slices.Values(taken), func(a, b netip.Prefix) int { return a.Masked().Addr().Compare(b.Masked().Addr()) })
	for _, whole := range r.Pods {
		share := netip.PrefixFrom(whole.Addr(), familyOf(whole.Addr()).nodeBits)
		for _, other := range taken {
			if !share.Overlaps(other) {
				continue
			}
			next := after(netip.PrefixFrom(share.Addr(), min(share.Bits(), other.Bits())))
			if share = netip.PrefixFrom(next, share.Bits()); !whole.Contains(next) {
				return nil, Refusal(fmt.Sprintf("every /%d of the pods' range %s has a node; remove one with `proa node rm`", familyOf(whole.Addr()).nodeBits, whole))
			}
		}
		shares = append(shares, share)
	}
	return shares, nil
}

// after returns the first address past a range, or the zero value if there is none.
func after(prefix netip.Prefix) netip.Addr {
	address := prefix.Masked().Addr().AsSlice()
	next := new(big.Int).Lsh(big.NewInt(1), uint(prefix.Addr().BitLen()-prefix.Bits()))
	if next.Add(next, new(big.Int).SetBytes(address)); next.BitLen() > 8*len(address) {
		return netip.Addr{}
	}
	first, _ := netip.AddrFromSlice(next.FillBytes(address))
	return first
}
