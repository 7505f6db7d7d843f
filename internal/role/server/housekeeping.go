package server

import (
	"errors"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/informers"

	"cluster.local/proa/internal/control/autoscaler"
	"cluster.local/proa/internal/control/census"
	"cluster.local/proa/internal/control/disruption"
	"cluster.local/proa/internal/control/endpointslice"
	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/control/nodelife"
	"cluster.local/proa/internal/control/podgc"
	"cluster.local/proa/internal/control/scale"
	"cluster.local/proa/internal/control/simulated"
	"cluster.local/proa/internal/version"
)

// wireHousekeeping adds the controllers that look after pods that others made.
func (w *wiring) wireHousekeeping(client *loop.Client, objects *census.Census) error {
	shared, log, identity := w.api.Informers(), w.LogFor("control"), w.api.ClientConfig(controllerUser)
	anyKind, anyKindErr := dynamic.NewForConfig(identity)
	anyPath, anyPathErr := discovery.NewDiscoveryClientForConfig(identity)
	// Simulated nodes speak for many nodes at once, which no node's identity may.
	simulator, simulatorErr := loop.NewClient(w.api.ClientConfig("system:proa:simulated-nodes", "system:masters"))
	nodes, nodesErr := simulated.New(shared, w.SimulatedNodes, version.Kubernetes)
	if err := errors.Join(anyKindErr, anyPathErr, simulatorErr, nodesErr, w.wireLoadBalancer(client)); err != nil {
		return err
	}
	for _, build := range []func(informers.SharedInformerFactory) (loop.Controller, error){
		endpointslice.New, endpointslice.NewLegacy, endpointslice.NewMirror, podgc.New,
		func(shared informers.SharedInformerFactory) (loop.Controller, error) {
			return nodelife.New(shared), nil
		},
	} {
		c, err := build(shared)
		if err != nil {
			return err
		}
		w.Add(c.Name, loop.New(c, client, log).Run)
	}
	simulation := loop.New(nodes, simulator, log)
	for _, key := range simulated.Keys(w.SimulatedNodes) {
		simulation.Wake(key)
	}
	w.Add(nodes.Name, simulation.Run)
	w.Add("simulated nodes' events", simulator.Run)

	scales := scale.Reader{Objects: objects, Client: anyKind}
	w.addOnFirstUse(client, func() (loop.Controller, error) { return disruption.New(shared, scales) },
		policyv1.Resource("poddisruptionbudgets"))
	w.addOnFirstUse(client, func() (loop.Controller, error) { return autoscaler.New(shared, scales, anyPath.RESTClient()), nil },
		autoscalingv2.Resource("horizontalpodautoscalers"))
	if w.SimulatedNodes == 0 {
		return nil
	}
	return w.await(shared.Core().V1().Nodes().Informer(), w.SimulatedNodes, func(obj loop.Object) bool { return simulated.Is(obj.(*corev1.Node)) })
}
