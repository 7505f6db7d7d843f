package kinds

import (
	"cmp"
	"context"
	"fmt"
	"math/big"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"cluster.local/proa/internal/api/check"
)

// FamilyOf returns the IP family of an address.
func FamilyOf(address netip.Addr) corev1.IPFamily {
	if address.Is6() {
		return corev1.IPv6Protocol
	}
	return corev1.IPv4Protocol
}

func (a *allocation) rangeOf(family corev1.IPFamily) (netip.Prefix, bool) {
	if i := slices.IndexFunc(a.cidrs, func(cidr netip.Prefix) bool { return FamilyOf(cidr.Addr()) == family }); i >= 0 {
		return a.cidrs[i].Masked(), true
	}
	return netip.Prefix{}, false
}

// family fills in a Service's families: those of its addresses, or else the cluster's.
func (a *allocation) family(f check.Field, spec *corev1.ServiceSpec) {
	// A headless Service without a selector takes nothing from the cluster, so
	// it may be of any family.
	unconstrained := isHeadless(spec) && len(spec.Selector) == 0
	if unconstrained {
		spec.IPFamilyPolicy = cmp.Or(spec.IPFamilyPolicy, new(corev1.IPFamilyPolicyRequireDualStack))
	}
	spec.IPFamilyPolicy = cmp.Or(spec.IPFamilyPolicy, new(corev1.IPFamilyPolicySingleStack))
	for i, text := range spec.ClusterIPs {
		if address, err := netip.ParseAddr(text); err == nil && i == len(spec.IPFamilies) && len(a.cidrs) > 1 {
			spec.IPFamilies = append(spec.IPFamilies, FamilyOf(address))
		}
	}
	if len(spec.IPFamilies) == 0 {
		spec.IPFamilies = []corev1.IPFamily{FamilyOf(a.cidrs[0].Addr())}
	}
	before := f.Count()
	if validateFamilies(f, spec); f.Count() > before {
		return
	}
	if len(spec.IPFamilies) == 1 && *spec.IPFamilyPolicy != corev1.IPFamilyPolicySingleStack && (unconstrained || len(a.cidrs) > 1) {
		other := map[corev1.IPFamily]corev1.IPFamily{corev1.IPv4Protocol: corev1.IPv6Protocol, corev1.IPv6Protocol: corev1.IPv4Protocol}
		spec.IPFamilies = append(spec.IPFamilies, other[spec.IPFamilies[0]])
	}
	if unconstrained {
		return
	}
	if *spec.IPFamilyPolicy == corev1.IPFamilyPolicyRequireDualStack && len(a.cidrs) == 1 {
		f.At("ipFamilyPolicy").Invalid(*spec.IPFamilyPolicy, "this cluster is not configured for dual-stack services")
	}
	for i, family := range spec.IPFamilies {
		if _, ok := a.rangeOf(family); !ok {
			f.At("ipFamilies").Index(i).Invalid(family, "not configured on this cluster")
		}
	}
}

// addresses gives the Service one of each of its families.
func (a *allocation) addresses(ctx context.Context, f check.Field, spec *corev1.ServiceSpec) {
	if isHeadless(spec) {
		return
	}
	if spec.ClusterIP == "" && len(spec.ClusterIPs) > 0 {
		f.Invalid(spec.ClusterIPs, "must be empty when `clusterIP` is not specified")
		return
	}
	for i, family := range spec.IPFamilies {
		switch cidr, ok := a.rangeOf(family); {
		case !ok:
			return // and family has said so
		case i < len(spec.ClusterIPs):
			a.checkAddress(ctx, f, spec.ClusterIPs, i, cidr)
		default:
			spec.ClusterIPs = append(spec.ClusterIPs, a.freeAddress(ctx, cidr))
			spec.ClusterIP = spec.ClusterIPs[0]
		}
	}
}

func (a *allocation) checkAddress(ctx context.Context, f check.Field, all []string, i int, cidr netip.Prefix) {
	switch ip, err := netip.ParseAddr(all[i]); {
	case err != nil || ip.String() != all[i]:
		f.Index(i).Invalid(all[i], "must be a valid IP address in its canonical form")
	case slices.Contains(a.held, addressClaim(all[i])) && ip.Is4() == cidr.Addr().Is4():
	case !cidr.Contains(ip) || !cidr.Contains(ip.Prev()) || !cidr.Contains(ip.Next()):
		f.Invalid(all, fmt.Sprintf("failed to allocate IP %s: the valid range is %s", ip, cidr))
	case !a.isFree(ctx, addressClaim(all[i])):
		f.Invalid(all, fmt.Sprintf("failed to allocate IP %s: provided IP is already allocated", ip))
	}
}

func (a *allocation) freeAddress(ctx context.Context, cidr netip.Prefix) string {
	size := 1 << min(cidr.Addr().BitLen()-cidr.Bits(), 20)
	nth := func(n int) string {
		base := cidr.Addr().AsSlice()
		sum := new(big.Int).Add(new(big.Int).SetBytes(base), big.NewInt(int64(n)))
		ip, _ := netip.AddrFromSlice(sum.FillBytes(base))
		return ip.String()
	}
	lowBand := min(max(size/16, 16), 256)
	return nth(a.pick("cluster IP in "+cidr.String(), lowBand+1, size-2, func(n int) bool { return a.isFree(ctx, addressClaim(nth(n))) }))
}
