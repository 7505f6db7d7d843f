package criclient

import (
	"context"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// Version is passed on.
func (c *Client) Version(ctx context.Context, r *cri.VersionRequest) (*cri.VersionResponse, error) {
	return c.runtime.Version(ctx, r)
}

// Status is passed on.
func (c *Client) Status(ctx context.Context, r *cri.StatusRequest) (*cri.StatusResponse, error) {
	return c.runtime.Status(ctx, r)
}

// StopPodSandbox is passed on.
func (c *Client) StopPodSandbox(ctx context.Context, r *cri.StopPodSandboxRequest) (*cri.StopPodSandboxResponse, error) {
	return c.runtime.StopPodSandbox(ctx, r)
}

// RemovePodSandbox is passed on.
func (c *Client) RemovePodSandbox(ctx context.Context, r *cri.RemovePodSandboxRequest) (*cri.RemovePodSandboxResponse, error) {
	return c.runtime.RemovePodSandbox(ctx, r)
}

// PodSandboxStatus is passed on.
func (c *Client) PodSandboxStatus(ctx context.Context, r *cri.PodSandboxStatusRequest) (*cri.PodSandboxStatusResponse, error) {
	return c.runtime.PodSandboxStatus(ctx, r)
}

// StartContainer is passed on.
func (c *Client) StartContainer(ctx context.Context, r *cri.StartContainerRequest) (*cri.StartContainerResponse, error) {
	return c.runtime.StartContainer(ctx, r)
}

// StopContainer is passed on.
func (c *Client) StopContainer(ctx context.Context, r *cri.StopContainerRequest) (*cri.StopContainerResponse, error) {
	return c.runtime.StopContainer(ctx, r)
}

// RemoveContainer is passed on.
func (c *Client) RemoveContainer(ctx context.Context, r *cri.RemoveContainerRequest) (*cri.RemoveContainerResponse, error) {
	return c.runtime.RemoveContainer(ctx, r)
}

// ContainerStatus is passed on.
func (c *Client) ContainerStatus(ctx context.Context, r *cri.ContainerStatusRequest) (*cri.ContainerStatusResponse, error) {
	return c.runtime.ContainerStatus(ctx, r)
}

// UpdateContainerResources is passed on.
func (c *Client) UpdateContainerResources(ctx context.Context, r *cri.UpdateContainerResourcesRequest) (*cri.UpdateContainerResourcesResponse, error) {
	return c.runtime.UpdateContainerResources(ctx, r)
}

// ExecSync is passed on.
func (c *Client) ExecSync(ctx context.Context, r *cri.ExecSyncRequest) (*cri.ExecSyncResponse, error) {
	return c.runtime.ExecSync(ctx, r)
}

// ContainerStats is passed on.
func (c *Client) ContainerStats(ctx context.Context, r *cri.ContainerStatsRequest) (*cri.ContainerStatsResponse, error) {
	return c.runtime.ContainerStats(ctx, r)
}

// ImageStatus is passed on.
func (c *Client) ImageStatus(ctx context.Context, r *cri.ImageStatusRequest) (*cri.ImageStatusResponse, error) {
	return c.images.ImageStatus(ctx, r)
}

// PullImage is passed on.
func (c *Client) PullImage(ctx context.Context, r *cri.PullImageRequest) (*cri.PullImageResponse, error) {
	return c.images.PullImage(ctx, r)
}

// RemoveImage is passed on.
func (c *Client) RemoveImage(ctx context.Context, r *cri.RemoveImageRequest) (*cri.RemoveImageResponse, error) {
	return c.images.RemoveImage(ctx, r)
}

// ImageFsInfo is passed on.
func (c *Client) ImageFsInfo(ctx context.Context, r *cri.ImageFsInfoRequest) (*cri.ImageFsInfoResponse, error) {
	return c.images.ImageFsInfo(ctx, r)
}
