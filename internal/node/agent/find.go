package agent

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"cluster.local/proa/internal/node/podspec"
)

// A Run is one start of a container, as logs and exec need it.
type Run struct {
	ID, LogPath string
	Running     bool
	Runtime     Runtime
}

// FindRun returns a container's newest run, or the one that its status calls
// the previous one.
func (a *Agent) FindRun(ctx context.Context, namespace, name, container string, previous bool) (Run, error) {
	v, runtime, err := a.find(ctx, namespace, name)
	if err != nil {
		return Run{}, err
	}
	runs := slices.DeleteFunc(v.runs[container], func(r run) bool { return !r.running() && !r.exited() })
	reason, waiting := reasonCreating, false
	for _, status := range podspec.Statuses(v.pod) {
		if status.Name == container && status.State.Waiting != nil {
			reason, waiting = status.State.Waiting.Reason, true
		}
	}
	if previous && len(runs) > 0 && (runs[0].running() || !waiting) {
		runs = runs[1:]
	}
	switch {
	case len(runs) > 0:
		return Run{ID: runs[0].id, LogPath: a.logPath(v.pod, container, runs[0].attempt), Running: runs[0].running(), Runtime: runtime}, nil
	case previous:
		return Run{}, fmt.Errorf("previous terminated container %q in pod %q not found", container, name)
	}
	return Run{}, fmt.Errorf("container %q in pod %q is waiting to start: %s", container, name, reason)
}

// FindSandbox returns the ID of a running pod's sandbox, and who has it.
func (a *Agent) FindSandbox(ctx context.Context, namespace, name string) (string, Runtime, error) {
	v, runtime, err := a.find(ctx, namespace, name)
	if err != nil {
		return "", nil, err
	}
	if v.sandbox == "" {
		return "", nil, fmt.Errorf("pod %q is not running", name)
	}
	return v.sandbox, runtime, nil
}

func (a *Agent) find(ctx context.Context, namespace, name string) (*view, Runtime, error) {
	var owner *worker
	var found *corev1.Pod
	a.eachWorker(func(w *worker) {
		if pod, gone := w.current(); !gone && pod.Name == name && pod.Namespace == namespace {
			owner, found = w, pod
		}
	})
	if owner == nil || owner.runtime.Load() == nil {
		return nil, nil, fmt.Errorf("pod %q is not on node %s yet", name, a.cfg.NodeName)
	}
	v, err := owner.observe(ctx, found)
	return v, owner.runtime.Load().Runtime, err
}

// Ended returns a channel that is closed when the run is over, or ctx is.
func (a *Agent) Ended(ctx context.Context, r Run) <-chan struct{} {
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		for ctx.Err() == nil {
			a.mu.Lock()
			exited := a.exited
			a.mu.Unlock()
			answer, err := r.Runtime.ContainerStatus(ctx, &cri.ContainerStatusRequest{ContainerId: r.ID})
			if err != nil || answer.Status.State != cri.ContainerState_CONTAINER_RUNNING {
				return
			}
			select {
			case <-exited:
			case <-ctx.Done():
			}
		}
	}()
	return ended
}
