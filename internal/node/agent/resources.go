package agent

import (
	"context"
	"path/filepath"

	corev1 "k8s.io/api/core/v1"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"cluster.local/proa/internal/node/dra"
)

// openResources takes up the resource claims that an earlier agent had prepared.
func (a *Agent) openResources() (err error) {
	a.resources, err = dra.Open(dra.Config{
		NodeName: a.cfg.NodeName, File: filepath.Join(a.cfg.RootDir, "resource-claims.json"), Client: a.client, Log: a.log,
		Changed: func() { a.eachWorker((*worker).retryNow) },
	})
	a.plugins.Handlers[registration.DRAPlugin] = a.resources.Register
	return err
}

// releaseResources says in an event why a pod cannot go yet.
func (w *worker) releaseResources(ctx context.Context, pod *corev1.Pod) error {
	err := w.resources.Release(ctx, pod.UID)
	if err != nil && pod.Name != "" && ctx.Err() == nil {
		w.events.Event(pod, corev1.EventTypeWarning, "FailedUnprepareDynamicResources", err.Error())
	}
	return err
}
