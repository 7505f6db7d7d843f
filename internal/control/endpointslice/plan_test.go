package endpointslice

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"cluster.local/proa/internal/control/loop"
)

func newPod(n int, port int32) *corev1.Pod {
	pod := &corev1.Pod{
		Spec:   corev1.PodSpec{Containers: []corev1.Container{{Ports: []corev1.ContainerPort{{Name: "web", ContainerPort: port}}}}},
		Status: corev1.PodStatus{PodIP: fmt.Sprintf("10.0.%d.%d", n/250, n%250+1)},
	}
	pod.Name = fmt.Sprint("pod-", n)
	return pod
}

// Pods come and go at random. After each plan the slices list exactly the pods,
// each with its own port, and a second plan has nothing to do.
func TestSlicesFollowThePods(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	service := &corev1.Service{Spec: corev1.ServiceSpec{
		Selector: map[string]string{"app": "web"}, Ports: []corev1.ServicePort{{TargetPort: intstr.FromString("web")}},
	}}
	pods, stored := map[string]*corev1.Pod{}, map[string]*discoveryv1.EndpointSlice{}
	replan := func() []loop.Action {
		return plan(service, slices.Collect(maps.Values(pods)), slices.Collect(maps.Values(stored)), func(string) string { return "" })
	}
	for round := range 60 {
		changes := []int{1, 1, 200}[round%3]
		for range changes {
			if pod := newPod(random.IntN(500), 80+random.Int32N(2)); pods[pod.Name] == nil {
				pods[pod.Name] = pod
			} else {
				delete(pods, pod.Name)
			}
		}
		actions := replan()
		if changes == 1 && len(actions) != 1 {
			t.Fatalf("round %d: one pod's change took %d writes", round, len(actions))
		}
		for i, action := range actions {
			slice := action.Object.(*discoveryv1.EndpointSlice)
			if slice.Name == "" {
				slice.Name = fmt.Sprint(round, "-", i)
			}
			if stored[slice.Name] = slice; action.Verb == loop.VerbDelete {
				delete(stored, slice.Name)
			}
		}
		checkListed(t, pods, stored)
		if again := replan(); len(again) > 0 {
			t.Fatalf("round %d: a second plan still has %d actions", round, len(again))
		}
	}
}

func checkListed(t *testing.T, pods map[string]*corev1.Pod, stored map[string]*discoveryv1.EndpointSlice) {
	t.Helper()
	unlisted := maps.Clone(pods)
	for _, slice := range stored {
		if len(slice.Endpoints) > endpointsPerSlice {
			t.Fatalf("a slice has %d endpoints", len(slice.Endpoints))
		}
		for _, endpoint := range slice.Endpoints {
			pod := unlisted[endpoint.TargetRef.Name]
			if pod == nil || *slice.Ports[0].Port != pod.Spec.Containers[0].Ports[0].ContainerPort {
				t.Fatalf("%s is gone, listed twice, or listed with another port", endpoint.TargetRef.Name)
			}
			delete(unlisted, pod.Name)
		}
	}
	if len(unlisted) > 0 {
		t.Fatalf("%d pods are in no slice", len(unlisted))
	}
}
