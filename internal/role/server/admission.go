package server

import (
	"context"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"

	"cluster.local/proa/internal/control/census"
	"cluster.local/proa/internal/control/certificates"
	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/control/protection"
	"cluster.local/proa/internal/control/quota"
)

// wireAdmissionSupport adds the controllers that finish what admission begins.
func (w *wiring) wireAdmissionSupport(client *loop.Client, objects *census.Census) error {
	shared := w.api.Informers()
	reader, err := kubernetes.NewForConfig(w.api.ClientConfig(controllerUser))
	if err != nil {
		return err
	}
	w.addOnFirstUse(client, func() (loop.Controller, error) { return certificates.New(shared, reader, w.ca), nil },
		certificatesv1.Resource("certificatesigningrequests"))
	w.addOnFirstUse(client, func() (loop.Controller, error) { return protection.Claims(shared, reader), nil },
		corev1.Resource("persistentvolumeclaims"))
	w.addOnFirstUse(client, func() (loop.Controller, error) { return protection.Volumes(shared), nil },
		corev1.Resource("persistentvolumes"))
	w.addWhenNeeded("quota controller", nil, func(context.Context) (*loop.Loop, error) {
		return quota.New(shared, objects, client, w.LogFor("control"))
	}, corev1.Resource("resourcequotas"))
	return nil
}
