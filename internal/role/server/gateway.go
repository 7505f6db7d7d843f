package server

import (
	"context"
	"errors"

	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"

	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/mesh/gateway"
	"cluster.local/proa/internal/mesh/waypoint"
	"cluster.local/proa/internal/node/image"
	"cluster.local/proa/internal/role/node"
)

const gatewayUser = "system:proa:gateway"

// wireGateways has every server compile the proxies' configurations, from the first route on.
func (w *wiring) wireGateways() error {
	identity := w.api.ClientConfig(gatewayUser)
	client, clientErr := kubernetes.NewForConfig(identity)
	custom, customErr := dynamic.NewForConfig(identity)
	w.gateways = gateway.New(gateway.Settings{Domain: node.Domain, Image: image.BuiltIn}, client, custom, w.api.Informers(), w.LogFor("gateway"))
	// A Service that asks for a waypoint is told if there is none.
	core := w.api.Informers().Core().V1()
	notice := loop.Handler(func(_, after loop.Object) {
		if after != nil && after.GetLabels()[waypoint.UseLabel] != "" {
			w.gateways.Want()
		}
	})
	_, servicesErr := core.Services().Informer().AddEventHandler(notice)
	_, namespacesErr := core.Namespaces().Informer().AddEventHandler(notice)
	w.Add("gateway compiler", func(ctx context.Context) error {
		if !w.awaitNeed(ctx, w.gateways.Wanted(), gateway.Triggers()) {
			return nil
		}
		return w.gateways.Run(ctx)
	})
	return errors.Join(clientErr, customErr, servicesErr, namespacesErr)
}

// wireGatewayWrites has the leader deploy the proxies and write status.
func (w *wiring) wireGatewayWrites() {
	w.Add("gateway controller", func(ctx context.Context) error {
		if !w.awaitNeed(ctx, w.gateways.Wanted(), gateway.Triggers()) {
			return nil
		}
		client, err := loop.NewClient(w.api.ClientConfig(gatewayUser))
		if err != nil {
			return err
		}
		var g errgroup.Group
		g.Go(func() error { return client.Run(ctx) })
		g.Go(func() error { return w.gateways.Apply(ctx, client) })
		return g.Wait()
	})
}
