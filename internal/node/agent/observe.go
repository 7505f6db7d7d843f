package agent

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/node/podspec"
	"cluster.local/proa/internal/node/probe"
)

// What the agent keeps with each container, in the runtime.
const (
	imageAnnotation   = "proa/image"   // as the pod spelled it
	crashesAnnotation = "proa/crashes" // run.crashes
	roundAnnotation   = "proa/round"
	cpuAnnotation     = "proa/cpu" // see spell
	memoryAnnotation  = "proa/memory"
)

// A run is one start of a container.
type run struct {
	id, sandbox       string
	attempt           int32
	crashes           int // how many short runs came just before this one
	round             int // see countRounds
	state             cri.ContainerState
	started, finished time.Time
	exitCode          int32
	reason, message   string
	image, imageID    string
	health            probe.Health
	began             map[corev1.ResourceName]string // what it asked for at its start
	size              *size                          // what it has now, if the runtime tells
	user              *cri.LinuxContainerUser
	mounts            []*cri.Mount
	// lost marks a run that only the pod's status tells of, as after a reboot.
	lost bool
}

func (r run) running() bool { return r.state == cri.ContainerState_CONTAINER_RUNNING }
func (r run) exited() bool  { return r.state == cri.ContainerState_CONTAINER_EXITED }

// A setback is a failure to start a container.
type setback struct {
	reason, message string
	count           int
	retry           time.Time
}

// A view is all that is known of one pod.
type view struct {
	pod *corev1.Pod // at the size that it has been given
	// pending is why that is not the size that it wants, and resizeFault why it does not have it.
	pending     objection
	resizeFault string
	fate        fate
	// gone means that the API no longer has the pod.
	gone bool
	// sandbox is the one that works, if any, and stale are all others.
	sandbox     string
	handler     string
	ips         []string
	stale       []string
	runs        map[string][]run // by container, newest first
	round       int
	setbacks    map[string]setback
	runtimeName string
}

func (v *view) ip() string {
	if len(v.ips) == 0 {
		return ""
	}
	return v.ips[0]
}

// last returns a container's newest run.
func (v *view) last(container string) (r run, ok bool) {
	if runs := v.runs[container]; len(runs) > 0 {
		return runs[0], true
	}
	return run{}, false
}

// observe reads the runtime's side of a pod.
func (w *worker) observe(ctx context.Context, pod *corev1.Pod) (*view, error) {
	runtime, ours := w.runtime.Load(), selecting(pod)
	version, err := runtime.identify(ctx)
	if err != nil {
		return nil, err
	}
	v := &view{pod: pod, runs: map[string][]run{}, runtimeName: version.RuntimeName}
	sandboxes, err := runtime.ListPodSandbox(ctx, &cri.ListPodSandboxRequest{Filter: &cri.PodSandboxFilter{LabelSelector: ours}})
	if err != nil {
		return nil, err
	}
	for _, sandbox := range sandboxes.Items {
		if sandbox.State != cri.PodSandboxState_SANDBOX_READY || v.sandbox != "" {
			v.stale = append(v.stale, sandbox.Id)
			continue
		}
		v.sandbox, v.handler = sandbox.Id, sandbox.RuntimeHandler
		if v.ips, err = w.sandboxIPs(ctx, pod, sandbox.Id); err != nil {
			return nil, err
		}
	}
	containers, err := runtime.ListContainers(ctx, &cri.ListContainersRequest{Filter: &cri.ContainerFilter{LabelSelector: ours}})
	if err != nil {
		return nil, err
	}
	for _, container := range containers.Containers {
		answer, err := runtime.ContainerStatus(ctx, &cri.ContainerStatusRequest{ContainerId: container.Id})
		if err != nil {
			return nil, err
		}
		name := container.Metadata.Name
		v.runs[name] = append(v.runs[name], runOf(answer.Status, container.PodSandboxId))
	}
	for _, status := range podspec.Statuses(pod) {
		v.recall(status)
	}
	for _, runs := range v.runs {
		slices.SortStableFunc(runs, func(a, b run) int { return cmp.Compare(b.attempt, a.attempt) })
	}
	v.countRounds()
	return v, nil
}

func (w *worker) sandboxIPs(ctx context.Context, pod *corev1.Pod, id string) (ips []string, err error) {
	if pod.Spec.HostNetwork {
		return w.ips, nil
	}
	answer, err := w.runtime.Load().PodSandboxStatus(ctx, &cri.PodSandboxStatusRequest{PodSandboxId: id})
	if network := answer.GetStatus().GetNetwork(); network.GetIp() != "" {
		ips = append(ips, network.Ip)
		for _, more := range network.AdditionalIps {
			ips = append(ips, more.Ip)
		}
	}
	return ips, err
}

func runOf(status *cri.ContainerStatus, sandbox string) run {
	r := run{
		id: status.Id, sandbox: sandbox, attempt: int32(status.Metadata.Attempt), state: status.State,
		started: time.Unix(0, status.StartedAt), finished: time.Unix(0, status.FinishedAt),
		exitCode: status.ExitCode, reason: status.Reason, message: status.Message,
		image: status.Annotations[imageAnnotation], imageID: status.ImageRef, user: status.GetUser().GetLinux(), mounts: status.Mounts,
		began: map[corev1.ResourceName]string{corev1.ResourceCPU: status.Annotations[cpuAnnotation], corev1.ResourceMemory: status.Annotations[memoryAnnotation]},
	}
	if linux := status.GetResources().GetLinux(); linux != nil {
		r.size = ptr.To(sizeOf(linux))
	}
	r.round, _ = strconv.Atoi(status.Annotations[roundAnnotation])
	r.crashes, _ = strconv.Atoi(status.Annotations[crashesAnnotation])
	return r
}

// recall adds the runs that a container's status has and the runtime has not,
// so that counts go on and what has finished stays finished.
func (v *view) recall(status corev1.ContainerStatus) {
	attempt := status.RestartCount
	for _, state := range []corev1.ContainerState{status.State, status.LastTerminationState} {
		r := run{lost: true, state: cri.ContainerState_CONTAINER_EXITED, attempt: attempt, image: status.Image, imageID: status.ImageID}
		if end := state.Terminated; end != nil {
			r.id, r.started, r.finished = end.ContainerID, end.StartedAt.Time, end.FinishedAt.Time
			r.exitCode, r.reason, r.message = end.ExitCode, end.Reason, end.Message
		} else if state.Running != nil {
			r.id, r.started = status.ContainerID, state.Running.StartedAt.Time
			r.exitCode, r.reason, r.message = 137, "ContainerStatusUnknown", "The container was lost when its node stopped"
		} else {
			continue
		}
		_, r.id, _ = strings.Cut(r.id, "://")
		if !slices.ContainsFunc(v.runs[status.Name], func(known run) bool { return known.attempt == attempt }) {
			v.runs[status.Name] = append(v.runs[status.Name], r)
		}
		attempt--
	}
}
