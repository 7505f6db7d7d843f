package agent

import (
	"context"
	"maps"
	"path/filepath"
	"time"

	corev1 "k8s.io/api/core/v1"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"cluster.local/proa/internal/node/csi"
	"cluster.local/proa/internal/node/volume"
	"cluster.local/proa/internal/panics"
	"cluster.local/proa/internal/storage"
)

// openVolumes sets a.volumes, with what an earlier agent had drivers mount.
func (a *Agent) openVolumes() error {
	drivers, err := csi.Open(csi.Config{
		NodeName: a.cfg.NodeName, RootDir: a.cfg.RootDir, Client: a.client, Node: a.storedNode,
		Report:   func(ctx context.Context) (*corev1.Node, error) { return a.updateNode(ctx, nil) },
		Released: func() { signal(a.nodeChanged) },
		Arrived:  func() { a.eachWorker((*worker).retryNow) },
	})
	if err != nil {
		return err
	}
	a.plugins.Handlers[registration.CSIPlugin] = drivers.Register
	a.volumes = volume.NewManager(filepath.Join(a.cfg.RootDir, "pods"), filepath.Join(a.cfg.RunDir, "pods"), a.client, a.node)
	a.volumes.External = volume.External{Disk: a.cfg.Disk, CSI: drivers, Event: func(pod *corev1.Pod, kind, reason, message string) {
		a.events.Event(pod, kind, reason, message)
	}}
	return nil
}

func (w *worker) staleVolumes() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.volumesStale = true
}

// refreshVolumes follows changed sources and renews tokens, in a task. It returns when it is next due.
func (w *worker) refreshVolumes(ctx context.Context, pod *corev1.Pod, now time.Time) time.Time {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.refreshing || !maps.Equal(pod.Labels, w.pod.Labels) || !maps.Equal(pod.Annotations, w.pod.Annotations) {
		return time.Time{} // another pass is sure to come
	} else if !w.volumesStale && (w.volumesDue.IsZero() || now.Before(w.volumesDue)) {
		return w.volumesDue
	}
	w.refreshing, w.volumesStale = true, false
	w.tasks.Go(func() {
		if err := w.prepareVolumes(ctx, pod); err != nil && ctx.Err() == nil {
			w.events.Event(pod, corev1.EventTypeWarning, "FailedMount", err.Error())
		}
		w.mu.Lock()
		defer w.mu.Unlock()
		w.refreshing = false
		w.poke()
	})
	return time.Time{}
}

func (w *worker) prepareVolumes(ctx context.Context, pod *corev1.Pod) (err error) {
	defer panics.Into(&err)
	patience := 3 * apiPatience
	if storage.HasExternal(pod) {
		patience = csi.Patience
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	due, err := w.volumes.Prepare(ctx, pod)
	if err != nil {
		due = time.Now().Add(firstBackOff)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.volumesDue = due
	return err
}
