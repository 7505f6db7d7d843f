package server

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"cluster.local/proa/internal/control/attach"
	"cluster.local/proa/internal/control/binder"
	"cluster.local/proa/internal/control/ephemeral"
	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/control/protection"
	"cluster.local/proa/internal/control/provisioner"
	"cluster.local/proa/internal/node/nodedisk"
)

// wireStorage adds the controllers of persistent volumes. None runs in a cluster that has had none.
func (w *wiring) wireStorage(client *loop.Client) error {
	shared, log := w.api.Informers(), w.LogFor("control")
	reader, readerErr := kubernetes.NewForConfig(w.api.ClientConfig(controllerUser))
	inline, inlineErr := firstSight(shared.Core().V1().Pods().Informer(), attach.Concerns)
	templated, templatedErr := firstSight(shared.Core().V1().Pods().Informer(), ephemeral.Concerns)
	claims, volumes := corev1.Resource("persistentvolumeclaims"), corev1.Resource("persistentvolumes")
	w.addOnFirstUse(client, func() (loop.Controller, error) { return binder.Claims(shared), nil }, claims)
	w.addOnFirstUse(client, func() (loop.Controller, error) { return provisioner.Claims(shared), nil }, claims)
	w.addOnFirstUse(client, func() (loop.Controller, error) { return provisioner.Volumes(shared, w.removeFolder), nil }, volumes, claims)
	w.addOnFirstUse(client, func() (loop.Controller, error) {
		return binder.Volumes(shared, func(ctx context.Context, namespace, name string) (*corev1.PersistentVolumeClaim, error) {
			return reader.CoreV1().PersistentVolumeClaims(namespace).Get(ctx, name, metav1.GetOptions{})
		})
	}, volumes, claims)
	w.addOnFirstUse(client, func() (loop.Controller, error) { return protection.AttributesClasses(shared), nil }, storagev1.Resource("volumeattributesclasses"))
	w.addWhenNeeded("attach controller", inline, func(context.Context) (*loop.Loop, error) {
		controller, err := attach.New(shared)
		return loop.New(controller, client, log), err
	}, volumes, storagev1.Resource("volumeattachments"))
	w.addWhenNeeded("ephemeral volume controller", templated, func(context.Context) (*loop.Loop, error) {
		return loop.New(ephemeral.New(shared), client, log), nil
	})
	return errors.Join(readerErr, inlineErr, templatedErr)
}

// removeFolder has a node delete a volume of the built-in driver.
func (w *wiring) removeFolder(ctx context.Context, node, handle string) error {
	transport := w.endpoints(node)
	if transport == nil {
		return errors.New("it has no link to this server")
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute) // The node goes on after that, and the next call finds less.
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodDelete, "http://node"+nodedisk.Route+url.PathEscape(handle), nil)
	if err != nil {
		return err
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		reason, _ := io.ReadAll(io.LimitReader(response.Body, 1024))
		return errors.New(strings.TrimSpace(string(reason)))
	}
	return nil
}
