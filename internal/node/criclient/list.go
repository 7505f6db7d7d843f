package criclient

import (
	"context"
	"errors"
	"io"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// whole returns a list's items. If they are too many for one message, it asks for them in several.
func whole[Page, Item any](ctx context.Context, items []Item, refusal error, open func(context.Context) (grpc.ServerStreamingClient[Page], error), itemsOf func(*Page) []Item) ([]Item, error) {
	if status.Code(refusal) != codes.ResourceExhausted {
		return items, refusal
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	pages, err := open(ctx)
	for err == nil {
		var page *Page
		page, err = pages.Recv()
		items = append(items, itemsOf(page)...)
	}
	switch {
	case errors.Is(err, io.EOF):
		return items, nil
	case status.Code(err) == codes.Unimplemented:
		return nil, refusal
	}
	return nil, err // A part of a list would pass for the whole.
}

// ListPodSandbox is passed on.
func (c *Client) ListPodSandbox(ctx context.Context, r *cri.ListPodSandboxRequest) (*cri.ListPodSandboxResponse, error) {
	list, err := c.runtime.ListPodSandbox(ctx, r)
	items, err := whole(ctx, list.GetItems(), err, func(ctx context.Context) (cri.RuntimeService_StreamPodSandboxesClient, error) {
		return c.runtime.StreamPodSandboxes(ctx, &cri.StreamPodSandboxesRequest{Filter: r.Filter})
	}, (*cri.StreamPodSandboxesResponse).GetPodSandboxes)
	return &cri.ListPodSandboxResponse{Items: items}, described(items, err)
}

// ListContainers is passed on.
func (c *Client) ListContainers(ctx context.Context, r *cri.ListContainersRequest) (*cri.ListContainersResponse, error) {
	list, err := c.runtime.ListContainers(ctx, r)
	items, err := whole(ctx, list.GetContainers(), err, func(ctx context.Context) (cri.RuntimeService_StreamContainersClient, error) {
		return c.runtime.StreamContainers(ctx, &cri.StreamContainersRequest{Filter: r.Filter})
	}, (*cri.StreamContainersResponse).GetContainers)
	return &cri.ListContainersResponse{Containers: items}, described(items, err)
}

// ListContainerStats is passed on.
func (c *Client) ListContainerStats(ctx context.Context, r *cri.ListContainerStatsRequest) (*cri.ListContainerStatsResponse, error) {
	list, err := c.runtime.ListContainerStats(ctx, r)
	items, err := whole(ctx, list.GetStats(), err, func(ctx context.Context) (cri.RuntimeService_StreamContainerStatsClient, error) {
		return c.runtime.StreamContainerStats(ctx, &cri.StreamContainerStatsRequest{Filter: r.Filter})
	}, (*cri.StreamContainerStatsResponse).GetContainerStats)
	return &cri.ListContainerStatsResponse{Stats: items}, err
}

// ListPodSandboxStats is passed on.
func (c *Client) ListPodSandboxStats(ctx context.Context, r *cri.ListPodSandboxStatsRequest) (*cri.ListPodSandboxStatsResponse, error) {
	list, err := c.runtime.ListPodSandboxStats(ctx, r)
	items, err := whole(ctx, list.GetStats(), err, func(ctx context.Context) (cri.RuntimeService_StreamPodSandboxStatsClient, error) {
		return c.runtime.StreamPodSandboxStats(ctx, &cri.StreamPodSandboxStatsRequest{Filter: r.Filter})
	}, (*cri.StreamPodSandboxStatsResponse).GetPodSandboxStats)
	return &cri.ListPodSandboxStatsResponse{Stats: items}, err
}

// ListImages is passed on.
func (c *Client) ListImages(ctx context.Context, r *cri.ListImagesRequest) (*cri.ListImagesResponse, error) {
	list, err := c.images.ListImages(ctx, r)
	items, err := whole(ctx, list.GetImages(), err, func(ctx context.Context) (cri.ImageService_StreamImagesClient, error) {
		return c.images.StreamImages(ctx, &cri.StreamImagesRequest{Filter: r.Filter})
	}, (*cri.StreamImagesResponse).GetImages)
	return &cri.ListImagesResponse{Images: items}, err
}
