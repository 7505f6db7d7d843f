package server

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"cluster.local/proa/internal/control/deviceclaim"
	"cluster.local/proa/internal/control/loop"
)

// wireDevices adds the controllers of resource claims. The scheduler allocates them.
func (w *wiring) wireDevices(client *loop.Client) error {
	shared, claims := w.api.Informers(), resourcev1.Resource("resourceclaims")
	reader, readerErr := kubernetes.NewForConfig(w.api.ClientConfig(controllerUser))
	needed, err := firstSight(shared.Core().V1().Pods().Informer(), deviceclaim.HasClaims)
	w.addWhenNeeded("claims for pods", needed, func(context.Context) (*loop.Loop, error) {
		return loop.New(deviceclaim.ForPods(shared), client, w.LogFor("control")), nil
	})
	w.addOnFirstUse(client, func() (loop.Controller, error) {
		return deviceclaim.Release(shared, func(ctx context.Context, namespace, name string) (*corev1.Pod, error) {
			return reader.CoreV1().Pods(namespace).Get(ctx, name, metav1.GetOptions{})
		}), nil
	}, claims)
	w.addOnFirstUse(client, func() (loop.Controller, error) { return deviceclaim.Taints(shared), nil }, resourcev1.Resource("devicetaintrules"), claims)
	return errors.Join(readerErr, err)
}
