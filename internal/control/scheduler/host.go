package scheduler

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	resourcehelper "k8s.io/component-helpers/resource"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"

	"cluster.local/proa/internal/podstate"
)

// amounts are in thousandths for CPU, and whole units for all else.
type amounts map[corev1.ResourceName]int64

func amountsOf(list corev1.ResourceList) amounts {
	found := amounts{}
	for name, quantity := range list {
		if found[name] = quantity.Value(); name == corev1.ResourceCPU {
			found[name] = quantity.MilliValue()
		}
	}
	return found
}

// A resident is a pod, with what scheduling needs of it worked out.
type resident struct {
	*corev1.Pod
	priority int32
	owner    types.UID
	requests amounts
	ports    []corev1.ContainerPort // on the host
	terms    []term
}

func newResident(pod *corev1.Pod) *resident {
	r := &resident{
		Pod: pod, priority: corev1helpers.PodPriority(pod), terms: termsOf(pod),
		requests: amountsOf(resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{
			UseStatusResources: pod.Generation > 1, InPlacePodLevelResourcesVerticalScalingEnabled: true, // until a resize is through
		})),
	}
	r.requests[corev1.ResourcePods] = 1
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil {
		r.owner = owner.UID
	}
	for _, containers := range [][]corev1.Container{pod.Spec.Containers, pod.Spec.InitContainers} {
		for i := range containers {
			for _, port := range containers[i].Ports {
				if port.HostPort != 0 {
					r.ports = append(r.ports, port)
				}
			}
		}
	}
	return r
}

// A host is a node, with its pods and what they have left of it.
type host struct {
	*corev1.Node
	ready       bool
	total, free amounts
	residents   []*resident
	opinionated []*resident // those with terms about other pods
	siblings    map[types.UID]int
	// altered means that a plan has moved pods here that the API has not.
	altered bool
}

// newHost adds up a node. Of the earlier residents it keeps those that have not changed.
func newHost(node *corev1.Node, pods []*corev1.Pod, earlier []*resident) *host {
	h := &host{
		Node: node, ready: podstate.NodeReady(node), siblings: map[types.UID]int{},
		total: amountsOf(node.Status.Allocatable), free: amountsOf(node.Status.Allocatable),
	}
	known := make(map[types.UID]*resident, len(earlier))
	for _, r := range earlier {
		known[r.UID] = r
	}
	for _, pod := range pods {
		if podstate.Finished(pod) {
			continue
		}
		if r := known[pod.UID]; r != nil && r.Generation == pod.Generation && (pod.Generation == 1 || r.Pod == pod) {
			r.Pod = pod
			h.add(r)
		} else {
			h.add(newResident(pod))
		}
	}
	h.altered = false
	return h
}

func (h *host) add(r *resident) {
	h.residents = append(h.residents, r)
	if len(r.terms) > 0 {
		h.opinionated = append(h.opinionated, r)
	}
	h.account(r, 1)
}

func (h *host) remove(r *resident) {
	same := func(other *resident) bool { return other == r }
	h.residents, h.opinionated = slices.DeleteFunc(h.residents, same), slices.DeleteFunc(h.opinionated, same)
	h.account(r, -1)
}

func (h *host) account(r *resident, sign int) {
	for name, amount := range r.requests {
		h.free[name] -= int64(sign) * amount
	}
	h.siblings[r.owner] += sign
	h.altered = true
}

// portTaken tells whether a resident has the port, on the same address or on all.
func (h *host) portTaken(want corev1.ContainerPort) bool {
	const all = "0.0.0.0"
	return slices.ContainsFunc(h.residents, func(r *resident) bool {
		return slices.ContainsFunc(r.ports, func(have corev1.ContainerPort) bool {
			a, b := cmp.Or(want.HostIP, all), cmp.Or(have.HostIP, all)
			return have.HostPort == want.HostPort && have.Protocol == want.Protocol && (a == b || a == all || b == all)
		})
	})
}
