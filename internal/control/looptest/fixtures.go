package looptest

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/podstate"
)

// Now is when tests begin. Nothing may change it.
var Now = time.Date(2026, time.March, 2, 12, 0, 0, 0, time.UTC)

// Ago returns the time that is d before Now.
func Ago(d time.Duration) metav1.Time { return metav1.NewTime(Now.Add(-d)) }

// Meta returns the metadata of an object that is an hour old.
func Meta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: "test", Name: name, UID: types.UID(name), CreationTimestamp: Ago(time.Hour)}
}

// Selector matches the pods of Template.
func Selector() *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: map[string]string{"app": "test"}}
}

// Template returns a pod template for an image.
func Template(image string) corev1.PodTemplateSpec {
	return corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: Selector().MatchLabels},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "c", Image: image}}},
	}
}

// Pod returns a pod that Selector matches. It has been Ready for a minute, unless
// its states say otherwise: pending, unready, failed, succeeded, deleted, orphan,
// or a label as key=value.
func Pod(name string, controller *metav1.OwnerReference, states ...string) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: Meta(name), Spec: Template("v1").Spec}
	pod.Labels, pod.OwnerReferences, pod.Spec.NodeName = Selector().MatchLabels, []metav1.OwnerReference{*controller}, "node"
	pod.Status = corev1.PodStatus{Phase: corev1.PodRunning, Conditions: readySince(Ago(time.Minute).Time)}
	for _, state := range states {
		switch state {
		case "pending":
			pod.Spec.NodeName, pod.Status = "", corev1.PodStatus{Phase: corev1.PodPending}
		case "unready":
			pod.Status.Conditions = nil
		case "failed":
			end(pod, corev1.PodFailed, Ago(time.Second).Time)
		case "succeeded":
			end(pod, corev1.PodSucceeded, Ago(time.Second).Time)
		case "deleted":
			pod.DeletionTimestamp = new(Ago(0))
		case "orphan":
			pod.OwnerReferences = nil
		default:
			key, value, _ := strings.Cut(state, "=")
			pod.Labels[key] = value
		}
	}
	return pod
}

func readySince(at time.Time) []corev1.PodCondition {
	return []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue, LastTransitionTime: metav1.NewTime(at)}}
}

// Serving tells whether a pod is Ready and not being deleted.
func Serving(pod *corev1.Pod) bool {
	_, ready := podstate.ReadySince(pod)
	return ready && pod.DeletionTimestamp == nil
}

// Count returns how many items pass a test.
func Count[T any](items []T, test func(T) bool) int {
	return len(slices.DeleteFunc(slices.Clone(items), func(item T) bool { return !test(item) }))
}

// Expect fails the test unless the actions, leaving out status writes, read as
// want. An example is "Delete a, Create b, Wake 10s, Report Completed".
func Expect(t *testing.T, actions []loop.Action, want string) {
	t.Helper()
	var words []string
	for _, action := range actions {
		switch {
		case action.Subresource == "status":
		case action.Verb == loop.VerbReport:
			words = append(words, "Report "+action.Event.Reason)
		case action.Object == nil:
			words = append(words, fmt.Sprint(action.Verb, " ", action.At.Sub(Now)))
		default:
			words = append(words, fmt.Sprint(action.Verb, " ", cmp.Or(action.Object.GetName(), action.Object.GetGenerateName())))
		}
	}
	if got := strings.Join(words, ", "); got != want {
		t.Errorf("planned %q, want %q", got, want)
	}
}

// Written returns the objects of a kind that the actions of one verb carry.
func Written[T loop.Object](actions []loop.Action, verb loop.Verb) (objects []T) {
	for _, action := range actions {
		if obj, ok := action.Object.(T); ok && action.Verb == verb {
			objects = append(objects, obj)
		}
	}
	return objects
}
