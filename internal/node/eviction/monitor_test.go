package eviction

import (
	"log/slog"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
)

func TestParseThreshold(t *testing.T) {
	const refused = -1
	for text, want := range map[string]int64{
		"memory.available<1Ki": 1024, "nodefs.available<2.5%": 25, "pid.available<0": 0,
		"memory.available>1": refused, "memory<1": refused, "memory.available<100%": refused, "memory.available<NaN%": refused, "memory.available<-1": refused, "memory.available<": refused,
	} {
		if threshold, err := ParseThreshold(text); (err != nil) != (want == refused) || err == nil && threshold.of(1000) != want {
			t.Errorf("%s of 1000 gives %d and %v, want %d", text, threshold.of(1000), err, want)
		}
	}
}

func TestPressureOutlastsItsCauseByTheTransition(t *testing.T) {
	changes, began := 0, time.Now()
	m := &Monitor{Transition: 30 * time.Second, Changed: func() { changes++ }, Log: slog.New(slog.DiscardHandler)}
	m.note([]corev1.NodeConditionType{corev1.NodeDiskPressure}, began)
	if wait := m.note(nil, began.Add(20*time.Second)); wait != 10*time.Second || len(m.Pressures()) != 1 {
		t.Errorf("after 20 s the conditions are %v, and the next look is in %s", m.Pressures(), wait)
	}
	if m.note(nil, began.Add(30*time.Second)); len(m.Pressures()) != 0 || changes != 2 {
		t.Errorf("after 30 s the conditions are %v, and have changed %d times", m.Pressures(), changes)
	}
}
