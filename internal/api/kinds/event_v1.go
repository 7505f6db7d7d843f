package kinds

import (
	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"

	"cluster.local/proa/internal/api/check"
)

// eventsV1 serves the core group's events under newer names and stricter rules.
func eventsV1() row {
	selectable := map[string]string{"reason": "reason", "reportingController": "reportingComponent", "type": "type"}
	for _, name := range []string{"apiVersion", "fieldPath", "kind", "name", "namespace", "resourceVersion", "uid"} {
		selectable["regarding."+name] = "involvedObject." + name
	}
	return view[*eventsv1.Event, *corev1.Event]{
		Show: func(e *corev1.Event) *eventsv1.Event {
			return &eventsv1.Event{
				ObjectMeta: e.ObjectMeta, EventTime: e.EventTime, Series: (*eventsv1.EventSeries)(e.Series), Type: e.Type,
				ReportingController: e.ReportingController, ReportingInstance: e.ReportingInstance,
				Action: e.Action, Reason: e.Reason, Regarding: e.InvolvedObject, Related: e.Related, Note: e.Message,
				DeprecatedSource: e.Source, DeprecatedFirstTimestamp: e.FirstTimestamp, DeprecatedLastTimestamp: e.LastTimestamp, DeprecatedCount: e.Count,
			}
		},
		Store: func(e *eventsv1.Event) *corev1.Event {
			return &corev1.Event{
				ObjectMeta: e.ObjectMeta, EventTime: e.EventTime, Series: (*corev1.EventSeries)(e.Series), Type: e.Type,
				ReportingController: e.ReportingController, ReportingInstance: e.ReportingInstance,
				Action: e.Action, Reason: e.Reason, InvolvedObject: e.Regarding, Related: e.Related, Message: e.Note,
				Source: e.DeprecatedSource, FirstTimestamp: e.DeprecatedFirstTimestamp, LastTimestamp: e.DeprecatedLastTimestamp, Count: e.DeprecatedCount,
			}
		},
		Fields: selectable,
		Adjust: func(k *kind[*corev1.Event]) {
			k.Name, k.Validate = nil, validateEvent("reportingController")
			k.ValidateCreate, k.ValidateUpdate = validateNewEvent, validateEventUpdate
		},
	}
}

func validateSeries(f check.Field, series *corev1.EventSeries) {
	if series != nil {
		check.AtLeast(f.At("count"), &series.Count, 2)
		f.At("lastObservedTime").SetIf(!series.LastObservedTime.IsZero(), true, "there is a series")
	}
}

func validateNewEvent(f check.Field, e *corev1.Event) {
	validateSeries(f.At("series"), e.Series)
	if e.EventTime.IsZero() {
		f.At("eventTime").Required("")
	}
	check.OneOf(f.At("type"), e.Type, corev1.EventTypeNormal, corev1.EventTypeWarning)
	f.Forbid("needs to be unset", map[string]bool{
		"firstTimestamp": !e.FirstTimestamp.IsZero(), "lastTimestamp": !e.LastTimestamp.IsZero(), "count": e.Count != 0, "source": e.Source != corev1.EventSource{},
	})
}

// validateEventUpdate lets only the series grow.
func validateEventUpdate(f check.Field, e, old *corev1.Event) {
	validateSeries(f.At("series"), e.Series)
	check.Immutable(f.At("involvedObject"), e.InvolvedObject, old.InvolvedObject)
	check.Immutable(f.At("related"), e.Related, old.Related)
	check.Immutable(f.At("source"), e.Source, old.Source)
	check.Immutable(f.At("count"), e.Count, old.Count)
	check.Immutable(f.At("eventTime"), e.EventTime.UnixMicro(), old.EventTime.UnixMicro())
	check.Immutable(f.At("firstTimestamp"), e.FirstTimestamp, old.FirstTimestamp)
	check.Immutable(f.At("lastTimestamp"), e.LastTimestamp, old.LastTimestamp)
	for name, pair := range map[string][2]string{
		"reason": {e.Reason, old.Reason}, "message": {e.Message, old.Message}, "type": {e.Type, old.Type}, "action": {e.Action, old.Action},
		"reportingController": {e.ReportingController, old.ReportingController}, "reportingInstance": {e.ReportingInstance, old.ReportingInstance},
	} {
		check.Immutable(f.At(name), pair[0], pair[1])
	}
}
