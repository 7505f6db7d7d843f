package disruption

import (
	"errors"
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"sigs.k8s.io/yaml"
)

func TestAllowedDisruptions(t *testing.T) {
	now := time.Date(2026, 1, 1, 0, 3, 0, 0, time.UTC)
	var ready []*corev1.Pod
	for i := range 4 {
		pod := &corev1.Pod{Status: corev1.PodStatus{Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}}}
		pod.Name, ready = fmt.Sprint("p", i), append(ready, pod)
	}
	for name, test := range map[string]struct {
		budget   string
		expected int32
		unknown  error
		want     int32
	}{
		"a number":                      {"spec: {minAvailable: 3}", 4, nil, 1},
		"a share rounds up":             {"spec: {minAvailable: 51%}", 4, nil, 1},
		"on either side":                {"spec: {maxUnavailable: 26%}", 4, nil, 2},
		"a missing pod counts":          {"spec: {maxUnavailable: 1}", 5, nil, 0},
		"so does one being evicted":     {"spec: {minAvailable: 3}, status: {disruptedPods: {p0: '2026-01-01T00:02:00Z'}}", 4, nil, 0},
		"until that has come to naught": {"spec: {minAvailable: 3}, status: {disruptedPods: {p0: '2026-01-01T00:00:00Z'}}", 4, nil, 1},
		"an unknown scale allows none":  {"spec: {maxUnavailable: 1}, status: {disruptionsAllowed: 1}", 0, errors.New("no scale"), 0},
	} {
		budget := &policyv1.PodDisruptionBudget{}
		if err := yaml.UnmarshalStrict([]byte("{"+test.budget+"}"), budget); err != nil {
			t.Fatal(err)
		}
		actions := plan(budget, ready, test.expected, test.unknown, now)
		if got := actions[len(actions)-1].Object.(*policyv1.PodDisruptionBudget).Status.DisruptionsAllowed; got != test.want {
			t.Errorf("%s: %d allowed, want %d", name, got, test.want)
		}
	}
}
