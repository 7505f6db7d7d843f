// Package garbage deletes objects whose owners are gone, and carries out
// foreground and orphaning deletions.
//
// An owner counts as gone only when the API itself says so, never a cache.
package garbage

import (
	"context"
	"log/slog"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"cluster.local/proa/internal/control/census"
	"cluster.local/proa/internal/control/loop"
)

// New returns the collector's loop. Its keys hold an object's UID as their name.
func New(objects *census.Census, client *loop.Client, log *slog.Logger) *loop.Loop {
	l := loop.New(loop.Controller{
		Name: "garbage-collector",
		Plan: func(ctx context.Context, pass loop.Pass) ([]loop.Action, error) {
			item, ok := objects.Get(types.UID(pass.Key.Name))
			if !ok {
				return nil, nil
			}
			if item.DeletionTimestamp != nil {
				if !objects.Complete() {
					return nil, loop.ErrStale // it may have dependents that are not loaded yet
				}
				return planOwner(item, objects.Dependents(item.UID), waitingFor(&objects.Graph, item)), nil
			}
			owners, err := ownersOf(ctx, objects, item)
			if err != nil {
				return nil, err
			}
			return planDependent(item, owners, len(objects.Dependents(item.UID)) > 0), nil
		},
	}, client, log)
	objects.Observe(func(change census.Change) {
		for _, uid := range affected(&objects.Graph, change) {
			l.Wake(loop.Key{Name: string(uid)})
		}
	})
	return l
}

// affected returns the objects whose fate a change may decide.
func affected(graph *census.Graph, change census.Change) (uids []types.UID) {
	item := change.Item()
	if len(item.OwnerReferences) > 0 || item.DeletionTimestamp != nil {
		uids = append(uids, item.UID)
	}
	if change.After == nil || awaitsDependents(item) {
		for _, dependent := range graph.Dependents(item.UID) {
			uids = append(uids, dependent.UID)
		}
	}
	for _, side := range []*census.Item{change.Before, change.After} {
		if side == nil {
			continue
		}
		for _, ref := range side.OwnerReferences {
			if owner, ok := graph.Get(ref.UID); ok && owner.DeletionTimestamp != nil {
				uids = append(uids, ref.UID)
			}
		}
	}
	return uids
}

// waitingFor returns the owners that wait for an item, and those that wait for them.
func waitingFor(graph *census.Graph, item census.Item) map[types.UID]bool {
	above := map[types.UID]bool{}
	for refs := item.OwnerReferences; len(refs) > 0; refs = refs[1:] {
		if owner, ok := graph.Get(refs[0].UID); ok && awaitsDependents(owner) && !above[owner.UID] {
			above[owner.UID], refs = true, slices.Concat(refs, owner.OwnerReferences)
		}
	}
	return above
}

// ownersOf returns those of item's owners that exist.
func ownersOf(ctx context.Context, objects *census.Census, item census.Item) (map[types.UID]census.Item, error) {
	owners := map[types.UID]census.Item{}
	for _, ref := range item.OwnerReferences {
		owner, exists := objects.Get(ref.UID)
		if !exists || owner.Namespace != metav1.NamespaceNone && owner.Namespace != item.Namespace {
			var err error
			if owner, exists, err = objects.Lookup(ctx, item.Namespace, ref); err != nil {
				return nil, err
			}
		}
		if exists {
			owners[ref.UID] = owner
		}
	}
	return owners, nil
}
