package criclient

import (
	"context"
	"log/slog"
	"net"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// odd is a runtime at the edges of what CRI allows, and past them.
type odd struct {
	cri.UnimplementedRuntimeServiceServer
}

func connect(t *testing.T) *Client {
	socket := filepath.Join(t.TempDir(), "s")
	listener, err := net.Listen("unix", socket)
	if err != nil {
		t.Fatal(err)
	}
	server := grpc.NewServer()
	cri.RegisterRuntimeServiceServer(server, odd{})
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	c, err := New(socket, Logs{}, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func (odd) ListContainers(context.Context, *cri.ListContainersRequest) (*cri.ListContainersResponse, error) {
	return nil, status.Error(codes.ResourceExhausted, "too large")
}

func (odd) StreamContainers(r *cri.StreamContainersRequest, out cri.RuntimeService_StreamContainersServer) error {
	page := &cri.StreamContainersResponse{Containers: []*cri.Container{{Id: "a", Metadata: &cri.ContainerMetadata{}}}}
	for _, sent := range []*cri.StreamContainersResponse{page, {}, page} {
		if err := out.Send(sent); err != nil {
			return err
		}
	}
	return status.Error(codes.Code(len(r.Filter.GetId())), "cut short") // which is no error without a filter
}

func TestALongListComesInPagesOrNotAtAll(t *testing.T) {
	c := connect(t)
	if list, err := c.ListContainers(t.Context(), &cri.ListContainersRequest{}); len(list.Containers) != 2 || err != nil {
		t.Errorf("got %v, %v", list, err)
	}
	if list, err := c.ListContainers(t.Context(), &cri.ListContainersRequest{Filter: &cri.ContainerFilter{Id: "ab"}}); len(list.Containers) != 0 || err == nil {
		t.Errorf("cut short: got %v, %v", list, err)
	}
}

func (odd) ContainerStatus(context.Context, *cri.ContainerStatusRequest) (*cri.ContainerStatusResponse, error) {
	return &cri.ContainerStatusResponse{}, nil
}

func (odd) RunPodSandbox(context.Context, *cri.RunPodSandboxRequest) (*cri.RunPodSandboxResponse, error) {
	return &cri.RunPodSandboxResponse{}, nil
}

func (odd) ListPodSandbox(context.Context, *cri.ListPodSandboxRequest) (*cri.ListPodSandboxResponse, error) {
	return &cri.ListPodSandboxResponse{Items: []*cri.PodSandbox{{Id: "a"}}}, nil
}

func TestAnEmptyAnswerIsAnError(t *testing.T) {
	c := connect(t)
	_, statusErr := c.ContainerStatus(t.Context(), &cri.ContainerStatusRequest{})
	_, runErr := c.RunPodSandbox(t.Context(), &cri.RunPodSandboxRequest{})
	_, listErr := c.ListPodSandbox(t.Context(), &cri.ListPodSandboxRequest{})
	for i, err := range []error{statusErr, runErr, listErr} {
		if err == nil || !strings.Contains(err.Error(), "lacks an ID or metadata") {
			t.Errorf("call %d: %v", i+1, err)
		}
	}
}

func (odd) ExecSync(context.Context, *cri.ExecSyncRequest) (*cri.ExecSyncResponse, error) {
	most := make([]byte, 16<<20)
	return &cri.ExecSyncResponse{Stdout: most, Stderr: most}, nil
}

func TestACommandMaySayAllThatCRIAllows(t *testing.T) {
	if _, err := connect(t).ExecSync(t.Context(), &cri.ExecSyncRequest{}); err != nil {
		t.Error(err)
	}
}

func (odd) StopContainer(ctx context.Context, r *cri.StopContainerRequest) (*cri.StopContainerResponse, error) {
	if deadline, _ := ctx.Deadline(); time.Until(deadline) < time.Duration(r.Timeout)*time.Second {
		return nil, status.Errorf(codes.Internal, "the deadline is %v", deadline)
	}
	return &cri.StopContainerResponse{}, nil
}

func TestAStopHasItsGraceAndThenAnEnd(t *testing.T) {
	if _, err := connect(t).StopContainer(t.Context(), &cri.StopContainerRequest{Timeout: 3600}); err != nil {
		t.Error(err)
	}
}
