package server

import (
	"errors"
	"net/http"

	"k8s.io/client-go/kubernetes"

	"cluster.local/proa/internal/node/metrics"
	"cluster.local/proa/internal/pki"
	"cluster.local/proa/internal/role/node"
)

func (w *wiring) wireNode() error {
	user := "system:node:" + w.Node.Name
	client, clientErr := kubernetes.NewForConfig(w.api.ClientConfig(user, "system:nodes"))
	meshClient, meshErr := kubernetes.NewForConfig(w.api.ClientConfig(meshUser))
	certificate, certificateErr := w.ca.Issue(pki.Subject{Name: user, Groups: []string{"system:nodes"}, IPs: w.Node.IPs})
	if err := errors.Join(clientErr, meshErr, certificateErr); err != nil {
		return err
	}
	wired, err := node.Wire(w.Node, node.Cluster{
		Client: client, MeshClient: meshClient, Informers: w.api.Informers(), Certificate: certificate, CAs: w.ca.Pool(),
	}, &w.Set)
	w.metrics = metrics.Handler(func(name string) http.RoundTripper {
		if name != w.Node.Name {
			return nil
		}
		return metrics.Direct(wired.Endpoints)
	}, w.api.Informers())
	return err
}
