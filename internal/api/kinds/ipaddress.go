package kinds

import (
	"net/netip"
	"path"
	"slices"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"

	"cluster.local/proa/internal/api/check"
)

func ipAddresses() row {
	type address = networkingv1.IPAddress
	return kind[*address]{
		Plural: "ipaddresses", Short: []string{"ip"}, ClusterScoped: true,
		Name: func(name string, _ bool) []string {
			if ip, err := netip.ParseAddr(name); err != nil || ip.String() != name || ip.Is4In6() || ip.Zone() != "" {
				return []string{"must be an IP address in its canonical form"}
			}
			return nil
		},
		Validate: func(f check.Field, a *address) {
			f, parent := f.At("spec", "parentRef"), a.Spec.ParentRef
			if parent == nil {
				f.Required("")
				return
			}
			f.At("group").May(parent.Group, check.DNSSubdomain)
			f.At("resource").Must(parent.Resource, check.PathSegment)
			f.At("namespace").May(parent.Namespace, check.PathSegment)
			f.At("name").Must(parent.Name, check.PathSegment)
		},
		ValidateUpdate: func(f check.Field, a, old *address) {
			check.Immutable(f.At("spec", "parentRef"), a.Spec.ParentRef, old.Spec.ParentRef)
		},
		Columns: []column[*address]{nameColumn[*address](), text("ParentRef", func(a *address) string {
			parent := a.Spec.ParentRef
			return path.Join(strings.ToLower(schema.GroupResource{Group: parent.Group, Resource: parent.Resource}.String()), parent.Namespace, parent.Name)
		})},
	}
}

// ClusterServiceCIDR returns the object that tells clients the range of cluster IPs.
func ClusterServiceCIDR(cidrs []netip.Prefix) *networkingv1.ServiceCIDR {
	var texts []string
	for _, cidr := range cidrs {
		texts = append(texts, cidr.Masked().String())
	}
	return &networkingv1.ServiceCIDR{
		ObjectMeta: metav1.ObjectMeta{Name: "kubernetes"},
		Spec:       networkingv1.ServiceCIDRSpec{CIDRs: texts},
		Status: networkingv1.ServiceCIDRStatus{Conditions: []metav1.Condition{{
			Type: networkingv1.ServiceCIDRConditionReady, Status: metav1.ConditionTrue, Reason: "InUse", LastTransitionTime: metav1.Now(),
		}}},
	}
}

func serviceCIDRs() row {
	type ranges = networkingv1.ServiceCIDR
	return kind[*ranges]{
		Plural: "servicecidrs", ClusterScoped: true, Status: true,
		Validate: func(f check.Field, r *ranges) {
			f, cidrs := f.At("spec", "cidrs"), r.Spec.CIDRs
			check.NotEmpty(f, cidrs)
			for at, cidr := range check.AtMost(f, cidrs, 2) {
				at.Add(validation.IsValidCIDR(at.Path(), *cidr)...)
			}
			if len(cidrs) == 2 && strings.Contains(cidrs[0], ":") == strings.Contains(cidrs[1], ":") {
				f.Invalid(cidrs, "may specify no more than one range for each IP family")
			}
		},
		ValidateUpdate: func(f check.Field, r, old *ranges) {
			if now, was := r.Spec.CIDRs, old.Spec.CIDRs; len(now) < len(was) || !slices.Equal(now[:len(was)], was) {
				f.At("spec", "cidrs").Invalid(now, "field is immutable, but for adding the other IP family")
			}
		},
		// The status goes unchecked: the stock controller manager gives its condition no reason.
		Columns: columns(text("CIDRs", func(r *ranges) string { return strings.Join(r.Spec.CIDRs, ",") })),
	}
}
