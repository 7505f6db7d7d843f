package server

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/client-go/dynamic"

	"cluster.local/proa/internal/control/loadbalancer"
	"cluster.local/proa/internal/control/loop"
)

// wireLoadBalancer starts the controller with the first Service that needs it, or
// with an address that may be left over from one.
func (w *wiring) wireLoadBalancer(client *loop.Client) error {
	pool, err := loadbalancer.ParseRanges(w.LoadBalancerPool)
	if err != nil {
		return fmt.Errorf("--load-balancer-pool: %w", err)
	}
	w.wirePublishing()
	shared := w.api.Informers()
	custom, err := dynamic.NewForConfig(w.api.ClientConfig(controllerUser))
	if err != nil {
		return err
	}
	wanted, err := firstSight(shared.Core().V1().Services().Informer(), func(s *corev1.Service) bool { return s.Spec.Type == corev1.ServiceTypeLoadBalancer })
	w.addWhenNeeded("load balancer", wanted, func(ctx context.Context) (*loop.Loop, error) {
		controller, own := loadbalancer.New(shared, custom, pool, w.Node.ExternalCloud())
		own.Start(ctx.Done())
		return loop.New(controller, client, w.LogFor("control")), nil
	}, networkingv1.Resource("ipaddresses"))
	return err
}
