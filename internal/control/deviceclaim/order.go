package deviceclaim

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/dynamic-resource-allocation/resourceclaim"
	"k8s.io/dynamic-resource-allocation/structured"

	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/control/scheduler"
)

const (
	// searchLimit bounds how long one pod's search for devices holds up all other pods.
	searchLimit = 3 * time.Second
	// bindingLimit is how long a device may take to meet its binding conditions.
	bindingLimit = 10 * time.Minute
)

// An order is one pod's claims.
type order struct {
	*stock
	pod      *corev1.Pod
	named    []*claim
	extended map[corev1.ResourceName]string // the class of each extended resource that has one
	made     *claim                         // for those, if it is stored
	// obstacle is why no node will do.
	obstacle string

	search    structured.Allocator
	deadline  time.Time
	found     map[string][]resourcev1.AllocationResult // by node, for the claims that have none
	elsewhere map[*claim]bool                          // those that have kept the pod off a node
}

// Order looks up a pod's claims.
func (k *stock) Order(pod *corev1.Pod) scheduler.Order {
	o := &order{stock: k, pod: pod, extended: k.classesFor(pod), found: map[string][]resourcev1.AllocationResult{}, elsewhere: map[*claim]bool{}}
	o.made = k.claims[loop.Key{Namespace: pod.Namespace, Name: nameFor(pod, extendedPurpose)}]
	for _, wanted := range pod.Spec.ResourceClaims {
		name, owned, err := resourceclaim.Name(pod, &wanted)
		if err != nil {
			o.obstacle = fmt.Sprintf("waiting for the resourceclaim of %q to be made from its template", wanted.Name)
		} else if name != nil {
			o.add(*name, owned)
		}
	}
	if !HasClaims(pod) && len(o.extended) == 0 && o.made == nil && pod.Status.ExtendedResourceClaimStatus == nil {
		return nil
	}
	return o
}

func (o *order) add(name string, owned bool) {
	c := o.claims[loop.Key{Namespace: o.pod.Namespace, Name: name}]
	if c == nil {
		o.obstacle = fmt.Sprintf("resourceclaim %q not found", name)
	} else if why := o.unusable(c, owned); why != "" {
		o.obstacle = why
	} else if !slices.Contains(o.named, c) {
		o.named = append(o.named, c)
	}
}

func (o *order) unusable(c *claim, owned bool) string {
	switch {
	case c.DeletionTimestamp != nil:
		o.elsewhere[c] = true
		return fmt.Sprintf("resourceclaim %q is being deleted", c.Name)
	case owned && !metav1.IsControlledBy(c, o.pod):
		return fmt.Sprintf("resourceclaim %q was not made for this pod", c.Name)
	case full(c) && !reservedFor(c, o.pod):
		return fmt.Sprintf("resourceclaim %q is in use by %d others, the most that it can be", c.Name, len(c.Status.ReservedFor))
	}
	return ""
}

// claimsOn returns the claims that the pod would have on a node, or why it can have none there.
func (o *order) claimsOn(node *corev1.Node) (claims []*claim, refusal string) {
	extra, refusal := o.extendedClaim(node)
	if extra == nil {
		return o.named, refusal
	}
	return append(slices.Clip(o.named), extra), refusal
}

// Refusal searches the node for the devices that the pod lacks.
func (o *order) Refusal(node *corev1.Node) string {
	if _, known := o.found[node.Name]; known || o.obstacle != "" {
		return o.obstacle
	}
	claims, refusal := o.claimsOn(node)
	var lacking []*claim
	for _, c := range claims {
		if c.Status.Allocation == nil {
			lacking = append(lacking, c)
		} else if !reaches(c.Status.Allocation, node) {
			o.elsewhere[c], refusal = true, "resourceclaim not available on the node"
		}
	}
	if refusal != "" || len(lacking) == 0 {
		return refusal
	}
	switch results, err := o.allocate(node, lacking); {
	case errors.Is(err, context.DeadlineExceeded):
		return "timed out trying to allocate devices"
	case errors.Is(err, structured.ErrFailedAllocationOnNode):
		return err.Error()
	case err != nil:
		o.obstacle = err.Error()
		return o.obstacle
	case len(results) != len(lacking):
		return "cannot allocate all claims"
	default:
		o.found[node.Name] = results
		return ""
	}
}

func reaches(allocation *resourcev1.AllocationResult, node *corev1.Node) bool {
	if allocation.NodeSelector == nil {
		return true
	}
	if terms := allocation.NodeSelector.NodeSelectorTerms; len(terms) == 1 && len(terms[0].MatchExpressions) == 0 && len(terms[0].MatchFields) == 1 {
		if name := terms[0].MatchFields[0]; name.Operator == corev1.NodeSelectorOpIn { // the usual one, which is not worth parsing for each node
			return slices.Contains(name.Values, node.Name)
		}
	}
	matches, _ := corev1helpers.MatchNodeSelectorTerms(node, allocation.NodeSelector) // a term that does not parse matches nothing
	return matches
}

