package agent

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"
	resourcehelper "k8s.io/component-helpers/resource"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"

	"cluster.local/proa/internal/node/podspec"
	"cluster.local/proa/internal/semantic"
)

// A ledger shares the node out among the pods that it has admitted. It is kept
// nowhere else: after a restart, each pod's status tells what it had.
type ledger struct {
	room corev1.ResourceList // but for extended resources

	mu      sync.Mutex
	entries map[types.UID]*entry
	// complete means that all pods that had begun have been entered. Until then none is resized.
	complete bool
}

type entry struct {
	// allocated is the pod at the size that it has been given, and wanted at its newest.
	allocated, wanted *corev1.Pod
	requests          corev1.ResourceList // of allocated
	pending           objection           // why the two differ in size
}

func requestsOf(pod *corev1.Pod) corev1.ResourceList {
	requests := resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{})
	requests[corev1.ResourcePods] = *resource.NewQuantity(1, resource.DecimalSI)
	return requests
}

// withSizes returns a pod with other resources, where size has any.
func withSizes(pod *corev1.Pod, whole *corev1.ResourceRequirements, size func(container string) *corev1.ResourceRequirements) *corev1.Pod {
	sized := *pod
	sized.Spec.Resources = whole
	for _, list := range []*[]corev1.Container{&sized.Spec.InitContainers, &sized.Spec.Containers} {
		*list = slices.Clone(*list)
		for i, c := range *list {
			(*list)[i].Resources = *cmp.Or(size(c.Name), &c.Resources)
		}
	}
	return &sized
}

// sizedLike returns a pod with the resources of another form of it.
func sizedLike(pod, model *corev1.Pod) *corev1.Pod {
	return withSizes(pod, model.Spec.Resources, func(name string) *corev1.ResourceRequirements {
		return &(&view{pod: model}).container(name).Resources
	})
}

func sameSize(a, b *corev1.Pod) bool {
	same := func(x, y corev1.Container) bool { return semantic.Equal(x.Resources, y.Resources) }
	return semantic.Equal(a.Spec.Resources, b.Spec.Resources) &&
		slices.EqualFunc(a.Spec.InitContainers, b.Spec.InitContainers, same) && slices.EqualFunc(a.Spec.Containers, b.Spec.Containers, same)
}

// asReported returns a pod at the size that its status says it runs at.
func asReported(pod *corev1.Pod) *corev1.Pod {
	if pod.Generation <= 1 {
		return pod
	}
	whole := pod.Spec.Resources
	if whole != nil && pod.Status.Resources != nil {
		whole = pod.Status.Resources
	}
	return withSizes(pod, whole, func(name string) *corev1.ResourceRequirements { return storedStatus(pod, name).Resources })
}

// follow takes note of a pod's newest form, and returns the pods whose size or
// pending resize has changed by it. One that has begun is entered unchecked.
func (l *ledger) follow(pod *corev1.Pod, begun bool) []types.UID {
	l.mu.Lock()
	defer l.mu.Unlock()
	e := l.entries[pod.UID]
	switch {
	case e == nil && begun:
		e = l.enter(asReported(pod))
	case e == nil || pod.Generation < e.wanted.Generation:
		return nil
	case pod.Generation == e.wanted.Generation: // It asks for the same, so the older form can be let go.
		if e.allocated == e.wanted {
			e.allocated = pod
		}
		e.wanted = pod
		return nil
	}
	if e.wanted = pod; sameSize(e.allocated, pod) {
		e.allocated, e.pending = pod, objection{}
		return nil
	}
	e.pending = objection{reason: corev1.PodReasonDeferred}
	return l.settle()
}

func (l *ledger) enter(pod *corev1.Pod) *entry {
	if l.entries == nil {
		l.entries = map[types.UID]*entry{}
	}
	l.entries[pod.UID] = &entry{allocated: pod, wanted: pod, requests: requestsOf(pod)}
	return l.entries[pod.UID]
}

// leave frees a pod's share, and returns the pods whose resize that may concern.
func (l *ledger) leave(uid types.UID) []types.UID {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.entries[uid] == nil {
		return nil
	}
	delete(l.entries, uid)
	return l.settle()
}

// open says that every pod that had begun has been entered.
func (l *ledger) open() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.complete = true
	l.settle()
}

