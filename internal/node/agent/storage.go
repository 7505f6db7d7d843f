package agent

import (
	"context"
	"path/filepath"

	corev1 "k8s.io/api/core/v1"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"cluster.local/proa/internal/node/csi"
	"cluster.local/proa/internal/node/volume"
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
