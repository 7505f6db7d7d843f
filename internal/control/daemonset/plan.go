package daemonset

import (
	"cmp"
	"maps"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"cluster.local/proa/internal/control/history"
	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/control/owner"
	"cluster.local/proa/internal/control/workload"
	"cluster.local/proa/internal/podstate"
	"cluster.local/proa/internal/semantic"
)

var kind = appsv1.SchemeGroupVersion.WithKind("DaemonSet")

// A post is a node with the set's pods on it.
type post struct {
	node string
	fit  fit
	// The most senior active pod of the latest revision, and of any other. Either may be nil.
	fresh, stale *corev1.Pod
	// The rest: duplicates, and pods that have ended or are leaving.
	others []*corev1.Pod
}

// A fleet is a DaemonSet with its posts, and the changes decided on so far.
type fleet struct {
	*appsv1.DaemonSet
	posts []*post // in order of name
	clock workload.Clock

	start []string // nodes
	stop  []*corev1.Pod
}

func plan(set *appsv1.DaemonSet, nodes []*corev1.Node, candidates []*corev1.Pod, stored history.Stored, now time.Time) []loop.Action {
	pods, actions := owner.Claim(set, kind, set.Spec.Selector, candidates)
	if len(actions) > 0 {
		return actions
	}
	revisions, actions := history.Plan(history.Parent{Object: set, Kind: kind, Selector: set.Spec.Selector, Template: &set.Spec.Template}, stored)
	if revisions == nil {
		return actions
	}
	prototype := newPrototype(set, history.Hash(revisions.Latest()))
	f := fleet{DaemonSet: set, posts: postsOf(prototype, nodes, pods), clock: workload.Clock{Now: now}}

	status := f.status()
	if !semantic.Equal(status, set.Status) {
		updated := set.DeepCopy()
		updated.Status = status
		actions = append(actions, loop.UpdateStatus(updated))
	}
	for _, p := range f.posts {
		f.staff(p)
	}
	f.roll(status)
	actions = append(actions, workload.Delete(set, f.stop...)...)
	for _, node := range f.start[:min(len(f.start), workload.Burst)] {
		actions = append(actions, workload.Create(set, prototype.podFor(node)))
	}

	used := map[string]bool{}
	for _, pod := range pods {
		used[hashOf(pod)] = true
	}
	pruning := revisions.Prune(set.Spec.RevisionHistoryLimit, func(revision *appsv1.ControllerRevision) bool { return used[history.Hash(revision)] })
	return slices.Concat(f.clock.Wake(), actions, pruning)
}

func hashOf(pod *corev1.Pod) string { return pod.Labels[appsv1.DefaultDaemonSetUniqueLabelKey] }

// postsOf returns a post for each node, and for each absent node that has pods.
func postsOf(prototype prototype, nodes []*corev1.Node, pods []*corev1.Pod) []*post {
	posts := make(map[string]*post, len(nodes))
	for _, node := range nodes {
		posts[node.Name] = &post{node: node.Name, fit: prototype.fitOf(node)}
	}
	for _, pod := range slices.SortedFunc(slices.Values(pods), bySeniority) {
		node := nodeOf(pod)
		if posts[node] == nil {
			posts[node] = &post{node: node, fit: unfit}
		}
		switch p, fresh := posts[node], hashOf(pod) == hashOf(prototype.Pod); {
		case workload.Active(pod) && fresh && p.fresh == nil:
			p.fresh = pod
		case workload.Active(pod) && !fresh && p.stale == nil:
			p.stale = pod
		default:
			p.others = append(p.others, pod)
		}
	}
	return slices.SortedFunc(maps.Values(posts), func(a, b *post) int { return cmp.Compare(a.node, b.node) })
}

// bySeniority puts first the pods that have been Ready longest, and then the oldest.
func bySeniority(a, b *corev1.Pod) int {
	aSince, aReady := podstate.ReadySince(a)
	bSince, bReady := podstate.ReadySince(b)
	switch {
	case aReady && !bReady:
		return -1
	case bReady && !aReady:
		return 1
	}
	return cmp.Or(aSince.Compare(bSince), a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
}

func (p *post) empty() bool { return p.fresh == nil && p.stale == nil && len(p.others) == 0 }

func (f *fleet) available(pod *corev1.Pod) bool {
	return pod != nil && f.clock.Available(pod, f.Spec.MinReadySeconds)
}

// staff gives an eligible node a pod, and removes the pods that have no place.
func (f *fleet) staff(p *post) {
	for _, pod := range p.others {
		if workload.Active(pod) || f.clock.Spent(pod) {
			f.remove(pod)
		}
	}
	switch {
	case p.fit == unfit:
		f.remove(p.fresh, p.stale)
	case p.fit == eligible && p.empty():
		f.start = append(f.start, p.node)
	case p.fresh == nil || p.stale == nil:
	case f.available(p.fresh) || !workload.Ready(p.stale):
		f.remove(p.stale)
	case !f.surges():
		f.remove(p.fresh) // the pod that serves is the one to keep
	}
}

func (f *fleet) remove(pods ...*corev1.Pod) {
	f.stop = append(f.stop, slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return pod == nil })...)
}

func (f *fleet) status() appsv1.DaemonSetStatus {
	status := appsv1.DaemonSetStatus{ObservedGeneration: f.Generation, CollisionCount: f.Status.CollisionCount, Conditions: f.Status.Conditions}
	ready := func(pod *corev1.Pod) bool { return pod != nil && workload.Ready(pod) }
	count := func(n *int32, holds bool) {
		if holds {
			*n++
		}
	}
	for _, p := range f.posts {
		if p.fit != eligible {
			count(&status.NumberMisscheduled, !p.empty())
			continue
		}
		status.DesiredNumberScheduled++
		count(&status.CurrentNumberScheduled, !p.empty())
		count(&status.UpdatedNumberScheduled, p.fresh != nil && p.stale == nil)
		count(&status.NumberReady, ready(p.fresh) || ready(p.stale))
		count(&status.NumberAvailable, f.available(p.fresh) || f.available(p.stale))
	}
	status.NumberUnavailable = status.DesiredNumberScheduled - status.NumberAvailable
	return status
}
