package agent

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/await"
	"cluster.local/proa/internal/node/podspec"
	"cluster.local/proa/internal/node/stats"
	"cluster.local/proa/internal/podstate"
)

// A Runtime runs containers. It is the part of CRI that the agent uses.
type Runtime interface {
	stats.Runtime
	Version(context.Context, *cri.VersionRequest) (*cri.VersionResponse, error)
	Status(context.Context, *cri.StatusRequest) (*cri.StatusResponse, error)
	GetContainerEvents(*cri.GetEventsRequest, grpc.ServerStreamingServer[cri.ContainerEventResponse]) error

	RunPodSandbox(context.Context, *cri.RunPodSandboxRequest) (*cri.RunPodSandboxResponse, error)
	UpdatePodSandboxResources(context.Context, *cri.UpdatePodSandboxResourcesRequest) (*cri.UpdatePodSandboxResourcesResponse, error)
	StopPodSandbox(context.Context, *cri.StopPodSandboxRequest) (*cri.StopPodSandboxResponse, error)
	RemovePodSandbox(context.Context, *cri.RemovePodSandboxRequest) (*cri.RemovePodSandboxResponse, error)
	PodSandboxStatus(context.Context, *cri.PodSandboxStatusRequest) (*cri.PodSandboxStatusResponse, error)
	ListPodSandbox(context.Context, *cri.ListPodSandboxRequest) (*cri.ListPodSandboxResponse, error)

	CreateContainer(context.Context, *cri.CreateContainerRequest) (*cri.CreateContainerResponse, error)
	StartContainer(context.Context, *cri.StartContainerRequest) (*cri.StartContainerResponse, error)
	UpdateContainerResources(context.Context, *cri.UpdateContainerResourcesRequest) (*cri.UpdateContainerResourcesResponse, error)
	StopContainer(context.Context, *cri.StopContainerRequest) (*cri.StopContainerResponse, error)
	RemoveContainer(context.Context, *cri.RemoveContainerRequest) (*cri.RemoveContainerResponse, error)
	ContainerStatus(context.Context, *cri.ContainerStatusRequest) (*cri.ContainerStatusResponse, error)
	ExecSync(context.Context, *cri.ExecSyncRequest) (*cri.ExecSyncResponse, error)

	ListImages(context.Context, *cri.ListImagesRequest) (*cri.ListImagesResponse, error)
	ImageStatus(context.Context, *cri.ImageStatusRequest) (*cri.ImageStatusResponse, error)
	PullImage(context.Context, *cri.PullImageRequest) (*cri.PullImageResponse, error)
	RemoveImage(context.Context, *cri.RemoveImageRequest) (*cri.RemoveImageResponse, error)
}

// A backend is one of the node's runtimes.
type backend struct {
	Runtime
	version atomic.Pointer[cri.VersionResponse]
}

func (b *backend) identify(ctx context.Context) (*cri.VersionResponse, error) {
	if known := b.version.Load(); known != nil {
		return known, nil
	}
	version, err := b.Version(ctx, &cri.VersionRequest{})
	if err == nil {
		b.version.Store(version)
	}
	return version, err
}

// features returns what a handler can do. A runtime that lists none may have any handler, with no features.
func (b *backend) features(ctx context.Context, handler string) (f podspec.Features, exists bool, err error) {
	answer, err := b.Status(ctx, &cri.StatusRequest{})
	f.StrictGroups = answer.GetFeatures().GetSupplementalGroupsPolicy()
	for _, h := range answer.GetRuntimeHandlers() {
		if h.Name == handler {
			f.UserNamespaces, f.RecursiveReadOnly, exists = h.GetFeatures().GetUserNamespaces(), h.GetFeatures().GetRecursiveReadOnlyMounts(), true
		}
	}
	return f, exists || len(answer.GetRuntimeHandlers()) == 0, err
}

// health returns the runtime's status, and why it cannot run pods if it cannot.
func (b *backend) health(ctx context.Context) (*cri.StatusResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, apiPatience/2)
	defer cancel()
	answer, err := b.Status(ctx, &cri.StatusRequest{})
	if err == nil {
		_, err = b.identify(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("container runtime is down: %s", status.Convert(err).Message())
	}
	for _, c := range answer.GetStatus().GetConditions() {
		if !c.Status && (c.Type == cri.RuntimeReady || c.Type == cri.NetworkReady) {
			return answer, fmt.Errorf("container runtime is not ready: %s=false: %s", c.Type, c.Message)
		}
	}
	return answer, nil
}

// awaitRuntime returns false if ctx ends before the main runtime can run pods.
func (a *Agent) awaitRuntime(ctx context.Context) bool {
	for told := ""; ctx.Err() == nil; await.Pause(ctx, retryPass/4) {
		_, err := a.main.health(ctx)
		if err == nil {
			return true
		} else if err.Error() != told && ctx.Err() == nil {
			told = err.Error()
			a.log.Warn("waiting for the container runtime", "error", err)
		}
	}
	return false
}

func (a *Agent) handlerOf(ctx context.Context, pod *corev1.Pod) (string, error) {
	name := ptr.Deref(pod.Spec.RuntimeClassName, "")
	if name == "" {
		return "", nil
	}
	ctx, cancel := context.WithTimeout(ctx, apiPatience)
	defer cancel()
	class, err := a.client.NodeV1().RuntimeClasses().Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return "", fmt.Errorf("read the pod's RuntimeClass: %w", err)
	}
	return class.Handler, nil
}

// backendFor returns the runtime that has a pod, or else the one that should.
func (a *Agent) backendFor(ctx context.Context, pod *corev1.Pod, gone bool) (*backend, error) {
	if len(a.routes) == 0 || len(pod.Spec.Containers) > 0 && pod.Spec.RuntimeClassName == nil {
		return a.main, nil
	}
	var unasked error
	for _, b := range a.backends {
		sandboxes, err := b.ListPodSandbox(ctx, &cri.ListPodSandboxRequest{Filter: &cri.PodSandboxFilter{LabelSelector: selecting(pod)}})
		if unasked = errors.Join(unasked, err); len(sandboxes.GetItems()) > 0 {
			return b, nil
		}
	}
	handler, err := a.handlerOf(ctx, pod)
	switch {
	case err == nil && a.routes[handler] != nil:
		return a.routes[handler], nil
	case err == nil && handler != "":
		return a.main, nil
	case gone || pod.DeletionTimestamp != nil || podstate.Finished(pod):
		return a.main, unasked
	}
	return a.main, err
}

func selecting(pod *corev1.Pod) map[string]string {
	return map[string]string{podspec.PodUIDLabel: string(pod.UID)}
}

// exitStream receives a runtime's events as a gRPC stream would.
type exitStream struct {
	grpc.ServerStream
	ctx        context.Context
	agent      *Agent
	subscribed chan struct{}
}

func (s *exitStream) follow(b *backend) error {
	return b.GetContainerEvents(&cri.GetEventsRequest{}, s)
}

func (s *exitStream) Context() context.Context { return s.ctx }

func (s *exitStream) SendHeader(metadata.MD) error {
	close(s.subscribed)
	return nil
}

func (s *exitStream) Send(event *cri.ContainerEventResponse) error {
	if event.ContainerEventType != cri.ContainerEventType_CONTAINER_STOPPED_EVENT {
		return nil // the agent's own doing
	}
	a := s.agent
	a.mu.Lock()
	defer a.mu.Unlock()
	close(a.exited)
	a.exited = make(chan struct{})
	if w := a.workers[types.UID(event.GetPodSandboxStatus().GetMetadata().GetUid())]; w != nil {
		w.poke()
	}
	return nil
}
