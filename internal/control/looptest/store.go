package looptest

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/podstate"
)

// List returns the stored objects of a kind, in order of name.
func List[T loop.Object](w *World) (objects []T) {
	stored := w.shelfOf(reflect.New(reflect.TypeFor[T]().Elem()).Interface().(T)).stored
	for _, name := range slices.Sorted(maps.Keys(stored)) {
		objects = append(objects, stored[name].(T))
	}
	return objects
}

// Get returns the stored form of an object, or nil.
func Get[T loop.Object](w *World, obj T) T {
	stored, _ := w.shelfOf(obj).stored[obj.GetName()].(T)
	return stored
}

// Edit changes a stored object, as a user would.
func Edit[T loop.Object](w *World, obj T, change func(T)) {
	changed := clone(Get(w, obj))
	change(changed)
	w.put(changed)
}

// Create stores a new object.
func (w *World) Create(obj loop.Object) {
	obj = clone(obj)
	obj.SetName(cmp.Or(obj.GetName(), fmt.Sprintf("%s%04x", obj.GetGenerateName(), w.version*40503%65536)))
	obj.SetUID(types.UID(fmt.Sprint("uid-", w.version)))
	obj.SetCreationTimestamp(metav1.NewTime(w.Now))
	obj.SetGeneration(1)
	w.put(obj)
}

// Delete begins to delete an object. Nothing collects its dependents.
func (w *World) Delete(obj loop.Object) {
	Edit(w, obj, func(obj loop.Object) {
		obj.SetDeletionTimestamp(cmp.Or(obj.GetDeletionTimestamp(), new(metav1.NewTime(w.Now))))
	})
}

// put stores an object, or removes it if it is deleted and nothing holds it.
func (w *World) put(obj loop.Object) {
	s := w.shelfOf(obj)
	before := s.stored[obj.GetName()]
	if before != nil && equality.Semantic.DeepEqual(before, obj) {
		return
	}
	if before != nil && specChanged(before, obj) {
		obj.SetGeneration(before.GetGeneration() + 1)
	}
	w.version++
	obj.SetResourceVersion(strconv.Itoa(w.version))
	pod, isPod := obj.(*corev1.Pod)
	running := isPod && pod.Spec.NodeName != "" && !podstate.Finished(pod)
	gone := obj.GetDeletionTimestamp() != nil && len(obj.GetFinalizers()) == 0 && !running
	if gone {
		delete(s.stored, obj.GetName())
	} else {
		s.stored[obj.GetName()] = obj
	}
	s.pending = append(s.pending, event{clone(obj), gone})
	if w.OnWrite != nil {
		w.OnWrite(before, obj)
	}
}

func specChanged(before, after loop.Object) bool {
	spec := func(obj loop.Object) reflect.Value { return reflect.ValueOf(obj).Elem().FieldByName("Spec") }
	return spec(before).IsValid() && !equality.Semantic.DeepEqual(spec(before).Interface(), spec(after).Interface())
}

// write applies an action on the conditions that the loop sets, and tells
// whether they held.
func (w *World) write(action loop.Action) bool {
	obj := action.Object
	stored := w.shelfOf(obj).stored[obj.GetName()]
	switch {
	case action.Verb == loop.VerbCreate:
		if stored == nil {
			w.Create(obj)
		}
		return stored == nil
	case stored == nil:
		return false
	case action.Verb == loop.VerbConfirm:
		return stored.GetUID() == obj.GetUID() && stored.GetDeletionTimestamp() == nil
	case stored.GetResourceVersion() != obj.GetResourceVersion():
		return false
	case action.Verb == loop.VerbBind:
		Edit(w, obj.(*corev1.Pod), func(pod *corev1.Pod) { pod.Spec.NodeName = action.Node })
	case action.Verb == loop.VerbDelete:
		w.Delete(obj)
	default:
		w.put(clone(obj))
	}
	return true
}

func clone[T loop.Object](obj T) T { return obj.DeepCopyObject().(T) }
