package podspec

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"cluster.local/proa/internal/api/check"
)

// QOSClass ranks a pod by how fully it declares its CPU and memory.
func QOSClass(spec *corev1.PodSpec) corev1.PodQOSClass {
	var all []corev1.ResourceRequirements
	if r := spec.Resources; r != nil && len(r.Requests)+len(r.Limits) > 0 {
		all = append(all, *r)
	} else {
		for c := range Containers(spec) {
			all = append(all, c.Resources)
		}
	}
	declared, pinned := false, true
	for _, r := range all {
		for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory} {
			request, limit := r.Requests[name], r.Limits[name]
			declared = declared || !request.IsZero() || !limit.IsZero()
			pinned = pinned && !limit.IsZero() && request.Cmp(limit) == 0
		}
	}
	switch {
	case !declared:
		return corev1.PodQOSBestEffort
	case pinned:
		return corev1.PodQOSGuaranteed
	default:
		return corev1.PodQOSBurstable
	}
}

func validateResources(f check.Field, r *corev1.ResourceRequirements, spec *corev1.PodSpec) {
	for name, limit := range r.Limits {
		validateQuantity(f.At("limits").Key(string(name)), name, limit)
	}
	for name, request := range r.Requests {
		validateQuantity(f.At("requests").Key(string(name)), name, request)
		limit, limited := r.Limits[name]
		exact := isExtended(name) || isHugePages(name)
		switch {
		case exact && !limited:
			f.At("limits").Required("Limit must be set for non overcommitable resources")
		case exact && request.Cmp(limit) != 0:
			f.At("requests").Invalid(request.String(), fmt.Sprintf("must be equal to %s limit of %s", name, limit.String()))
		case limited && request.Cmp(limit) > 0:
			f.At("requests").Invalid(request.String(), fmt.Sprintf("must be less than or equal to %s limit of %s", name, limit.String()))
		}
	}
	for i, claim := range r.Claims {
		at := f.At("claims").Index(i)
		if at.Present(claim.Name) && !slices.ContainsFunc(spec.ResourceClaims, func(c corev1.PodResourceClaim) bool { return c.Name == claim.Name }) {
			at.Add(field.NotFound(at.Path(), claim.Name))
		}
	}
}

func validateQuantity(f check.Field, name corev1.ResourceName, quantity resource.Quantity) {
	f.Is(string(name), check.QualifiedName)
	standard := name == corev1.ResourceCPU || name == corev1.ResourceMemory || name == corev1.ResourceEphemeralStorage || isHugePages(name)
	if !standard && !strings.Contains(string(name), "/") {
		f.Invalid(name, "must be a standard resource for containers, or fully qualified")
	}
	if quantity.Sign() < 0 {
		f.Invalid(quantity.String(), "must be greater than or equal to 0")
	}
	if isExtended(name) && quantity.MilliValue()%1000 != 0 {
		f.Invalid(quantity.String(), "must be an integer")
	}
}

func isExtended(name corev1.ResourceName) bool {
	return strings.Contains(string(name), "/") && !strings.Contains(string(name), corev1.ResourceDefaultNamespacePrefix)
}

func isHugePages(name corev1.ResourceName) bool {
	return strings.HasPrefix(string(name), corev1.ResourceHugePagesPrefix)
}
