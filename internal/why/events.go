package why

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// events are one object's, the latest first.
type events []corev1.Event

// LastSeen is when an event last happened, in either of its APIs.
func LastSeen(e *corev1.Event) time.Time {
	times := []time.Time{e.CreationTimestamp.Time, e.LastTimestamp.Time, e.EventTime.Time}
	if e.Series != nil {
		times = append(times, e.Series.LastObservedTime.Time)
	}
	return slices.MaxFunc(times, time.Time.Compare)
}

// events notes in the chain if they cannot be read, and goes on without them.
func (q *inquiry) events(object metav1.Object) events {
	list, err := q.client.CoreV1().Events(object.GetNamespace()).List(q.ctx, metav1.ListOptions{FieldSelector: "involvedObject.uid=" + string(object.GetUID())})
	if err != nil {
		q.Chain = append(q.Chain, Step{"events", "not read: " + err.Error()})
		return nil
	}
	slices.Reverse(list.Items) // within a second, by name, which holds the time of the first
	slices.SortStableFunc(list.Items, func(a, b corev1.Event) int { return LastSeen(&b).Compare(LastSeen(&a)) })
	return list.Items
}

// latest returns the message of the last event that fits, or nothing.
func (all events) latest(fits func(corev1.Event) bool) string {
	if i := slices.IndexFunc(all, fits); i >= 0 {
		return all[i].Message
	}
	return ""
}

// warning takes one with any of the reasons, or with any at all if none is given.
func (all events) warning(reasons ...string) string {
	return all.latest(func(e corev1.Event) bool {
		return e.Type == corev1.EventTypeWarning && (len(reasons) == 0 || slices.Contains(reasons, e.Reason))
	})
}

func (all events) of(container string) events {
	return slices.DeleteFunc(slices.Clone(all), func(e corev1.Event) bool {
		path := e.InvolvedObject.FieldPath
		return path != "spec.containers{"+container+"}" && path != "spec.initContainers{"+container+"}"
	})
}
