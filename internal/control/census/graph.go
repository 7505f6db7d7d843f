// Package census knows the metadata of every stored object, of whatever kind,
// for the controllers that clean up: garbage collection and namespace deletion.
//
// It watches only the resources that have held an object, so a kind that nobody
// uses costs nothing.
package census

import (
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"cluster.local/proa/internal/control/loop"
)

// An Item is one stored object, reduced to what cleaning up needs.
type Item struct {
	*metav1.PartialObjectMetadata
	Resource schema.GroupVersionResource
}

// NewItem reduces an object to an Item.
func NewItem(resource schema.GroupVersionResource, obj metav1.Object) Item {
	return Item{Resource: resource, PartialObjectMetadata: &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{
		Namespace: obj.GetNamespace(), Name: obj.GetName(), UID: obj.GetUID(), ResourceVersion: obj.GetResourceVersion(),
		DeletionTimestamp: obj.GetDeletionTimestamp(), Finalizers: obj.GetFinalizers(), OwnerReferences: obj.GetOwnerReferences(),
	}}}
}

// A Change is an object before and after one event. A side on which it did not
// exist is nil.
type Change struct{ Before, After *Item }

// Item returns the newest form of the changed object.
func (c Change) Item() Item {
	if c.After != nil {
		return *c.After
	}
	return *c.Before
}

// A Graph holds the items and who owns whom.
type Graph struct {
	mu         sync.RWMutex
	observers  []func(Change)
	counts     map[place]int
	items      map[types.UID]Item
	dependents map[types.UID]sets.Set[types.UID]
}

type place struct {
	resource  schema.GroupResource
	namespace string
}

func (i Item) place() place { return place{i.Resource.GroupResource(), i.Namespace} }

// Observe has f called after each change from now on.
func (g *Graph) Observe(f func(Change)) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.observers = append(g.observers, f)
}

// Count returns how many objects of a resource a namespace holds.
func (g *Graph) Count(resource schema.GroupResource, namespace string) int {
	g.mu.RLock()
	defer g.mu.RUnlock()
	return g.counts[place{resource, namespace}]
}

// Get returns the item with the given UID.
func (g *Graph) Get(uid types.UID) (Item, bool) {
	g.mu.RLock()
	defer g.mu.RUnlock()
	item, ok := g.items[uid]
	return item, ok
}

// Dependents returns the items that name uid as an owner.
func (g *Graph) Dependents(uid types.UID) (items []Item) {
	g.mu.RLock()
	defer g.mu.RUnlock()
	for _, dependent := range sets.List(g.dependents[uid]) {
		items = append(items, g.items[dependent])
	}
	return items
}

func (g *Graph) record(resource schema.GroupVersionResource, before, after loop.Object) {
	if before != nil && (after == nil || after.GetUID() != before.GetUID()) {
		g.replace(before.GetUID(), nil)
	}
	if after != nil {
		item := NewItem(resource, after)
		g.replace(item.UID, &item)
	}
}

func (g *Graph) replace(uid types.UID, item *Item) {
	change := Change{After: item}
	g.mu.Lock()
	if old, ok := g.items[uid]; ok {
		change.Before = &old
		delete(g.items, uid)
		if g.counts[old.place()]--; g.counts[old.place()] == 0 {
			delete(g.counts, old.place())
		}
		for _, ref := range old.OwnerReferences {
			if g.dependents[ref.UID].Delete(uid).Len() == 0 {
				delete(g.dependents, ref.UID)
			}
		}
	}
	if item != nil {
		g.items[uid] = *item
		g.counts[item.place()]++
		for _, ref := range item.OwnerReferences {
			if g.dependents[ref.UID] == nil {
				g.dependents[ref.UID] = sets.New[types.UID]()
			}
			g.dependents[ref.UID].Insert(uid)
		}
	}
	observers := g.observers
	g.mu.Unlock()
	if change != (Change{}) {
		for _, observe := range observers {
			observe(change)
		}
	}
}

// forget drops the items of a resource that is no longer served.
func (g *Graph) forget(resource schema.GroupResource) {
	for _, item := range g.find(resource) {
		g.replace(item.UID, nil)
	}
}

func (g *Graph) find(resource schema.GroupResource) (items []Item) {
	g.mu.RLock()
	defer g.mu.RUnlock()
	for _, item := range g.items {
		if item.Resource.GroupResource() == resource {
			items = append(items, item)
		}
	}
	return items
}

// defined returns the resources behind which a CustomResourceDefinition stands.
func (g *Graph) defined() sets.Set[schema.GroupResource] {
	resources := sets.New[schema.GroupResource]()
	for _, crd := range g.find(definitions) {
		resources.Insert(schema.ParseGroupResource(crd.Name))
	}
	return resources
}
