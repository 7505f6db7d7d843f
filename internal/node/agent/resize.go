package agent

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"cluster.local/proa/internal/node/podspec"
)

// A size is the cgroup settings that a resize can change. Zero is no limit.
type size struct{ shares, quota, memory int64 }

func sizeOf(r *cri.LinuxContainerResources) size {
	return size{r.GetCpuShares(), max(r.GetCpuQuota(), 0), max(r.GetMemoryLimitInBytes(), 0)}
}

// spell writes down what a container asks for of one resource, for its run to be compared with later.
func spell(pod *corev1.Pod, c *corev1.Container, name corev1.ResourceName) string {
	wanted := podspec.Size(pod, c)
	return fmt.Sprint(units(name, wanted.Requests[name]), "/", units(name, wanted.Limits[name]))
}

// outgrown tells whether a run began with another amount of something that its container can take only by a restart.
func (v *view) outgrown(c *corev1.Container, r run) bool {
	return slices.ContainsFunc(c.ResizePolicy, func(policy corev1.ContainerResizePolicy) bool {
		began := r.began[policy.ResourceName]
		return policy.RestartPolicy == corev1.RestartContainer && began != "" && began != spell(v.pod, c, policy.ResourceName)
	})
}

// misfit tells whether a container is running at another size than it has been given.
func (v *view) misfit(c *corev1.Container) bool {
	r, _ := v.last(c.Name)
	return v.pod.Generation > 1 && r.running() && v.ephemeral(c.Name) == nil &&
		(v.outgrown(c, r) || r.size != nil && *r.size != sizeOf(podspec.Cgroup(podspec.Size(v.pod, c))))
}

// resize brings the pod's cgroup and its running containers to their size, and the view with them.
func (w *worker) resize(ctx context.Context, v *view) error {
	if v.pod.Generation <= 1 || v.sandbox == "" {
		return nil
	}
	config := podspec.Sandbox(v.pod, w.node, 0).Linux
	resizePod := func() error {
		if w.podSize == sizeOf(config.Resources) {
			return nil
		}
		_, err := w.runtime.Load().UpdatePodSandboxResources(ctx, &cri.UpdatePodSandboxResourcesRequest{PodSandboxId: v.sandbox, Resources: config.Resources, Overhead: config.Overhead})
		if err == nil {
			w.podSize = sizeOf(config.Resources)
			w.staleVolumes()
		}
		return err
	}
	_ = resizePod() // it must grow before its containers, and may be unable to shrink until they have
	var err error
	for c := range podspec.Containers(&v.pod.Spec) {
		if r, _ := v.last(c.Name); v.misfit(c) && !v.outgrown(c, r) {
			if failure := w.resizeRun(ctx, r, podspec.Cgroup(podspec.Size(v.pod, c))); failure != nil {
				err = errors.Join(err, fmt.Errorf("container %s: %s", c.Name, status.Convert(failure).Message()))
			}
		}
	}
	if err != nil {
		return err
	}
	return resizePod()
}

func (w *worker) resizeRun(ctx context.Context, r run, want *cri.LinuxContainerResources) error {
	runtime := w.runtime.Load()
	if limit := want.MemoryLimitInBytes; limit > 0 && limit != r.size.memory { // the kernel could kill it to get there
		usage, _ := runtime.ListContainerStats(ctx, &cri.ListContainerStatsRequest{Filter: &cri.ContainerStatsFilter{Id: r.id}})
		for _, s := range usage.GetStats() {
			if used := s.GetMemory().GetWorkingSetBytes().GetValue(); used > uint64(limit) {
				return fmt.Errorf("cannot decrease memory limits: it uses more than %d bytes", limit)
			}
		}
	}
	if _, err := runtime.UpdateContainerResources(ctx, &cri.UpdateContainerResourcesRequest{ContainerId: r.id, Linux: want}); err != nil {
		return err
	}
	*r.size = sizeOf(want)
	w.staleVolumes()
	return nil
}

// setSize reports what a container has been given, and what it runs with. A
// runtime that does not tell the latter cannot resize, which the API then knows.
func (p reporter) setSize(status *corev1.ContainerStatus, c *corev1.Container) {
	r, _ := p.last(c.Name)
	status.AllocatedResources, status.Resources = c.Resources.Requests, &c.Resources
	if r.running() && r.size == nil {
		status.Resources = nil
	} else if before := storedStatus(p.pod, c.Name).Resources; before != nil && p.misfit(c) {
		status.Resources = before
	}
}

func (p reporter) setPodSize(status *corev1.PodStatus) {
	inProgress := p.resizeFault != ""
	for c := range podspec.Containers(&p.pod.Spec) {
		inProgress = inProgress || p.misfit(c)
	}
	status.AllocatedResources = requestsOf(p.pod)
	delete(status.AllocatedResources, corev1.ResourcePods)
	if !inProgress || status.Resources == nil {
		status.Resources = p.pod.Spec.Resources
	}
	var fault objection
	if p.resizeFault != "" {
		fault = objection{corev1.PodReasonError, p.resizeFault}
	}
	ending := p.ending(p.now)
	p.setWhile(status, corev1.PodResizePending, p.pending != objection{} && !ending, p.pending)
	p.setWhile(status, corev1.PodResizeInProgress, inProgress && !ending, fault)
}