func (o *order) allocate(node *corev1.Node, claims []*claim) (_ []resourcev1.AllocationResult, err error) {
	if o.search == nil {
		if o.search, err = o.allocator(); err != nil {
			return nil, err
		}
		o.deadline = time.Now().Add(searchLimit)
	}
	ctx, cancel := context.WithDeadline(o.ctx, o.deadline)
	defer cancel()
	return o.search.Allocate(ctx, node, claims)
}

// Take moves each claim on by one write: made, protected, then allocated and reserved.
func (o *order) Take(node *corev1.Node) (steps []loop.Action, ready bool) {
	claims, _ := o.claimsOn(node)
	results, ready := o.found[node.Name], true
	for _, c := range claims {
		next := c
		if !reservedFor(c, o.pod) {
			next = reserved(c, o.pod)
		}
		if c.Status.Allocation == nil {
			next.Status.Allocation, results = &results[0], results[1:]
			next.Status.Allocation.AllocationTimestamp = &metav1.Time{Time: o.now}
			o.take(next.Status.Allocation)
		}
		key := keyOf(c)
		switch {
		case o.written[key]:
			ready = false
		case next != c:
			steps, o.written[key] = append(steps, advance(c, next)), true
		default:
			waits, bound := o.awaitBinding(c)
			steps, ready = append(steps, waits...), ready && bound
		}
		o.claims[key] = next
	}
	return apart(append(steps, o.nameExtendedClaim(node)...)), ready
}

// apart keeps one pod's refused write, as by a quota, from holding up the other pods of the plan.
func apart(steps []loop.Action) []loop.Action {
	for i := range steps {
		steps[i].Apart = true
	}
	return steps
}

func advance(c, next *claim) loop.Action {
	switch {
	case c.ResourceVersion == "":
		return loop.Create(c)
	case c.Status.Allocation == nil && !protected(c):
		c = c.DeepCopy()
		c.Finalizers = append(c.Finalizers, resourcev1.Finalizer)
		return loop.SetMetadata(c)
	}
	return loop.UpdateStatus(next)
}

// awaitBinding waits for the devices that must first be attached to the node, and gives up those that fail to be.
func (o *order) awaitBinding(c *claim) (steps []loop.Action, bound bool) {
	allocation, failed := c.Status.Allocation, false
	bound = true
	for _, result := range allocation.Devices.Results {
		holds := func(condition string) bool {
			return slices.ContainsFunc(c.Status.Devices, func(d resourcev1.AllocatedDeviceStatus) bool {
				return d.Driver == result.Driver && d.Pool == result.Pool && d.Device == result.Device && meta.IsStatusConditionTrue(d.Conditions, condition)
			})
		}
		failed = failed || slices.ContainsFunc(result.BindingFailureConditions, holds)
		bound = bound && !slices.ContainsFunc(result.BindingConditions, func(condition string) bool { return !holds(condition) })
	}
	if bound && !failed {
		return nil, true
	}
	if since := allocation.AllocationTimestamp; !failed && since == nil {
		return nil, false
	} else if !failed && o.now.Before(since.Add(bindingLimit)) {
		return []loop.Action{loop.WakeAt(since.Add(bindingLimit))}, false
	}
	if slices.ContainsFunc(c.Status.ReservedFor, o.runsElsewhere) {
		return nil, false
	}
	o.written[keyOf(c)] = true
	return []loop.Action{deallocate(c).Reporting(loop.Event{
		About: o.pod, Type: corev1.EventTypeWarning, Reason: "BindingConditionsFailed",
		Message: fmt.Sprintf("A device of resourceclaim %q failed to attach, or took over %s; allocating again", c.Name, bindingLimit),
	})}, false
}

// runsElsewhere tells whether a claim's user may have begun to use it.
func (o *order) runsElsewhere(user resourcev1.ResourceClaimConsumerReference) bool {
	if user.UID == o.pod.UID {
		return false
	}
	pod, err := o.pods.Pods(o.pod.Namespace).Get(user.Name)
	return !isPod(user) || err != nil || pod.UID != user.UID || pod.Spec.NodeName != "" || pod.Spec.SchedulerName != o.pod.Spec.SchedulerName
}

// Unplaced frees the claims that tie the pod to nodes that will not have it, unless another has them too.
func (o *order) Unplaced() (steps []loop.Action) {
	for c := range o.elsewhere {
		shared := slices.ContainsFunc(c.Status.ReservedFor, func(user resourcev1.ResourceClaimConsumerReference) bool { return user.UID != o.pod.UID })
		switch key := keyOf(c); {
		case shared || o.written[key]:
		case c.Status.Allocation != nil:
			steps, o.written[key] = append(steps, deallocate(c)), true
		case c == o.made && c.DeletionTimestamp == nil:
			steps, o.written[key] = append(steps, loop.Delete(c)), true
		}
	}
	return apart(steps)
}
