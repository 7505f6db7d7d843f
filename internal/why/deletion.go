package why

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
)

// longestChain ends an inquiry into objects that own one another.
const longestChain = 12

func (q *inquiry) deletion(object *unstructured.Unstructured) error {
	kind, finalizers := object.GetKind(), object.GetFinalizers()
	if object.GetAPIVersion() == "v1" && kind == "Pod" {
		return typed(q.pod)(object)
	}
	q.step(kind, object.GetName(), "deleted at "+object.GetDeletionTimestamp().Format(time.RFC3339)+", and still there")
	switch {
	case len(q.Chain) > longestChain:
	case kind == "Namespace":
		q.Namespace = object.GetName()
		if left := q.remaining(object.GetName(), func(*unstructured.Unstructured) bool { return true }); left != nil {
			return q.deletion(left)
		} else if len(finalizers) == 0 {
			return typed(q.emptying)(object)
		}
	case slices.Contains(finalizers, metav1.FinalizerDeleteDependents):
		if left := q.remaining(object.GetNamespace(), func(other *unstructured.Unstructured) bool {
			return slices.ContainsFunc(other.GetOwnerReferences(), func(owner metav1.OwnerReference) bool { return owner.UID == object.GetUID() })
		}); left != nil {
			return q.deletion(left)
		}
	case slices.Contains(finalizers, "kubernetes.io/pvc-protection"):
		users, err := q.usersOf(object)
		if err != nil {
			return err
		} else if len(users) > 0 {
			return q.conclude(fmt.Sprintf("the pod %s still uses the claim %s", users[0].Name, object.GetName()), "Delete that pod, and the claim goes by itself.")
		}
	case slices.Contains(finalizers, "kubernetes.io/pv-protection"):
		if claim, _, _ := unstructured.NestedString(object.Object, "spec", "claimRef", "name"); claim != "" {
			return q.conclude("the volume is still bound to the claim "+claim, "Delete that claim, and the volume goes by itself.")
		}
	}
	return q.finalizers(kind, object)
}

func (q *inquiry) finalizers(kind string, object metav1.Object) error {
	name := ref(kind, object.GetName())
	if len(object.GetFinalizers()) == 0 {
		return q.conclude(name+" is being deleted", "Ask again in a moment.")
	}
	return q.conclude(fmt.Sprintf("the finalizer %s holds back the deletion of %s", strings.Join(object.GetFinalizers(), ", "), name),
		"Start the controller that owns the finalizer, or read its log. If it is gone for good, give up its clean-up with "+
			q.kubectl("patch", name, `--type=merge -p '{"metadata":{"finalizers":null}}'`)+".")
}

// remaining returns an object of a namespace that is deleted and fits, if the caller can see one. One with a finalizer comes first.
func (q *inquiry) remaining(namespace string, fits func(*unstructured.Unstructured) bool) (found *unstructured.Unstructured) {
	groups, _ := q.kinds.ServerPreferredNamespacedResources() // The kinds that answered will do.
	for _, group := range discovery.FilteredBy(discovery.SupportsAllVerbs{Verbs: []string{"list", "delete"}}, groups) {
		version, _ := schema.ParseGroupVersion(group.GroupVersion)
		for _, resource := range group.APIResources {
			list, err := q.dynamic.Resource(version.WithResource(resource.Name)).Namespace(namespace).List(q.ctx, metav1.ListOptions{Limit: 500})
			if err != nil {
				continue
			}
			for _, item := range list.Items {
				if item.GetDeletionTimestamp() != nil && fits(&item) && (found == nil || len(found.GetFinalizers()) == 0 && len(item.GetFinalizers()) > 0) {
					found = &item
				}
			}
		}
	}
	return found
}

func (q *inquiry) emptying(namespace *corev1.Namespace) error {
	for _, c := range namespace.Status.Conditions {
		if c.Status == corev1.ConditionTrue {
			return q.conclude("the namespace cannot be emptied: "+c.Message, "If an aggregated API is away, bring it back or delete it: see `kubectl get apiservices`.")
		}
	}
	return q.conclude("the namespace is being emptied", "Ask again in a moment.")
}

func (q *inquiry) terminating(pod *corev1.Pod) error {
	runs := slices.ContainsFunc(slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses), func(c corev1.ContainerStatus) bool { return c.State.Running != nil })
	if len(pod.Finalizers) > 0 && !runs {
		return q.finalizers("pod", pod)
	} else if node := q.sickNode(pod); node != nil {
		return q.node(node)
	} else if left := time.Until(pod.DeletionTimestamp.Time); left > 0 && runs {
		return q.conclude(fmt.Sprintf("the pod %s has not stopped on SIGTERM, and has %s left of its grace period", pod.Name, left.Round(time.Second)),
			"Wait; have the program end on SIGTERM; or lower terminationGracePeriodSeconds.")
	} else if warning := q.events(pod).warning("FailedUnmount", "FailedUnprepareDynamicResources", "FailedKillPod"); warning != "" {
		return q.conclude("the pod cannot be cleaned up: "+warning, "Bring that driver back. The node keeps trying.")
	}
	return q.finalizers("pod", pod)
}
