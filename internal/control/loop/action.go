package loop

import (
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// ErrStale reports that an input has not caught up yet. The key is planned
// again shortly, and nothing is logged.
var ErrStale = errors.New("the caches are behind")

// An Object is anything stored in the API.
type Object interface {
	metav1.Object
	runtime.Object
}

// A Verb says what an Action does.
type Verb string

// The verbs, each made by a function below.
const (
	VerbCreate      Verb = "Create"
	VerbUpdate      Verb = "Update"
	VerbSetMetadata Verb = "SetMetadata"
	VerbDelete      Verb = "Delete"
	VerbBind        Verb = "Bind"
	VerbConfirm     Verb = "Confirm"
	VerbWake        Verb = "Wake"
	VerbRest        Verb = "Rest"
	VerbReport      Verb = "Report"
)

// An Action is one step of a plan. Steps are applied in order, and the first
// failure ends the plan; neighbours that do the same to objects of one kind are
// applied side by side.
type Action struct {
	Verb   Verb
	Object Object
	// Resource is where Object is stored. Built-in kinds may leave it empty.
	Resource    schema.GroupVersionResource
	Subresource string
	Node        string                     // for Bind
	Propagation metav1.DeletionPropagation // for Delete; the object's own default if empty
	Now         bool                       // for Delete: with no grace period
	At          time.Time                  // for Wake and Rest
	Event       *Event                     // recorded once the action has succeeded
	// Apart means that nothing after this step depends on it, so its failure does not end the plan.
	Apart bool
}

// An Event tells an object's owner what a controller did.
type Event struct {
	About                 Object
	Type, Reason, Message string
	// Named has the message end in the written object's name, which the server may have generated.
	Named bool
}

// Create stores a new object. If that fails, its controller gets an event.
func Create(obj Object) Action { return Action{Verb: VerbCreate, Object: obj} }

// Update stores a changed copy of an observed object.
func Update(obj Object) Action { return Action{Verb: VerbUpdate, Object: obj} }

// UpdateStatus stores the status of a changed copy of an observed object.
func UpdateStatus(obj Object) Action {
	return Action{Verb: VerbUpdate, Object: obj, Subresource: "status"}
}

// SetMetadata stores obj's owner references and finalizers, and nothing else.
func SetMetadata(obj Object) Action { return Action{Verb: VerbSetMetadata, Object: obj} }

// RemoveFinalizer takes a finalizer off an observed object.
func RemoveFinalizer(obj Object, finalizer string) Action {
	changed := obj.DeepCopyObject().(Object)
	changed.SetFinalizers(slices.DeleteFunc(changed.GetFinalizers(), func(f string) bool { return f == finalizer }))
	return SetMetadata(changed)
}

// Delete deletes an observed object.
func Delete(obj Object) Action { return Action{Verb: VerbDelete, Object: obj} }

// DeleteNow deletes a pod without waiting for its node.
func DeleteNow(pod *corev1.Pod) Action { return Action{Verb: VerbDelete, Object: pod, Now: true} }

// Bind assigns a pod to a node.
func Bind(pod *corev1.Pod, node string) Action {
	return Action{Verb: VerbBind, Object: pod, Node: node}
}

// Confirm ends the plan unless the API itself, not a cache, says that obj still
// exists and is not being deleted.
func Confirm(obj Object) Action { return Action{Verb: VerbConfirm, Object: obj} }

// WakeAt has the key planned again at the given time.
func WakeAt(at time.Time) Action { return Action{Verb: VerbWake, At: at} }

// RestUntil keeps the key from being planned again before the given time.
func RestUntil(at time.Time) Action { return Action{Verb: VerbRest, At: at} }

// Report records an event, and does nothing else.
func Report(event Event) Action { return Action{Verb: VerbReport}.Reporting(event) }

// In returns the action for an object stored under the given resource.
func (a Action) In(resource schema.GroupVersionResource) Action {
	a.Resource = resource
	return a
}

// Reporting returns the action with an event to record when it succeeds.
func (a Action) Reporting(event Event) Action {
	if event.Type == "" {
		event.Type = corev1.EventTypeNormal
	}
	a.Event = &event
	return a
}
