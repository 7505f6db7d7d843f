package deviceclaim

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/dynamic-resource-allocation/resourceclaim"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/control/loop"
)

// A pod may ask for a class's devices as an extended resource. On a node that
// does not count that resource itself, the scheduler makes a claim for it.

const extendedPurpose = "extended.resources" // no claim of a pod's own has a dot in its name

// extendedNames may have repeats.
func extendedNames(pod *corev1.Pod) (names []corev1.ResourceName) {
	for _, containers := range [...][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range containers {
			for name, amount := range containers[i].Resources.Requests {
				if strings.Contains(string(name), "/") && !amount.IsZero() {
					names = append(names, name)
				}
			}
		}
	}
	return names
}

// classesFor gives a name that several classes bear to the newest.
func (k *stock) classesFor(pod *corev1.Pod) map[corev1.ResourceName]string {
	found := map[corev1.ResourceName]string{}
	for _, name := range extendedNames(pod) {
		classes, _ := k.classes.List() // a cache does not fail
		classes = slices.DeleteFunc(classes, func(class *resourcev1.DeviceClass) bool {
			return string(name) != ptr.Deref(class.Spec.ExtendedResourceName, "") && string(name) != resourcev1.ResourceDeviceClassPrefix+class.Name
		})
		if len(classes) > 0 {
			found[name] = slices.MinFunc(classes, func(a, b *resourcev1.DeviceClass) int {
				return cmp.Or(b.CreationTimestamp.Compare(a.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
			}).Name
		}
	}
	return found
}

// Covers tells whether a class stands for the resource.
func (o *order) Covers(name corev1.ResourceName) bool { return o.extended[name] != "" }

// extendedClaim returns the claim that the pod needs on a node, if any. It may not be stored yet.
func (o *order) extendedClaim(node *corev1.Node) (c *claim, refusal string) {
	requests, _ := o.extendedRequests(node)
	switch c = o.made; {
	case c == nil && len(requests) == 0:
		return nil, ""
	case c == nil:
		c = &claim{ObjectMeta: ownedMeta(o.pod, extendedPurpose)}
		c.Annotations, c.Spec.Devices.Requests = map[string]string{resourcev1.ExtendedResourceClaimAnnotation: "true"}, requests
		return c, ""
	case !slices.EqualFunc(requests, c.Spec.Devices.Requests, sameRequest):
		o.elsewhere[c] = true
		return nil, "resourceclaim not available on the node"
	}
	return c, o.unusable(c, true)
}

func sameRequest(want, have resourcev1.DeviceRequest) bool {
	return have.Exactly != nil && want.Name == have.Name && want.Exactly.DeviceClassName == have.Exactly.DeviceClassName && want.Exactly.Count == have.Exactly.Count
}

// nameExtendedClaim tells the node, in the pod's status, which container gets which devices.
func (o *order) nameExtendedClaim(node *corev1.Node) []loop.Action {
	var status *corev1.PodExtendedResourceClaimStatus
	if _, mappings := o.extendedRequests(node); len(mappings) > 0 {
		status = &corev1.PodExtendedResourceClaimStatus{ResourceClaimName: nameFor(o.pod, extendedPurpose), RequestMappings: mappings}
	}
	if resourceclaim.PodExtendedStatusEqual(status, o.pod.Status.ExtendedResourceClaimStatus) {
		return nil
	}
	updated := o.pod.DeepCopy()
	updated.Status.ExtendedResourceClaimStatus = status
	return []loop.Action{loop.UpdateStatus(updated)}
}

func (o *order) extendedRequests(node *corev1.Node) (requests []resourcev1.DeviceRequest, mappings []corev1.ContainerExtendedResourceRequest) {
	if len(o.extended) == 0 {
		return nil, nil
	}
	for _, name := range slices.Sorted(maps.Keys(o.extended)) {
		if counted := node.Status.Allocatable[name]; !counted.IsZero() {
			continue
		}
		for _, lot := range lots(o.pod, name) {
			request := fmt.Sprint("request-", len(requests))
			requests = append(requests, resourcev1.DeviceRequest{Name: request, Exactly: &resourcev1.ExactDeviceRequest{
				DeviceClassName: o.extended[name], AllocationMode: resourcev1.DeviceAllocationModeExactCount, Count: lot.count,
			}})
			for _, container := range lot.containers {
				mappings = append(mappings, corev1.ContainerExtendedResourceRequest{ContainerName: container, ResourceName: string(name), RequestName: request})
			}
		}
	}
	return requests, mappings
}

// A lot is some devices that go to the same containers, of which one runs at a time.
type lot struct {
	count      int64
	containers []string
}

// lots lays the containers' needs along a line, and cuts it wherever one ends. What
// an init container had is free for those after it, so the pod takes only its peak.
func lots(pod *corev1.Pod, name corev1.ResourceName) (found []lot) {
	type span struct {
		container string
		from, to  int64
	}
	var spans []span
	var held int64
	cuts := []int64{0}
	for i, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		amount := c.Resources.Requests[name]
		end := held + amount.Value()
		spans, cuts = append(spans, span{c.Name, held, end}), append(cuts, end)
		if i >= len(pod.Spec.InitContainers) || ptr.Deref(c.RestartPolicy, "") == corev1.ContainerRestartPolicyAlways {
			held = end
		}
	}
	slices.Sort(cuts)
	cuts = slices.Compact(cuts)
	for i, to := range cuts[1:] {
		l := lot{count: to - cuts[i]}
		for _, s := range spans {
			if s.from < to && to <= s.to {
				l.containers = append(l.containers, s.container)
			}
		}
		found = append(found, l)
	}
	return found
}
