// Package deviceclaim is the control side of dynamic resource allocation. It makes
// a pod's claims from templates, gives them devices while the pod is scheduled,
// takes those back when no pod needs them, and evicts the users of tainted devices.
//
// A claim's status is the only record of who has a device. Only the scheduler's
// one plan allocates, so a device is never given twice. A pod is bound only once
// its claims are reserved for it, and a reserved claim keeps its devices.
package deviceclaim

import (
	"fmt"
	"hash/crc32"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/dynamic-resource-allocation/resourceclaim"

	"cluster.local/proa/internal/control/loop"
)

type claim = resourcev1.ResourceClaim

// nameFor is the same at every try, so a crash leaves a pod no second claim.
func nameFor(pod *corev1.Pod, purpose string) string {
	suffix := fmt.Sprintf("-%08x", crc32.ChecksumIEEE([]byte(string(pod.UID)+purpose)))
	name := pod.Name + "-" + purpose
	return strings.TrimRight(name[:min(len(name), validation.DNS1123LabelMaxLength-len(suffix))], ".-") + suffix
}

// ownedMeta has the finalizer from the start, which spares the scheduler a write.
func ownedMeta(pod *corev1.Pod, purpose string) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Namespace: pod.Namespace, Name: nameFor(pod, purpose), Finalizers: []string{resourcev1.Finalizer},
		OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(pod, corev1.SchemeGroupVersion.WithKind("Pod"))},
	}
}

// claimsOf returns the claims that a pod names, or may have been given.
func claimsOf(pod *corev1.Pod) (keys []loop.Key) {
	add := func(name string) { keys = append(keys, loop.Key{Namespace: pod.Namespace, Name: name}) }
	for name := range resourceclaim.PodClaims(pod) {
		add(name)
	}
	for _, wanted := range pod.Spec.ResourceClaims {
		if wanted.ResourceClaimTemplateName != nil {
			add(nameFor(pod, wanted.Name))
		}
	}
	if len(extendedNames(pod)) > 0 {
		add(nameFor(pod, extendedPurpose))
	}
	return keys
}

func isPod(user resourcev1.ResourceClaimConsumerReference) bool {
	return user.APIGroup == "" && user.Resource == "pods"
}

func reservedFor(c *claim, pod *corev1.Pod) bool {
	return resourceclaim.IsReservedForPod(pod, c, false)
}

func protected(c *claim) bool { return slices.Contains(c.Finalizers, resourcev1.Finalizer) }

func full(c *claim) bool {
	return len(c.Status.ReservedFor) >= resourcev1.ResourceClaimReservedForMaxSize
}

// reserved returns a copy of the claim that lists the pod as a user.
func reserved(c *claim, pod *corev1.Pod) *claim {
	c = c.DeepCopy()
	c.Status.ReservedFor = append(c.Status.ReservedFor, resourcev1.ResourceClaimConsumerReference{Resource: "pods", Name: pod.Name, UID: pod.UID})
	return c
}

func deallocate(c *claim) loop.Action {
	c = c.DeepCopy()
	c.Status = resourcev1.ResourceClaimStatus{}
	return loop.UpdateStatus(c)
}
