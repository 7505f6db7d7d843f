package garbage

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/control/census"
	"cluster.local/proa/internal/control/loop"
)

// planDependent deletes an object that no owner keeps any longer. While one
// still does, it only drops the references to the others.
func planDependent(item census.Item, owners map[types.UID]census.Item, hasDependents bool) []loop.Action {
	var keeping []metav1.OwnerReference
	awaited := false
	for _, ref := range item.OwnerReferences {
		if owner, exists := owners[ref.UID]; exists && awaitsDependents(owner) {
			awaited = true
		} else if exists {
			keeping = append(keeping, ref)
		}
	}
	if len(keeping) == len(item.OwnerReferences) {
		return nil
	}
	if len(keeping) > 0 {
		changed := item.DeepCopy()
		changed.OwnerReferences = keeping
		return []loop.Action{loop.SetMetadata(changed).In(item.Resource)}
	}
	action := loop.Delete(item.PartialObjectMetadata).In(item.Resource)
	switch {
	case awaited && hasDependents:
		action.Propagation = metav1.DeletePropagationForeground // the wait reaches all the way down
	case !slices.Contains(item.Finalizers, metav1.FinalizerOrphanDependents) && !slices.Contains(item.Finalizers, metav1.FinalizerDeleteDependents):
		action.Propagation = metav1.DeletePropagationBackground // left to their default, Jobs would orphan their pods
	}
	return []loop.Action{action}
}

// planOwner removes the finalizer that holds a deleted owner, once its
// dependents have been orphaned or have gone. above are the objects that wait
// for this one; to wait for one of them in turn would be to wait forever.
func planOwner(owner census.Item, dependents []census.Item, above map[types.UID]bool) (actions []loop.Action) {
	refersToOwner := func(ref metav1.OwnerReference) bool { return ref.UID == owner.UID }
	switch {
	case slices.Contains(owner.Finalizers, metav1.FinalizerOrphanDependents):
		for _, dependent := range dependents {
			changed := dependent.DeepCopy()
			changed.OwnerReferences = slices.DeleteFunc(changed.OwnerReferences, refersToOwner)
			actions = append(actions, loop.SetMetadata(changed).In(dependent.Resource))
		}
		if len(actions) > 0 {
			return actions // the change of each dependent brings the owner back here
		}
		return release(owner, metav1.FinalizerOrphanDependents)
	case awaitsDependents(owner):
		for _, dependent := range dependents {
			ref := dependent.OwnerReferences[slices.IndexFunc(dependent.OwnerReferences, refersToOwner)]
			if ptr.Deref(ref.BlockOwnerDeletion, false) && !above[dependent.UID] {
				return nil
			}
		}
		return release(owner, metav1.FinalizerDeleteDependents)
	}
	return nil
}

func awaitsDependents(item census.Item) bool {
	return item.DeletionTimestamp != nil && slices.Contains(item.Finalizers, metav1.FinalizerDeleteDependents)
}

func release(owner census.Item, finalizer string) []loop.Action {
	return []loop.Action{loop.RemoveFinalizer(owner.PartialObjectMetadata, finalizer).In(owner.Resource)}
}
