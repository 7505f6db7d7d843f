package runtime

import (
	"context"
	"fmt"
	"maps"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"cluster.local/proa/internal/node/launch"
)

// Every answer here is a copy, because callers share this process.

func (s *sandbox) state() cri.PodSandboxState {
	if s.Phase == ready {
		return cri.PodSandboxState_SANDBOX_READY
	}
	return cri.PodSandboxState_SANDBOX_NOTREADY
}

// describe must be called with r.mu held.
func (r *Runtime) describe(s *sandbox) (pod *cri.PodSandboxStatus, containers []*cri.ContainerStatus) {
	for _, c := range r.containers {
		if c.sandbox == s {
			containers = append(containers, proto.CloneOf(c.Status))
		}
	}
	return proto.CloneOf(&cri.PodSandboxStatus{
		Id: s.id, Metadata: s.Config.Metadata, State: s.state(), CreatedAt: s.CreatedAt,
		Network: s.networkStatus(),
		Linux:   &cri.LinuxPodSandboxStatus{Namespaces: &cri.Namespace{Options: s.options()}},
		Labels:  s.Config.Labels, Annotations: s.Config.Annotations, RuntimeHandler: s.Handler,
	}), containers
}

// PodSandboxStatus describes a sandbox and its containers.
func (r *Runtime) PodSandboxStatus(ctx context.Context, req *cri.PodSandboxStatusRequest) (*cri.PodSandboxStatusResponse, error) {
	s, err := r.sandbox(ctx, req.GetPodSandboxId())
	if err != nil {
		return nil, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	pod, containers := r.describe(s)
	return &cri.PodSandboxStatusResponse{Status: pod, ContainersStatuses: containers, Timestamp: time.Now().UnixNano()}, nil
}

// ListPodSandbox lists the sandboxes that match a filter, in no order.
func (r *Runtime) ListPodSandbox(ctx context.Context, req *cri.ListPodSandboxRequest) (*cri.ListPodSandboxResponse, error) {
	if err := r.await(ctx); err != nil {
		return nil, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	filter, list := req.GetFilter(), &cri.ListPodSandboxResponse{}
	for _, s := range r.sandboxes {
		if !matchesID(filter.GetId(), s.id) || !matchesLabels(filter.GetLabelSelector(), s.Config.Labels) ||
			filter.GetState() != nil && filter.GetState().State != s.state() {
			continue
		}
		list.Items = append(list.Items, &cri.PodSandbox{
			Id: s.id, Metadata: proto.CloneOf(s.Config.Metadata), State: s.state(), CreatedAt: s.CreatedAt,
			Labels: maps.Clone(s.Config.Labels), Annotations: maps.Clone(s.Config.Annotations), RuntimeHandler: s.Handler,
		})
	}
	return list, nil
}

// ContainerStatus describes a container.
func (r *Runtime) ContainerStatus(ctx context.Context, req *cri.ContainerStatusRequest) (*cri.ContainerStatusResponse, error) {
	c, err := r.container(ctx, req.GetContainerId())
	if err != nil {
		return nil, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	response := &cri.ContainerStatusResponse{Status: proto.CloneOf(c.Status)}
	if req.GetVerbose() && c.Status.State == cri.ContainerState_CONTAINER_RUNNING {
		pid := c.process.PID
		if c.OCIProgram != "" {
			pid, _ = launch.OCIProcess(c.Task.Dir) // it may have just ended
		}
		response.Info = map[string]string{"info": fmt.Sprintf(`{"pid": %d}`, pid)} // where crictl's users look
	}
	return response, nil
}

// ListContainers lists the containers that match a filter, in no order.
func (r *Runtime) ListContainers(ctx context.Context, req *cri.ListContainersRequest) (*cri.ListContainersResponse, error) {
	if err := r.await(ctx); err != nil {
		return nil, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	filter, list := req.GetFilter(), &cri.ListContainersResponse{}
	for _, c := range r.containers {
		s := c.Status
		if !matchesID(filter.GetId(), c.id) || !matchesID(filter.GetPodSandboxId(), c.SandboxID) ||
			!matchesLabels(filter.GetLabelSelector(), s.Labels) || filter.GetState() != nil && filter.GetState().State != s.State {
			continue
		}
		list.Containers = append(list.Containers, &cri.Container{
			Id: c.id, PodSandboxId: c.SandboxID, Metadata: proto.CloneOf(s.Metadata), State: s.State, CreatedAt: s.CreatedAt,
			Image: proto.CloneOf(s.Image), ImageRef: s.ImageRef, ImageId: s.ImageId,
			Labels: maps.Clone(s.Labels), Annotations: maps.Clone(s.Annotations),
		})
	}
	return list, nil
}

func matchesID(wanted, id string) bool { return strings.HasPrefix(id, wanted) }

func matchesLabels(selector, labels map[string]string) bool {
	for key, wanted := range selector {
		if value, ok := labels[key]; !ok || value != wanted {
			return false
		}
	}
	return true
}

func (s *sandbox) networkStatus() *cri.PodSandboxNetworkStatus {
	status := &cri.PodSandboxNetworkStatus{}
	for i, ip := range s.IPs {
		if i == 0 {
			status.Ip = ip.String()
		} else {
			status.AdditionalIps = append(status.AdditionalIps, &cri.PodIP{Ip: ip.String()})
		}
	}
	return status
}
