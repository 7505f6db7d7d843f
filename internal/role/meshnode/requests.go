package meshnode

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cluster.local/proa/internal/mesh/cni/plugin"
	"cluster.local/proa/internal/mesh/install/layout"
	"cluster.local/proa/internal/mesh/repair"
	"cluster.local/proa/internal/network/podnet"
)

// handle does what the plugin was asked to.
func (a *agent) handle(ctx context.Context, r plugin.Request) error {
	switch r.Command {
	case "ADD":
		return a.add(ctx, r)
	case "CHECK":
		pod, err := a.pod(ctx, r)
		if pod != nil && a.Wants(pod) && !a.Captured(string(pod.UID)) {
			return fmt.Errorf("pod %s/%s belongs in the mesh, and is not captured", r.Namespace, r.Name)
		}
		return err
	case "DEL":
		return a.detach(ctx, func(pod podnet.Pod) bool { return pod.ID == r.ContainerID || pod.NetNS == inContainer(r.NetNS) })
	case "GC":
		return a.detach(ctx, func(pod podnet.Pod) bool {
			return pod.ID != repair.AdoptedID(pod.PodUID) && !slices.Contains(r.Valid, pod.ID)
		})
	}
	return fmt.Errorf("the command %q is unknown", r.Command)
}

func (a *agent) add(ctx context.Context, r plugin.Request) error {
	pod, err := a.pod(ctx, r)
	if pod == nil {
		return err
	}
	sandbox := podnet.Pod{ID: r.ContainerID, PodUID: string(pod.UID), Namespace: r.Namespace, Name: r.Name, NetNS: inContainer(r.NetNS)}
	if err = a.Attach(ctx, sandbox, netip.Addr{}); err != nil {
		err = errors.Join(err, a.Detach(ctx, sandbox.ID))
	}
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%w; install the mesh with --set values.cni.cniNetnsDir=%s", err, filepath.Dir(r.NetNS))
	}
	return err
}

// pod returns the one that a request is about, or nil for a static pod, which is never in the mesh.
func (a *agent) pod(ctx context.Context, r plugin.Request) (*corev1.Pod, error) {
	pod, err := a.pods.Pods(r.Namespace).Get(r.Name)
	if err != nil || string(pod.UID) != r.UID {
		pod, err = a.client.CoreV1().Pods(r.Namespace).Get(ctx, r.Name, metav1.GetOptions{})
	}
	switch {
	case apierrors.IsNotFound(err) && strings.HasSuffix(r.Name, "-"+a.NodeName):
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("read pod %s/%s: %w", r.Namespace, r.Name, err)
	case pod.Annotations[corev1.MirrorPodAnnotationKey] != "":
		return nil, nil
	case r.UID != "" && r.UID != string(pod.UID):
		return nil, fmt.Errorf("pod %s/%s has been replaced", r.Namespace, r.Name)
	}
	return pod, nil
}

// inContainer translates the node's path of a network namespace.
func inContainer(path string) string {
	if rest, ok := strings.CutPrefix(path, "/proc/"); ok {
		return filepath.Join(layout.Proc, rest)
	}
	return filepath.Join(layout.NetNSDir, filepath.Base(path))
}

func (a *agent) detach(ctx context.Context, matches func(podnet.Pod) bool) (err error) {
	for _, pod := range a.Pods() {
		if matches(pod) {
			err = errors.Join(err, a.Detach(ctx, pod.ID))
		}
	}
	return err
}

// Detach also strikes the pod's address from the node's table, before another pod has it.
func (a *agent) Detach(ctx context.Context, id string) error {
	captured := slices.ContainsFunc(a.captured(), func(pod podnet.Pod) bool { return pod.ID == id })
	if err := a.Node.Detach(ctx, id); err != nil || !captured {
		return err
	}
	return a.probes.write()
}

func (a *agent) captured() []podnet.Pod {
	return slices.DeleteFunc(a.Pods(), func(pod podnet.Pod) bool { return !a.Captured(pod.PodUID) })
}
