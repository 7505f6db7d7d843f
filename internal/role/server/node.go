package server

import (
	"errors"

	"k8s.io/client-go/kubernetes"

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
	w.metrics = wired.Metrics
	return err
}
