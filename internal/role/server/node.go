package server

import (
	"net/http"

	"k8s.io/client-go/kubernetes"

	"cluster.local/proa/internal/join"
	"cluster.local/proa/internal/network/peers"
	"cluster.local/proa/internal/node/metrics"
	"cluster.local/proa/internal/pki"
	"cluster.local/proa/internal/role/node"
)

func (w *wiring) wireNode() error {
	user := join.User(w.Node.Name)
	client, err := kubernetes.NewForConfig(w.api.ClientConfig(user, join.Groups()...))
	if err != nil {
		return err
	}
	certificate := w.ca.Source(pki.Subject{Name: user, Groups: join.Groups(), IPs: w.Node.IPs})
	wired, err := node.Wire(w.Node, node.Cluster{
		Client: client, Informers: w.api.Informers(), Peers: peers.Shared(w.api.Informers()), Certificate: certificate, CAs: w.ca.Pool(),
		Lone: w.store == join.Lone,
	}, &w.Set)
	w.endpoints = func(name string) http.RoundTripper {
		if name != w.Node.Name {
			return w.hub.Endpoints(name)
		}
		return metrics.Direct(wired.Endpoints)
	}
	w.metrics = metrics.Handler(w.endpoints, w.api.Informers())
	if err != nil || w.store == join.Lone {
		return err
	}
	return w.wireUplink(wired)
}
