package agent

import (
	"bytes"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/node/podspec"
	"cluster.local/proa/internal/node/probe"
)

type monitor struct {
	*probe.Monitor
	stop func()
}

// addHealth keeps a monitor on each running container, and puts its findings in the view.
func (w *worker) addHealth(ctx context.Context, v *view) {
	w.mu.Lock()
	var hooked string
	if w.starting != nil {
		hooked = w.starting.hooked
	}
	w.mu.Unlock()
	live := map[string]bool{}
	for c := range podspec.Containers(&v.pod.Spec) {
		r, _ := v.last(c.Name)
		if !r.running() || c.Name == hooked {
			continue
		}
		if _, ok := w.monitors[r.id]; !ok {
			w.monitors[r.id] = w.startMonitor(ctx, v, c, r)
		}
		live[r.id] = true
		v.runs[c.Name][0].health = w.monitors[r.id].Health()
	}
	for id, m := range w.monitors {
		if !live[id] {
			m.stop()
			delete(w.monitors, id)
			delete(w.stopping, id)
		}
	}
}

func (w *worker) startMonitor(ctx context.Context, v *view, c *corev1.Container, r run) monitor {
	subject := about(v.pod, c.Name) // so that the monitor does not hold this form of the pod
	m := &probe.Monitor{
		Target: w.target(c, r.id, v.ip()), Container: c, StartedAt: r.started, Changed: w.poke,
		Unhealthy: func(name string, err error) {
			w.events.Eventf(subject, corev1.EventTypeWarning, "Unhealthy", "%s probe failed: %v", name, err)
		},
	}
	for _, status := range podspec.Statuses(v.pod) {
		if strings.HasSuffix(status.ContainerID, r.id) {
			m.Known = probe.Health{Started: ptr.Deref(status.Started, false), Ready: status.Ready}
		}
	}
	ctx, stop := context.WithCancel(ctx)
	w.tasks.Go(func() { m.Run(ctx) })
	return monitor{m, stop}
}

func (w *worker) target(c *corev1.Container, id, ip string) probe.Target {
	return probe.Target{IP: ip, Ports: c.Ports, Exec: func(ctx context.Context, command []string) error {
		request := &cri.ExecSyncRequest{ContainerId: id, Cmd: command}
		if deadline, ok := ctx.Deadline(); ok {
			request.Timeout = int64(math.Ceil(time.Until(deadline).Seconds()))
		}
		result, err := w.runtime.Load().ExecSync(ctx, request)
		if err == nil && result.ExitCode != 0 {
			output := bytes.TrimSpace(slices.Concat(result.Stdout, result.Stderr))
			err = fmt.Errorf("command %q exited with %d: %s", command, result.ExitCode, output[:min(len(output), 1024)])
		}
		return err
	}}
}
