package server

import (
	"context"
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"cluster.local/proa/internal/atomicfile"
	"cluster.local/proa/internal/network/changes"
	"cluster.local/proa/internal/network/relay"
	"cluster.local/proa/internal/rootless"
)

// wirePublishing tells the relay of a cluster without root which load balancers to publish.
func (w *wiring) wirePublishing() {
	if !rootless.Active() || w.Node.Relay == "" {
		return
	}
	services, changed := w.api.Informers().Core().V1().Services(), changes.NewSet[struct{}]()
	changes.Watch(services.Informer(), func(s *corev1.Service) {
		if s.Spec.Type == corev1.ServiceTypeLoadBalancer {
			changed.Add(struct{}{})
		}
	})
	w.Add("publishing", func(ctx context.Context) error {
		for {
			select {
			case <-ctx.Done():
				return nil
			case <-changed.Wake():
				changed.Take()
			}
			all, _ := services.Lister().List(labels.Everything()) // A cache cannot fail.
			if err := atomicfile.Replace(filepath.Join(filepath.Dir(w.Node.Relay), relay.WantedFile), []byte(balancers(all)), 0o600); err != nil {
				w.Log.Warn("load balancers not published", "err", err)
			}
		}
	})
}

func balancers(services []*corev1.Service) string {
	var lines []string
	for _, s := range services {
		for _, port := range s.Spec.Ports {
			if ingress := s.Status.LoadBalancer.Ingress; len(ingress) > 0 && port.Protocol == corev1.ProtocolTCP {
				lines = append(lines, fmt.Sprintf("%s/%s %s\n", s.Namespace, s.Name, net.JoinHostPort(ingress[0].IP, fmt.Sprint(port.Port))))
			}
		}
	}
	slices.Sort(lines)
	return strings.Join(lines, "")
}
