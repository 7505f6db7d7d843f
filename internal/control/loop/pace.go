package loop

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"
)

// Reports, which are statuses and events, give way to work when the API is
// busy. How long a write took is the measure of that.
const (
	busyWrite   = 10 * time.Millisecond
	restFactor  = 8
	longestRest = time.Second
)

// restAfter returns how long to hold back the next report.
func restAfter(took time.Duration) time.Duration {
	if took < busyWrite {
		return 0
	}
	return min(restFactor*took, longestRest)
}

// onlyReports tells whether a plan writes nothing but the status of its own object.
func onlyReports(key Key, actions []Action) (reports bool) {
	for _, action := range actions {
		if action.Object == nil {
			continue
		}
		if action.Subresource != "status" || cache.MetaObjectToName(action.Object) != key {
			return false
		}
		reports = true
	}
	return reports
}

// A yieldingSink stores events at a pace that suits the API. Of a flood that
// outlasts the recorder's queue of a thousand, the excess is dropped.
type yieldingSink struct{ record.EventSink }

func (s yieldingSink) Create(event *corev1.Event) (*corev1.Event, error) {
	defer yield(time.Now())
	return s.EventSink.Create(event)
}

func (s yieldingSink) Patch(event *corev1.Event, patch []byte) (*corev1.Event, error) {
	defer yield(time.Now())
	return s.EventSink.Patch(event, patch)
}

func yield(began time.Time) { time.Sleep(restAfter(time.Since(began)) / 4) }
