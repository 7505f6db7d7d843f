package owner

import (
	"errors"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"cluster.local/proa/internal/control/loop"
)

const childIndex = "controller"

// A Family ties a kind of parent to a kind of child. Its indexes keep the cost
// of a look-up to the objects that could be related.
type Family[P, C loop.Object] struct {
	Kind              string // of the parents
	Parents, Children cache.SharedIndexInformer
	Selector          func(P) *metav1.LabelSelector // nil for parents that adopt nothing
}

// Index prepares the informers. It must be called before the other methods.
func (f Family[P, C]) Index() error {
	return errors.Join(
		AddIndex(f.Children, childIndex, func(child metav1.Object) []string {
			if ref := metav1.GetControllerOfNoCopy(child); ref != nil {
				return []string{child.GetNamespace() + "/" + string(ref.UID)}
			}
			return hooksOf(child)
		}),
		AddIndex(f.Parents, selectorIndex, func(parent P) []string {
			if f.Selector == nil {
				return nil
			}
			return []string{f.hook(parent)}
		}),
	)
}

func (f Family[P, C]) hook(parent P) string { return hook(parent.GetNamespace(), f.Selector(parent)) }

// Parent returns the parent that a key names, if it exists.
func (f Family[P, C]) Parent(key loop.Key) (P, bool) { return Get[P](f.Parents, key) }

// Controlled returns the children that name parent as their controller.
func (f Family[P, C]) Controlled(parent P) []C {
	return Lookup[C](f.Children, childIndex, parent.GetNamespace()+"/"+string(parent.GetUID()))
}

// Candidates returns what parent controls, and the orphans that it may match.
func (f Family[P, C]) Candidates(parent P) []C { return f.WithOrphans(parent, f.Controlled(parent)) }

// WithOrphans adds to some of parent's children the orphans that it may match.
func (f Family[P, C]) WithOrphans(parent P, children []C) []C {
	orphans := Lookup[C](f.Children, childIndex, f.hook(parent))
	if len(orphans) == 0 {
		return children
	}
	names := map[string]bool{} // a child may have been orphaned between the two reads
	for _, orphan := range orphans {
		names[orphan.GetName()] = true
	}
	return append(slices.DeleteFunc(children, func(child C) bool { return names[child.GetName()] }), orphans...)
}

// Keys names a child's controller if that is a parent, and for an orphan, the
// parents that may match it.
func (f Family[P, C]) Keys(child C) (keys []loop.Key) {
	if ref := metav1.GetControllerOfNoCopy(child); ref != nil {
		if ref.Kind == f.Kind {
			keys = append(keys, loop.Key{Namespace: child.GetNamespace(), Name: ref.Name})
		}
		return keys
	}
	for _, hook := range hooksOf(child) {
		for _, parent := range Lookup[P](f.Parents, selectorIndex, hook) {
			keys = append(keys, cache.MetaObjectToName(parent))
		}
	}
	return keys
}

// Watches returns the watches of a controller of the parents.
func (f Family[P, C]) Watches() []loop.Watch {
	return []loop.Watch{loop.On(f.Parents, loop.Self[P]), loop.On(f.Children, f.Keys)}
}

// Taken returns a function that tells whether any child in a namespace has a name.
func (f Family[P, C]) Taken(namespace string) func(name string) bool {
	return func(name string) bool {
		_, exists := Get[C](f.Children, loop.Key{Namespace: namespace, Name: name})
		return exists
	}
}
