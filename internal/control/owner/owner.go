// Package owner finds the objects that belong to a controller, adopting the
// orphans that its selector matches and releasing what it no longer matches.
package owner

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/cache"

	"cluster.local/proa/internal/control/loop"
)

const indexName = "controller"

func orphansOf(namespace string) string { return "orphans/" + namespace }

// Index prepares an informer for Candidates.
func Index(informer cache.SharedIndexInformer) error {
	if _, done := informer.GetIndexer().GetIndexers()[indexName]; done {
		return nil
	}
	return informer.AddIndexers(cache.Indexers{indexName: func(item any) ([]string, error) {
		obj := item.(metav1.Object)
		if ref := metav1.GetControllerOfNoCopy(obj); ref != nil {
			return []string{obj.GetNamespace() + "/" + string(ref.UID)}, nil
		}
		return []string{orphansOf(obj.GetNamespace())}, nil
	}})
}

// Candidates returns what parent controls, and the orphans of its namespace.
func Candidates[T loop.Object](informer cache.SharedIndexInformer, parent loop.Object) []T {
	var found []T
	seen := map[string]bool{} // an object may change hands between the two reads
	for _, key := range []string{parent.GetNamespace() + "/" + string(parent.GetUID()), orphansOf(parent.GetNamespace())} {
		items, _ := informer.GetIndexer().ByIndex(indexName, key) // fails only without Index
		for _, item := range items {
			if obj := item.(T); !seen[obj.GetName()] {
				seen[obj.GetName()] = true
				found = append(found, obj)
			}
		}
	}
	return found
}

// Keys returns a key function for a controller's children. It names a child's
// controller if that is of the given kind, and for an orphan, every one of
// parents in its namespace.
func Keys[T loop.Object](kind string, parents cache.SharedIndexInformer) func(T) []loop.Key {
	return func(child T) (keys []loop.Key) {
		if ref := metav1.GetControllerOfNoCopy(child); ref != nil {
			if ref.Kind == kind {
				keys = append(keys, loop.Key{Namespace: child.GetNamespace(), Name: ref.Name})
			}
			return keys
		}
		items, _ := parents.GetIndexer().ByIndex(cache.NamespaceIndex, child.GetNamespace())
		for _, item := range items {
			keys = append(keys, cache.MetaObjectToName(item.(metav1.Object)))
		}
		return keys
	}
}

// Claim sorts candidates into those that parent owns, and the actions that
// adopt or release others. A plan that gets actions should return just those.
func Claim[T loop.Object](parent loop.Object, kind schema.GroupVersionKind, selector *metav1.LabelSelector, candidates []T) (owned []T, actions []loop.Action) {
	matcher, err := metav1.LabelSelectorAsSelector(selector)
	if err != nil {
		return nil, nil // validation keeps such selectors out
	}
	for _, child := range candidates {
		ours := metav1.IsControlledBy(child, parent)
		matches := matcher.Matches(labels.Set(child.GetLabels()))
		switch {
		case ours && matches:
			owned = append(owned, child)
		case ours == matches || parent.GetDeletionTimestamp() != nil || child.GetDeletionTimestamp() != nil:
		default:
			changed := child.DeepCopyObject().(T)
			refs := slices.DeleteFunc(changed.GetOwnerReferences(), func(ref metav1.OwnerReference) bool { return ref.UID == parent.GetUID() })
			if matches {
				refs = append(refs, *metav1.NewControllerRef(parent, kind))
			}
			changed.SetOwnerReferences(refs)
			actions = append(actions, loop.SetMetadata(changed))
		}
	}
	if len(actions) > 0 {
		// A parent that was deleted a moment ago would take its adoptees with it.
		actions = slices.Insert(actions, 0, loop.Confirm(parent))
	}
	return owned, actions
}
