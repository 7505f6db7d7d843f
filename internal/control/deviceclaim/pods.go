package deviceclaim

import (
	"context"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/informers"
	corelisters "k8s.io/client-go/listers/core/v1"
	resourcelisters "k8s.io/client-go/listers/resource/v1"
	"k8s.io/dynamic-resource-allocation/resourceclaim"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/podstate"
)

const controllerName = "resource-claim-controller"

// HasClaims tells whether ForPods has anything to do with a pod.
func HasClaims(pod *corev1.Pod) bool { return len(pod.Spec.ResourceClaims) > 0 }

// ForPods returns the controller that makes pods' claims from templates. It also
// reserves allocated claims for the pods that came to their node without the scheduler.
func ForPods(shared informers.SharedInformerFactory) loop.Controller {
	pods, api := shared.Core().V1().Pods(), shared.Resource().V1()
	lister, claims, templates := pods.Lister(), api.ResourceClaims().Lister(), api.ResourceClaimTemplates().Lister()
	return loop.Controller{
		Name: controllerName,
		Watches: []loop.Watch{
			loop.On(pods.Informer(), func(pod *corev1.Pod) []loop.Key {
				if !HasClaims(pod) {
					return nil
				}
				return loop.Self(pod)
			}),
			loop.On(api.ResourceClaims().Informer(), func(c *claim) []loop.Key {
				if owner := metav1.GetControllerOfNoCopy(c); owner != nil && owner.Kind == "Pod" {
					return []loop.Key{{Namespace: c.Namespace, Name: owner.Name}}
				}
				return podsThat(lister, c.Namespace, func(wanted corev1.PodResourceClaim) bool { return ptr.Equal(wanted.ResourceClaimName, &c.Name) })
			}),
			loop.On(api.ResourceClaimTemplates().Informer(), func(t *resourcev1.ResourceClaimTemplate) []loop.Key {
				return podsThat(lister, t.Namespace, func(wanted corev1.PodResourceClaim) bool { return ptr.Equal(wanted.ResourceClaimTemplateName, &t.Name) })
			}),
		},
		Plan: func(_ context.Context, pass loop.Pass) ([]loop.Action, error) {
			pod, err := lister.Pods(pass.Key.Namespace).Get(pass.Key.Name)
			if err != nil || pod.DeletionTimestamp != nil || podstate.Finished(pod) {
				return nil, nil
			}
			own := claims.ResourceClaims(pod.Namespace)
			return append(planClaims(pod, own, templates.ResourceClaimTemplates(pod.Namespace)), planReservations(pod, own)...), nil
		},
	}
}

func podsThat(pods corelisters.PodLister, namespace string, wants func(corev1.PodResourceClaim) bool) (keys []loop.Key) {
	all, _ := pods.Pods(namespace).List(labels.Everything()) // a cache does not fail
	for _, pod := range all {
		if slices.ContainsFunc(pod.Spec.ResourceClaims, wants) {
			keys = append(keys, loop.Self(pod)...)
		}
	}
	return keys
}

// planClaims makes the claims that a pod lacks, and then names them in its status.
func planClaims(pod *corev1.Pod, claims resourcelisters.ResourceClaimNamespaceLister, templates resourcelisters.ResourceClaimTemplateNamespaceLister) (actions []loop.Action) {
	var named []corev1.PodResourceClaimStatus
	for _, wanted := range pod.Spec.ResourceClaims {
		if _, _, err := resourceclaim.Name(pod, &wanted); err == nil || wanted.ResourceClaimTemplateName == nil {
			continue
		}
		fail := func(format, name string) {
			actions = append(actions, loop.Report(loop.Event{
				About: pod, Type: corev1.EventTypeWarning, Reason: "FailedResourceClaimCreation", Message: "PodResourceClaim " + wanted.Name + ": " + fmt.Sprintf(format, name),
			}))
		}
		name := nameFor(pod, wanted.Name)
		if made, err := claims.Get(name); err == nil && !metav1.IsControlledBy(made, pod) {
			fail("the resource claim %q belongs to something else; delete it, or make the pod again", name)
			continue
		} else if err != nil {
			template, err := templates.Get(*wanted.ResourceClaimTemplateName)
			if err != nil {
				fail("resource claim template %q: not found", *wanted.ResourceClaimTemplateName)
				continue
			}
			made = &claim{ObjectMeta: ownedMeta(pod, wanted.Name), Spec: *template.Spec.Spec.DeepCopy()}
			made.Labels = maps.Clone(template.Spec.Labels)
			made.Annotations = labels.Merge(template.Spec.Annotations, labels.Set{resourcev1.PodResourceClaimAnnotation: wanted.Name})
			actions = append(actions, loop.Create(made))
		}
		named = append(named, corev1.PodResourceClaimStatus{Name: wanted.Name, ResourceClaimName: &name})
	}
	if len(named) == 0 {
		return actions
	}
	updated := pod.DeepCopy()
	updated.Status.ResourceClaimStatuses = append(updated.Status.ResourceClaimStatuses, named...)
	return append(actions, loop.UpdateStatus(updated))
}

func planReservations(pod *corev1.Pod, claims resourcelisters.ResourceClaimNamespaceLister) (actions []loop.Action) {
	if pod.Spec.NodeName == "" {
		return nil
	}
	for name, owned := range maps.Collect(resourceclaim.PodClaims(pod)) {
		c, err := claims.Get(name)
		if err == nil && c.Status.Allocation != nil && c.DeletionTimestamp == nil && !reservedFor(c, pod) && !full(c) && (!owned || metav1.IsControlledBy(c, pod)) {
			actions = append(actions, loop.UpdateStatus(reserved(c, pod)))
		}
	}
	return actions
}
