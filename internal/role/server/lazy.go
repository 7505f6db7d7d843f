package server

import (
	"context"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/cache"

	"cluster.local/proa/internal/control/loop"
)

// addWhenNeeded adds a loop that is built, and whose informers start, only once
// needed is closed or one of the resources has held an object.
func (w *wiring) addWhenNeeded(name string, needed <-chan struct{}, build func(context.Context) (*loop.Loop, error), resources ...schema.GroupResource) {
	w.Add(name, func(ctx context.Context) error {
		if !w.awaitNeed(ctx, needed, resources) {
			return nil
		}
		l, err := build(ctx)
		if err != nil {
			return err
		}
		w.api.Informers().Start(ctx.Done())
		return l.Run(ctx)
	})
}

// addOnFirstUse is addWhenNeeded for a plain controller of some resources.
func (w *wiring) addOnFirstUse(client *loop.Client, build func() (loop.Controller, error), resources ...schema.GroupResource) {
	w.addWhenNeeded("controller of "+resources[0].String(), nil, func(context.Context) (*loop.Loop, error) {
		controller, err := build()
		return loop.New(controller, client, w.LogFor("control")), err
	}, resources...)
}

// awaitNeed returns false if ctx ends first.
func (w *wiring) awaitNeed(ctx context.Context, needed <-chan struct{}, resources []schema.GroupResource) bool {
	for {
		used, grown := w.api.UsedResources()
		if slices.ContainsFunc(resources, func(r schema.GroupResource) bool { return slices.Contains(used, r) }) {
			return true
		}
		select {
		case <-needed:
			return true
		case <-grown:
		case <-ctx.Done():
			return false
		}
	}
}

// firstSight returns a channel that closes once an informer has shown an object that matches.
func firstSight[T loop.Object](informer cache.SharedIndexInformer, matches func(T) bool) (<-chan struct{}, error) {
	seen := make(chan struct{})
	see := sync.OnceFunc(func() { close(seen) })
	_, err := informer.AddEventHandler(loop.Handler(func(_, after loop.Object) {
		if object, ok := after.(T); ok && matches(object) {
			see()
		}
	}))
	return seen, err
}
