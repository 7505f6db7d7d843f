package server

import (
	"k8s.io/client-go/informers"

	"cluster.local/proa/internal/control/deployment"
	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/control/replicaset"
)

// wireWorkloads adds the controllers that make pods.
func (w *wiring) wireWorkloads(client *loop.Client) error {
	for _, build := range []func(informers.SharedInformerFactory) (loop.Controller, error){deployment.New, replicaset.New} {
		controller, err := build(w.api.Informers())
		if err != nil {
			return err
		}
		w.add(controller.Name, loop.New(controller, client, w.logFor("control")).Run)
	}
	return nil
}
