package podgc

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"cluster.local/proa/internal/control/loop"
)

func TestPlan(t *testing.T) {
	now := time.Date(2026, 1, 1, 0, 1, 0, 0, time.UTC)
	const (
		ready   = "status: {conditions: [{type: Ready, status: 'True'}]}"
		tainted = "spec: {taints: [{key: k, effect: NoExecute, timeAdded: '2026-01-01T00:00:00Z'}]}, " + ready
		marked  = "status: {conditions: [{type: DisruptionTarget, status: 'True', lastTransitionTime: '2026-01-01T00:00:00Z'}]}"
		deleted = "metadata: {deletionTimestamp: '2026-01-01T00:00:00Z'}"
		retired = "spec: {taints: [{key: node.kubernetes.io/out-of-service, effect: NoExecute}]}"
	)
	for name, test := range map[string]struct{ pod, node, want string }{
		"all is well":                   {ready, ready, ""},
		"a taint marks the pod":         {"", tainted, "Update DisruptionTarget=True"},
		"and then deletes it":           {marked, tainted, "Delete"},
		"unless it is tolerated":        {"spec: {tolerations: [{operator: Exists}]}", tainted, ""},
		"or for as long as it is":       {"spec: {tolerations: [{operator: Exists, tolerationSeconds: 100}]}", tainted, "Wake in 40s"},
		"a mark without a cause fades":  {marked, ready, "Wake in 1m0s"},
		"a lost node's pod is unready":  {ready, "", "Update Ready=False"},
		"its deletion waits":            {deleted, "", ""},
		"until it is out of service":    {deleted, retired, "Update Failed DisruptionTarget=True"},
		"and then waits for nothing":    {deleted + ", status: {phase: Failed}", retired, "Delete now"},
		"a missing node may come back":  {"", "gone 10s", "Wake in 30s"},
		"but is not waited for forever": {"", "gone 40s", "Update Failed DisruptionTarget=True"},
	} {
		var pod corev1.Pod
		var node corev1.Node
		if err := yaml.UnmarshalStrict([]byte("{"+test.pod+"}"), &pod); err != nil {
			t.Fatal(err)
		}
		var actions []loop.Action
		if missing, err := time.ParseDuration(strings.TrimPrefix(test.node, "gone ")); err == nil {
			actions = planOrphan(&pod, now.Add(-missing), now)
		} else if err := yaml.UnmarshalStrict([]byte("{"+test.node+"}"), &node); err == nil {
			actions = plan(&pod, &node, now)
		} else {
			t.Fatal(err)
		}
		if got := tell(actions, now); got != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}

func tell(actions []loop.Action, now time.Time) (text string) {
	for _, a := range actions {
		switch text += string(a.Verb); {
		case a.Verb == loop.VerbWake:
			text += fmt.Sprint(" in ", a.At.Sub(now))
		case a.Now:
			text += " now"
		case a.Verb == loop.VerbUpdate:
			status := a.Object.(*corev1.Pod).Status
			text += fmt.Sprintf(" %s %s=%s", status.Phase, status.Conditions[0].Type, status.Conditions[0].Status)
		}
	}
	return strings.Join(strings.Fields(text), " ")
}
