package autoscaler

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"cluster.local/proa/internal/control/scale"
)

var epoch = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

const (
	halfCPU  = "{type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 50}}}"
	perPod   = "{type: Pods, pods: {metric: {name: m}, target: {type: AverageValue, averageValue: 50m}}}"
	queue    = "{type: External, external: {metric: {name: m}, target: {type: AverageValue, averageValue: 10m}}}"
	object   = "{type: Object, object: {metric: {name: m}, describedObject: {kind: Service, name: s}, target: {type: Value, value: 100m}}}"
	noWindow = "behavior: {scaleDown: {stabilizationWindowSeconds: 0}}"
	// Stand-ins for a pod's use.
	missing, unready = -1, -2
)

func newAutoscaler(t *testing.T, spec string) *autoscaler {
	hpa := &autoscaler{}
	if err := yaml.UnmarshalStrict([]byte("{maxReplicas: 50, "+spec+"}"), &hpa.Spec); err != nil {
		t.Fatal(err)
	}
	return hpa
}

// seeing observes one pod for each use, in thousandths, of a request of 100.
func seeing(hpa *autoscaler, uses ...int64) observation {
	seen := observation{scale: scale.Scale{Scale: &autoscalingv1.Scale{Spec: autoscalingv1.ScaleSpec{Replicas: int32(len(uses))}}}}
	r := reading{byPod: map[string]sample{}}
	for i, use := range uses {
		pod := &corev1.Pod{
			Spec: corev1.PodSpec{Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{"cpu": resource.MustParse("100m")}}}}},
			Status: corev1.PodStatus{
				StartTime: new(metav1.NewTime(epoch.Add(-time.Hour))), Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}},
			},
		}
		if pod.Name = fmt.Sprint(i); use == unready {
			pod.Status.Phase = corev1.PodPending
		} else if use != missing {
			r.byPod[pod.Name], r.total = sample{value: use}, r.total+use
		}
		seen.pods = append(seen.pods, pod)
	}
	seen.readings = slices.Repeat([]reading{r}, len(hpa.Spec.Metrics))
	return seen
}

// step returns the size after one plan.
func step(hpa *autoscaler, seen observation, past *history, now time.Time) int32 {
	actions, next := plan(hpa, seen, *past, now)
	*past = next
	for _, a := range actions {
		if s, ok := a.Object.(*autoscalingv1.Scale); ok {
			return s.Spec.Replicas
		}
	}
	return seen.scale.Spec.Replicas
}

func TestOnePass(t *testing.T) {
	for name, test := range map[string]struct {
		metrics, rest string
		uses          []int64
		want          int32
	}{
		"twice the target":              {halfCPU, "", []int64{100, 100}, 4},
		"within the tolerance":          {halfCPU, "", []int64{54, 54}, 2},
		"outside a narrower one":        {halfCPU, "behavior: {scaleUp: {tolerance: 10m}}", []int64{54, 54}, 3},
		"the default rate":              {halfCPU, "", []int64{900}, 5},
		"the lesser policy":             {halfCPU, "behavior: {scaleUp: {selectPolicy: Min}}", []int64{900}, 2},
		"a disabled direction":          {halfCPU, "behavior: {scaleUp: {selectPolicy: Disabled}}", []int64{900}, 1},
		"no shrinking just after start": {halfCPU, "", []int64{1, 1, 1}, 3},
		"but without a window":          {halfCPU, noWindow, []int64{1, 1, 1}, 1},
		"not below the minimum":         {halfCPU, noWindow + ", minReplicas: 2", []int64{1, 1, 1}, 2},
		"unready pods damp growth":      {halfCPU, "", []int64{100, unready, unready}, 3},
		"missing pods damp shrinking":   {halfCPU, noWindow, []int64{10, 10, 10, missing}, 3},
		"a metric of each pod":          {perPod, "", []int64{75, 75}, 3},
		"an external queue":             {queue, "", []int64{20, 20}, 4},
		"an object's value":             {object, "", []int64{100, 100}, 4},
		"the largest proposal wins":     {halfCPU + "," + queue, noWindow, []int64{25, 25}, 5},
		"a target at zero is left":      {queue, "", nil, 0},
	} {
		hpa := newAutoscaler(t, "metrics: ["+test.metrics+"], "+test.rest)
		if got := step(hpa, seeing(hpa, test.uses...), &history{}, epoch); got != test.want {
			t.Errorf("%s: scaled to %d, want %d", name, got, test.want)
		}
	}
}

func TestAnUnknownMetricStopsShrinkingButNotGrowth(t *testing.T) {
	hpa := newAutoscaler(t, "metrics: ["+halfCPU+","+queue+"], "+noWindow)
	for use, want := range map[int64]int32{1: 2, 100: 4} {
		seen := seeing(hpa, use, use)
		seen.readings[1] = reading{err: errors.New("away")}
		if got := step(hpa, seen, &history{}, epoch); got != want {
			t.Errorf("at a use of %d: scaled to %d, want %d", use, got, want)
		}
	}
}

// The load jumps about, someone rescales the target by hand, and the controller
// restarts. The target grows only when the load asks for it now, shrinks by at
// most two pods a minute, and ends at the size that the load calls for.
func TestRandomLoad(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	hpa := newAutoscaler(t, "metrics: ["+queue+"], behavior: {scaleDown: {policies: [{type: Pods, value: 2, periodSeconds: 60}]}}")
	size, load, past, lastMinute := int32(1), int64(0), history{}, []int32{}
	for pass := range 1000 {
		switch roll := random.IntN(40); {
		case pass >= 800:
			load = 10
		case roll < 4:
			load = 10 * random.Int64N(40)
		case roll == 4:
			size, lastMinute = 1+random.Int32N(5), nil
		case roll == 5:
			past = history{}
		}
		seen := seeing(hpa, make([]int64, size)...)
		seen.readings[0].total = load
		lastMinute = append(lastMinute[max(len(lastMinute)-3, 0):], size)
		next := step(hpa, seen, &past, epoch.Add(time.Duration(pass)*period))
		if next > size && int64(next) > load/10 {
			t.Fatalf("pass %d: grew from %d to %d under a load for %d", pass, size, next, load/10)
		}
		if next < size && len(lastMinute) == 4 && next < lastMinute[0]-2 {
			t.Fatalf("pass %d: shrank to %d after %v", pass, next, lastMinute)
		}
		size = next
	}
	if size != 1 {
		t.Errorf("ended at %d replicas, want 1", size)
	}
}
