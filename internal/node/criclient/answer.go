package criclient

import (
	"context"
	"fmt"
	"math"
	"path"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

const (
	// patience bounds each call, beyond any length of its own.
	patience = 2 * time.Minute
	// largestAnswer holds ExecSync's, which has up to 16 MiB of each stream.
	largestAnswer = 33 << 20
)

// limitOf returns zero for a call that may take as long as it needs.
func limitOf(request any) time.Duration {
	after := func(seconds int64) time.Duration {
		return time.Duration(min(max(seconds, 0), math.MaxInt32))*time.Second + patience
	}
	switch r := request.(type) {
	case *cri.PullImageRequest:
		return 0
	case *cri.StopContainerRequest:
		return after(r.Timeout)
	case *cri.ExecSyncRequest:
		if r.Timeout <= 0 {
			return 0
		}
		return after(r.Timeout)
	}
	return patience
}

// checked bounds a call, and refuses an answer that lacks what the agent goes on with.
func checked(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, call grpc.UnaryInvoker, options ...grpc.CallOption) error {
	if limit := limitOf(request); limit > 0 {
		var cancel func()
		ctx, cancel = context.WithTimeout(ctx, limit)
		defer cancel()
	}
	if err := call(ctx, method, request, reply, conn, options...); err != nil {
		return err
	}
	complete := true
	switch r := reply.(type) {
	case *cri.RunPodSandboxResponse:
		complete = r.PodSandboxId != ""
	case *cri.CreateContainerResponse:
		complete = r.ContainerId != ""
	case *cri.PullImageResponse:
		complete = r.ImageRef != ""
	case *cri.ImageStatusResponse:
		complete = r.Image == nil || r.Image.Id != ""
	case *cri.PodSandboxStatusResponse:
		complete = r.GetStatus().GetId() != ""
	case *cri.ContainerStatusResponse:
		complete = r.GetStatus().GetId() != "" && r.Status.Metadata != nil
	}
	if !complete {
		return incomplete("answer to " + path.Base(method))
	}
	return nil
}

// described does the same for the items of a list.
func described[Metadata any, Item interface {
	GetId() string
	GetMetadata() *Metadata
}](items []Item, err error) error {
	for _, item := range items {
		if item.GetId() == "" || item.GetMetadata() == nil {
			return incomplete(fmt.Sprintf("entry %q", item.GetId()))
		}
	}
	return err
}

func incomplete(what string) error {
	return status.Errorf(codes.Internal, "the container runtime's %s lacks an ID or metadata", what)
}
