package kinds

import (
	"cmp"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"cluster.local/proa/internal/api/check"
)

func events() row {
	return kind[*corev1.Event]{
		Plural: "events", Short: []string{"ev"}, Name: pathSegment, CreateOnUpdate: true, TTL: time.Hour,
		Validate: validateEvent("reportingComponent"),
		Fields:   eventFields,
		Columns: []column[*corev1.Event]{
			text("Last Seen", func(e *corev1.Event) string { return age(lastSeen(e)) }),
			text("Type", func(e *corev1.Event) string { return e.Type }),
			text("Reason", func(e *corev1.Event) string { return e.Reason }),
			text("Object", func(e *corev1.Event) string {
				return strings.TrimSuffix(strings.ToLower(e.InvolvedObject.Kind)+"/"+e.InvolvedObject.Name, "/")
			}),
			text("Subobject", func(e *corev1.Event) string { return e.InvolvedObject.FieldPath }).wide(),
			text("Source", func(e *corev1.Event) string {
				return strings.TrimSuffix(eventSource(e)+", "+cmp.Or(e.Source.Host, e.ReportingInstance), ", ")
			}).wide(),
			text("Message", func(e *corev1.Event) string { return strings.TrimSpace(e.Message) }),
			text("First Seen", func(e *corev1.Event) string { return age(firstSeen(e)) }).wide(),
			number("Count", eventCount).wide(),
			nameColumn[*corev1.Event]().wide(),
		},
	}
}

// validateEvent takes the name that the reporting controller has in a version.
func validateEvent(reporter string) func(check.Field, *corev1.Event) {
	return func(f check.Field, e *corev1.Event) {
		if e.EventTime.IsZero() {
			// Events about cluster-scoped objects live in the default namespace.
			if cmp.Or(e.InvolvedObject.Namespace, metav1.NamespaceDefault) != e.Namespace {
				f.At("involvedObject", "namespace").Invalid(e.InvolvedObject.Namespace, "does not match event.namespace")
			}
			return
		}
		f.At(reporter).Must(e.ReportingController, check.QualifiedName)
		f.At("message").MaxLength(e.Message, 1024)
		for name, word := range map[string]string{"reportingInstance": e.ReportingInstance, "action": e.Action, "reason": e.Reason} {
			f.At(name).Present(word)
			f.At(name).MaxLength(word, 128)
		}
	}
}

func eventFields(e *corev1.Event) fields.Set {
	about := e.InvolvedObject
	return fields.Set{
		"involvedObject.kind": about.Kind, "involvedObject.namespace": about.Namespace, "involvedObject.name": about.Name,
		"involvedObject.uid": string(about.UID), "involvedObject.apiVersion": about.APIVersion,
		"involvedObject.resourceVersion": about.ResourceVersion, "involvedObject.fieldPath": about.FieldPath,
		"reason": e.Reason, "reportingComponent": e.ReportingController, "source": eventSource(e), "type": e.Type,
	}
}

func eventSource(e *corev1.Event) string { return cmp.Or(e.Source.Component, e.ReportingController) }

func firstSeen(e *corev1.Event) time.Time {
	if e.FirstTimestamp.IsZero() {
		return e.EventTime.Time
	}
	return e.FirstTimestamp.Time
}

func lastSeen(e *corev1.Event) time.Time {
	switch {
	case e.Series != nil:
		return e.Series.LastObservedTime.Time
	case e.LastTimestamp.IsZero():
		return firstSeen(e)
	}
	return e.LastTimestamp.Time
}

func eventCount(e *corev1.Event) int32 {
	if e.Series != nil {
		return e.Series.Count
	}
	return max(e.Count, 1)
}
