// Package quota says what an object counts for against a ResourceQuota.
//
// Admission charges by it and the controller recounts by it, so they agree.
package quota

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	resourcehelper "k8s.io/component-helpers/resource"

	"cluster.local/proa/internal/podstate"
)

const (
	countPrefix = "count/"
	classInfix  = ".storageclass.storage.k8s.io/"
)

// The resources whose content counts, and not only their number.
var (
	Pods     = corev1.Resource("pods")
	Services = corev1.Resource("services")
	Claims   = corev1.Resource("persistentvolumeclaims")
)

// oldCounts are the core resources that are also counted under their bare name.
var oldCounts = []string{"configmaps", "persistentvolumeclaims", "pods", "replicationcontrollers", "resourcequotas", "secrets", "services"}

// ResourceOf returns the resource whose objects use up what a quota calls name.
func ResourceOf(name corev1.ResourceName) schema.GroupResource {
	switch text := string(name); {
	case strings.HasPrefix(text, countPrefix):
		return schema.ParseGroupResource(text[len(countPrefix):])
	case slices.Contains(oldCounts, text):
		return corev1.Resource(text)
	case strings.HasPrefix(text, "services."):
		return Services
	case name == corev1.ResourceRequestsStorage, strings.Contains(text, classInfix):
		return Claims
	case strings.HasSuffix(text, corev1.ResourceClaimsPerClass):
		return DeviceClaims
	}
	return Pods
}

// Usage returns what one object uses. Of a resource that is only counted, obj may be nil.
func Usage(of schema.GroupResource, obj runtime.Object) corev1.ResourceList {
	usage := corev1.ResourceList{corev1.ResourceName(countPrefix + of.String()): count(1)}
	if of.Group == "" && slices.Contains(oldCounts, of.Resource) {
		usage[corev1.ResourceName(of.Resource)] = count(1)
	}
	switch obj := obj.(type) {
	case *corev1.Pod:
		addPod(usage, obj)
	case *corev1.Service:
		addService(usage, obj)
	case *resourcev1.ResourceClaim:
		addDeviceClaim(usage, obj)
	case *corev1.PersistentVolumeClaim:
		size := obj.Spec.Resources.Requests[corev1.ResourceStorage]
		usage[corev1.ResourceRequestsStorage] = size
		if class := obj.Spec.StorageClassName; class != nil && *class != "" {
			usage[corev1.ResourceName(*class+classInfix)+corev1.ResourceRequestsStorage] = size
			usage[corev1.ResourceName(*class+classInfix)+corev1.ResourcePersistentVolumeClaims] = count(1)
		}
	}
	return usage
}

func count(n int) resource.Quantity { return *resource.NewQuantity(int64(n), resource.DecimalSI) }

func addPod(usage corev1.ResourceList, pod *corev1.Pod) {
	if podstate.Finished(pod) {
		delete(usage, corev1.ResourcePods)
		return
	}
	for name, amount := range resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{}) {
		usage["requests."+name] = amount
		if !strings.Contains(string(name), "/") {
			usage[name] = amount
		}
	}
	for name, amount := range resourcehelper.PodLimits(pod, resourcehelper.PodResourcesOptions{}) {
		usage["limits."+name] = amount
	}
}

func addService(usage corev1.ResourceList, service *corev1.Service) {
	ports := len(service.Spec.Ports)
	switch service.Spec.Type {
	case corev1.ServiceTypeLoadBalancer:
		usage[corev1.ResourceServicesLoadBalancers] = count(1)
		if all := service.Spec.AllocateLoadBalancerNodePorts; all != nil && !*all {
			ports = len(slices.DeleteFunc(slices.Clone(service.Spec.Ports), func(p corev1.ServicePort) bool { return p.NodePort == 0 }))
		}
		usage[corev1.ResourceServicesNodePorts] = count(ports)
	case corev1.ServiceTypeNodePort:
		usage[corev1.ResourceServicesNodePorts] = count(ports)
	}
}

// Covers tells whether an object is within all of a quota's scopes.
func Covers(quota *corev1.ResourceQuota, obj runtime.Object) bool {
	var scopes []corev1.ScopedResourceSelectorRequirement
	for _, name := range quota.Spec.Scopes {
		scopes = append(scopes, corev1.ScopedResourceSelectorRequirement{ScopeName: name, Operator: corev1.ScopeSelectorOpExists})
	}
	if selector := quota.Spec.ScopeSelector; selector != nil {
		scopes = append(scopes, selector.MatchExpressions...)
	}
	return !slices.ContainsFunc(scopes, func(scope corev1.ScopedResourceSelectorRequirement) bool { return !inScope(scope, obj) })
}

func inScope(scope corev1.ScopedResourceSelectorRequirement, obj runtime.Object) bool {
	if claim, ok := obj.(*corev1.PersistentVolumeClaim); ok && scope.ScopeName == corev1.ResourceQuotaScopeVolumeAttributesClass {
		return selects(scope, *cmp.Or(claim.Spec.VolumeAttributesClassName, new("")))
	}
	pod, ok := obj.(*corev1.Pod)
	if !ok {
		return false
	}
	switch scope.ScopeName {
	case corev1.ResourceQuotaScopeTerminating:
		return pod.Spec.ActiveDeadlineSeconds != nil
	case corev1.ResourceQuotaScopeNotTerminating:
		return pod.Spec.ActiveDeadlineSeconds == nil
	case corev1.ResourceQuotaScopeBestEffort:
		return pod.Status.QOSClass == corev1.PodQOSBestEffort
	case corev1.ResourceQuotaScopeNotBestEffort:
		return pod.Status.QOSClass != corev1.PodQOSBestEffort
	case corev1.ResourceQuotaScopePriorityClass:
		return selects(scope, pod.Spec.PriorityClassName)
	case corev1.ResourceQuotaScopeCrossNamespacePodAffinity:
		return looksAcrossNamespaces(pod.Spec.Affinity)
	}
	return false
}

func selects(scope corev1.ScopedResourceSelectorRequirement, value string) bool {
	switch scope.Operator {
	case corev1.ScopeSelectorOpExists:
		return value != ""
	case corev1.ScopeSelectorOpDoesNotExist:
		return value == ""
	}
	return slices.Contains(scope.Values, value) == (scope.Operator == corev1.ScopeSelectorOpIn)
}

func looksAcrossNamespaces(affinity *corev1.Affinity) bool {
	if affinity == nil {
		return false
	}
	near, far := cmp.Or(affinity.PodAffinity, &corev1.PodAffinity{}), cmp.Or(affinity.PodAntiAffinity, &corev1.PodAntiAffinity{})
	terms := slices.Concat(near.RequiredDuringSchedulingIgnoredDuringExecution, far.RequiredDuringSchedulingIgnoredDuringExecution)
	for _, weighted := range slices.Concat(near.PreferredDuringSchedulingIgnoredDuringExecution, far.PreferredDuringSchedulingIgnoredDuringExecution) {
		terms = append(terms, weighted.PodAffinityTerm)
	}
	return slices.ContainsFunc(terms, func(term corev1.PodAffinityTerm) bool {
		return len(term.Namespaces) > 0 || term.NamespaceSelector != nil
	})
}
