package server

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/role/parts"
)

// addOnFirstUse adds a controller that is built, and whose informers start, only
// once one of the resources has held an object.
func (w *wiring) addOnFirstUse(client *loop.Client, build func() (loop.Controller, error), resources ...schema.GroupResource) {
	w.Add("controller of "+resources[0].String(), func(ctx context.Context) error {
		if !w.awaitUse(ctx, resources...) {
			return nil
		}
		controller, err := build()
		if err != nil {
			return err
		}
		w.api.Informers().Start(ctx.Done())
		return loop.New(controller, client, w.LogFor("control")).Run(ctx)
	})
}

// awaitUse waits until one of the resources has held an object, and returns
// false if ctx ends first.
func (w *wiring) awaitUse(ctx context.Context, resources ...schema.GroupResource) bool {
	for {
		used, grown := w.api.UsedResources()
		if slices.ContainsFunc(resources, func(r schema.GroupResource) bool { return slices.Contains(used, r) }) {
			return true
		}
		if !parts.AllClosed(ctx, grown) {
			return false
		}
	}
}
