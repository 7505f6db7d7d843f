// Package owner finds the objects that belong to a controller, adopting the
// orphans that its selector matches and releasing what it no longer matches.
package owner

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"cluster.local/proa/internal/control/loop"
)

// Claim sorts candidates into those that parent owns, and the actions that
// adopt or release others. A plan that gets actions should return just those.
func Claim[T loop.Object](parent loop.Object, kind schema.GroupVersionKind, selector *metav1.LabelSelector, candidates []T) (owned []T, actions []loop.Action) {
	matcher, err := metav1.LabelSelectorAsSelector(selector)
	if err != nil {
		return nil, nil // validation keeps such selectors out
	}
	owned = make([]T, 0, len(candidates))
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
