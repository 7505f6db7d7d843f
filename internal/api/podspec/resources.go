package podspec

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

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
	ValidateAmounts(f.At("limits"), r.Limits, ContainerResource)
	ValidateAmounts(f.At("requests"), r.Requests, ContainerResource)
	validateHugePages(f, r)
	for name, request := range r.Requests {
		limit, limited := r.Limits[name]
		exact := !CanOvercommit(name)
		switch {
		case exact && !limited:
			f.At("limits").Required("Limit must be set for non overcommitable resources")
		case exact && request.Cmp(limit) != 0:
			f.At("requests").Invalid(request.String(), fmt.Sprintf("must be equal to %s limit of %s", name, limit.String()))
		case limited && request.Cmp(limit) > 0:
			f.At("requests").Invalid(request.String(), fmt.Sprintf("must be less than or equal to %s limit of %s", name, limit.String()))
		}
	}
	claims := check.Seen[corev1.ResourceClaim]{}
	for i, claim := range r.Claims {
		at := f.At("claims").Index(i)
		claims.Once(at, claim)
		at.At("request").May(claim.Request, check.DNSLabel)
		if at.Present(claim.Name) && !slices.ContainsFunc(spec.ResourceClaims, func(c corev1.PodResourceClaim) bool { return c.Name == claim.Name }) {
			at.NotFound(claim.Name)
		}
	}
}

func validateHugePages(f check.Field, r *corev1.ResourceRequirements) {
	huge, ordinary := false, false
	for side, list := range map[string]corev1.ResourceList{"limits": r.Limits, "requests": r.Requests} {
		for name, quantity := range list {
			ordinary = ordinary || name == corev1.ResourceCPU || name == corev1.ResourceMemory
			if !isHugePages(name) {
				continue
			}
			huge = true
			page, err := resource.ParseQuantity(strings.TrimPrefix(string(name), corev1.ResourceHugePagesPrefix))
			if err != nil || page.Value() <= 0 || quantity.Value()%page.Value() != 0 {
				f.At(side).Key(string(name)).Invalid(quantity.String(), "is not a multiple of the page size")
			}
		}
	}
	if huge && !ordinary {
		f.Forbidden("HugePages require cpu or memory")
	}
}

// ValidateOverhead checks what running a pod costs beside its containers.
func ValidateOverhead(f check.Field, overhead corev1.ResourceList) {
	validateResources(f, &corev1.ResourceRequirements{Limits: overhead}, nil)
}

// ValidateAmounts checks a list of resources whose names have the given format.
func ValidateAmounts(f check.Field, list corev1.ResourceList, format check.Format) {
	f.Quantities(list)
	for name, quantity := range list {
		at := f.Key(string(name))
		at.Is(string(name), format)
		if (isExtended(name) || slices.Contains(countedResources, name)) && quantity.MilliValue()%1000 != 0 {
			at.Invalid(quantity.String(), "must be an integer")
		}
	}
}

// countedResources are the kinds of object that a quota counts by a plain name.
var countedResources = []corev1.ResourceName{
	"pods", "services", "services.nodeports", "services.loadbalancers", "replicationcontrollers",
	"resourcequotas", "secrets", "configmaps", "persistentvolumeclaims",
}

// ContainerResource is the format of the name of what a container can be given.
func ContainerResource(name string) []string {
	if strings.HasPrefix(name, corev1.DefaultResourceRequestsPrefix) && isExtended(corev1.ResourceName(name)) {
		return []string{"doesn't follow extended resource name standard"}
	}
	return resourceName(name, isCompute(corev1.ResourceName(name)))
}

// ExtendedResource is the format of the name of a resource that a vendor defines.
func ExtendedResource(name string) []string {
	if !isExtended(corev1.ResourceName(name)) {
		return []string{"must be a valid extended resource name"}
	}
	return ContainerResource(name)
}

// QuotaResource is the format of the name of what a quota can bound.
func QuotaResource(name string) []string {
	return resourceName(name, IsStandardQuota(corev1.ResourceName(name)))
}

// AnyResource is the format of the name of any resource.
func AnyResource(name string) []string {
	return resourceName(name, name == string(corev1.ResourceStorage) || IsStandardQuota(corev1.ResourceName(name)))
}

func resourceName(name string, standard bool) []string {
	if !standard && !strings.Contains(name, "/") {
		return []string{"must be a standard resource type or fully qualified"}
	}
	return check.QualifiedName(name)
}

// IsStandardQuota reports whether a quota knows a resource without a domain.
func IsStandardQuota(name corev1.ResourceName) bool {
	side, rest, _ := strings.Cut(string(name), ".")
	bare := corev1.ResourceName(rest)
	return isCompute(name) || slices.Contains(countedResources, name) ||
		side == "requests" && (isCompute(bare) || bare == corev1.ResourceStorage) || side == "limits" && isCompute(bare) && !isHugePages(bare)
}

// CanOvercommit reports whether a request for a resource may be below its limit.
func CanOvercommit(name corev1.ResourceName) bool { return !isExtended(name) && !isHugePages(name) }

func isCompute(name corev1.ResourceName) bool {
	return name == corev1.ResourceCPU || name == corev1.ResourceMemory || name == corev1.ResourceEphemeralStorage || isHugePages(name)
}

func isExtended(name corev1.ResourceName) bool {
	return strings.Contains(string(name), "/") && !strings.Contains(string(name), corev1.ResourceDefaultNamespacePrefix)
}

func isHugePages(name corev1.ResourceName) bool {
	return strings.HasPrefix(string(name), corev1.ResourceHugePagesPrefix)
}
