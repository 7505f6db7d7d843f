package workload

import (
	"cmp"
	"math/bits"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"

	"cluster.local/proa/internal/podstate"
)

// A standing is what decides how much a pod's loss would matter.
type standing struct {
	pod                   *corev1.Pod
	progress, cost        int
	neighbours            int // pods on the same node that would outlast this one
	readyFor, age, faults int
}

// ByExpendability returns the pods with those first whose loss matters least:
// the least advanced, then by deletion cost, those on crowded nodes, those
// Ready for the shortest time, the most restarted and the youngest.
func ByExpendability(pods []*corev1.Pod, minReadySeconds int32, now time.Time) []*corev1.Pod {
	standings := make([]standing, len(pods))
	for i, pod := range pods {
		standings[i] = standingOf(pod, minReadySeconds, now)
	}
	slices.SortFunc(standings, compareStandings)
	onNode := map[string]int{}
	for i := range slices.Backward(standings) {
		node := standings[i].pod.Spec.NodeName
		standings[i].neighbours = onNode[node]
		onNode[node]++
	}
	slices.SortFunc(standings, compareStandings)
	sorted := make([]*corev1.Pod, len(pods))
	for i, s := range standings {
		sorted[i] = s.pod
	}
	return sorted
}

func compareStandings(a, b standing) int {
	return cmp.Or(
		cmp.Compare(a.progress, b.progress),
		cmp.Compare(a.cost, b.cost),
		cmp.Compare(b.neighbours, a.neighbours),
		cmp.Compare(a.readyFor, b.readyFor),
		cmp.Compare(b.faults, a.faults),
		cmp.Compare(a.age, b.age),
		cmp.Compare(a.pod.Name, b.pod.Name),
	)
}

func standingOf(pod *corev1.Pod, minReadySeconds int32, now time.Time) standing {
	s := standing{pod: pod, age: magnitude(now.Sub(pod.CreationTimestamp.Time))}
	since, ready := podstate.ReadySince(pod)
	if ready {
		s.readyFor = magnitude(now.Sub(since))
	}
	running, clock := pod.Status.Phase == corev1.PodRunning, Clock{Now: now}
	for _, taken := range []bool{
		pod.Spec.NodeName != "", running || pod.Status.Phase == corev1.PodUnknown, running, ready, clock.Available(pod, minReadySeconds),
	} {
		if taken {
			s.progress++
		}
	}
	if cost, ok := pod.Annotations[corev1.PodDeletionCost]; ok {
		s.cost, _ = strconv.Atoi(cost) // anything else costs nothing
	}
	for i := range pod.Status.ContainerStatuses {
		s.faults = max(s.faults, int(pod.Status.ContainerStatuses[i].RestartCount))
	}
	return s
}

// magnitude puts durations on a logarithmic scale, on which pods of about the
// same age are equal.
func magnitude(d time.Duration) int { return bits.Len64(uint64(max(d, 0))) }
