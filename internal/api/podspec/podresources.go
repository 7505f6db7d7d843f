package podspec

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"

	"cluster.local/proa/internal/api/check"
)

func containerRequests(spec *corev1.PodSpec) corev1.ResourceList {
	return resourcehelper.AggregateContainerRequests(&corev1.Pod{Spec: *spec}, resourcehelper.PodResourcesOptions{})
}

// defaultPodRequests gives a pod with limits of its own the requests of its
// containers together, or else those limits.
func defaultPodRequests(spec *corev1.PodSpec) {
	r := spec.Resources
	if r == nil || len(r.Limits) == 0 {
		return
	}
	if r.Requests == nil {
		r.Requests = corev1.ResourceList{}
	}
	for _, from := range []corev1.ResourceList{containerRequests(spec), r.Limits} {
		for name, quantity := range from {
			if _, ok := r.Requests[name]; !ok && resourcehelper.IsSupportedPodLevelResource(name) {
				r.Requests[name] = quantity.DeepCopy()
			}
		}
	}
}

// validatePodResources requires what a pod has as a whole to cover its containers.
func validatePodResources(f check.Field, spec *corev1.PodSpec) {
	r := spec.Resources
	validateResources(f, r, spec)
	f.Forbid("may not be set for a whole pod", map[string]bool{"claims": len(r.Claims) > 0})
	for side, list := range map[string]corev1.ResourceList{"limits": r.Limits, "requests": r.Requests} {
		for name := range list {
			if !resourcehelper.IsSupportedPodLevelResource(name) {
				f.At(side).Key(string(name)).Invalid(name, "must be cpu, memory or hugepages")
			}
		}
	}
	for name, needed := range containerRequests(spec) {
		if request, ok := r.Requests[name]; ok && request.Cmp(needed) < 0 {
			f.At("requests").Key(string(name)).Invalid(request.String(), fmt.Sprintf("must be greater than or equal to aggregate container requests of %s", &needed))
		}
	}
	for at, c := range check.Each(f.At("containers"), spec.Containers) {
		for name, own := range c.Resources.Limits {
			if limit, ok := r.Limits[name]; ok && own.Cmp(limit) > 0 {
				at.Key(string(name)).At("limits").Invalid(own.String(), fmt.Sprintf("must be less than or equal to pod limits of %s", &limit))
			}
		}
	}
}