// settle tries each deferred resize, those of the highest priority first.
func (l *ledger) settle() (tried []types.UID) {
	var waiting []*entry
	for uid, e := range l.entries {
		if l.complete && e.pending.reason == corev1.PodReasonDeferred {
			waiting, tried = append(waiting, e), append(tried, uid)
		}
	}
	slices.SortFunc(waiting, func(a, b *entry) int {
		return cmp.Or(cmp.Compare(corev1helpers.PodPriority(b.wanted), corev1helpers.PodPriority(a.wanted)), a.wanted.CreationTimestamp.Compare(b.wanted.CreationTimestamp.Time))
	})
	for i := 0; i < len(waiting); i++ {
		if e := waiting[i]; e.pending.reason == corev1.PodReasonDeferred && l.resize(e) {
			i = -1 // it may have shrunk, and so made room
		}
	}
	return tried
}

func (l *ledger) resize(e *entry) (done bool) {
	requests := requestsOf(e.wanted)
	for _, name := range []corev1.ResourceName{corev1.ResourceMemory, corev1.ResourceCPU} {
		want, has, room := requests[name], e.requests[name], l.room[name]
		if want.Cmp(has) <= 0 {
			continue
		} else if want.Cmp(room) > 0 {
			e.pending = objection{corev1.PodReasonInfeasible, fmt.Sprintf("Node didn't have enough capacity: %s, requested: %d, capacity: %d", name, units(name, want), units(name, room))}
			return false
		}
	}
	for _, name := range []corev1.ResourceName{corev1.ResourceMemory, corev1.ResourceCPU} {
		if want := requests[name]; want.Cmp(e.requests[name]) > 0 {
			if e.pending.message = l.shortage(name, want, l.room[name], e); e.pending.message != "" {
				return false
			}
		}
	}
	e.allocated, e.requests, e.pending = e.wanted, requests, objection{}
	return true
}

func units(name corev1.ResourceName, amount resource.Quantity) int64 {
	if name == corev1.ResourceCPU {
		return amount.MilliValue()
	}
	return amount.Value()
}

// shortage says why an amount does not fit beside all entries but one, if it does not.
func (l *ledger) shortage(name corev1.ResourceName, want, room resource.Quantity, but *entry) string {
	var used int64
	for _, e := range l.entries {
		if e != but {
			used += units(name, e.requests[name])
		}
	}
	if want.IsZero() || want.Cmp(room) <= 0 && used+units(name, want) <= units(name, room) {
		return ""
	}
	return fmt.Sprintf("Node didn't have enough resource: %s, requested: %d, used: %d, capacity: %d", name, units(name, want), used, units(name, room))
}

// admit enters a pod if it fits. An extended resource that the node does not
// have at all is someone else's to count.
func (l *ledger) admit(pod *corev1.Pod, extended corev1.ResourceList) objection {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.entries[pod.UID] != nil {
		return objection{}
	}
	requests := requestsOf(pod)
	for _, name := range slices.Sorted(maps.Keys(requests)) {
		room, counted := l.room[name], true
		if isExtended(name) {
			room, counted = extended[name]
		}
		if why := l.shortage(name, requests[name], room, nil); counted && why != "" {
			return objection{"OutOf" + string(name), why}
		}
	}
	for _, port := range podspec.HostPorts(pod) {
		for _, e := range l.entries {
			if slices.ContainsFunc(podspec.HostPorts(e.allocated), func(held corev1.ContainerPort) bool { return clash(port, held) }) {
				return objection{"NodePorts", fmt.Sprintf("Predicate NodePorts failed: another pod has the host port %d", port.HostPort)}
			}
		}
	}
	l.enter(pod)
	return objection{}
}

func isExtended(name corev1.ResourceName) bool { return strings.Contains(string(name), "/") }

func clash(a, b corev1.ContainerPort) bool {
	const all = "0.0.0.0"
	x, y := cmp.Or(a.HostIP, all), cmp.Or(b.HostIP, all)
	return a.HostPort == b.HostPort && a.Protocol == b.Protocol && (x == y || x == all || y == all)
}

// sized returns a pod at the size that it has been given, and why that is not the size that it wants.
func (l *ledger) sized(pod *corev1.Pod) (_ *corev1.Pod, pending objection) {
	l.mu.Lock()
	defer l.mu.Unlock()
	e := l.entries[pod.UID]
	if e == nil || e.pending == (objection{}) && e.allocated.Generation == pod.Generation {
		return pod, objection{}
	}
	return sizedLike(pod, e.allocated), e.pending
}
