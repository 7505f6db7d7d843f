package criclient

import (
	"context"
	"os"
	"time"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"cluster.local/proa/internal/node/podlog"
)

func (c *Client) rotateLogs(ctx context.Context) {
	running, _ := c.inState(ctx, cri.ContainerState_CONTAINER_RUNNING) // the relist complains
	for _, container := range running {
		answer, _ := c.runtime.ContainerStatus(ctx, &cri.ContainerStatusRequest{ContainerId: container.Id}) // it may have just gone
		path := answer.GetStatus().GetLogPath()
		if info, err := os.Stat(path); err != nil || c.logs.MaxSize <= 0 || info.Size() < c.logs.MaxSize {
			continue
		}
		if err := c.rotate(ctx, container.Id, path); err != nil {
			c.log.Warn("log not rotated", "container", container.Id, "error", err)
		}
	}
}

func (c *Client) rotate(ctx context.Context, id, path string) error {
	rotated := path + time.Now().UTC().Format(".20060102-150405")
	if err := os.Rename(path, rotated); err != nil {
		return err
	}
	if _, err := c.runtime.ReopenContainerLog(ctx, &cri.ReopenContainerLogRequest{ContainerId: id}); err != nil {
		_ = os.Rename(rotated, path) // the runtime still writes to it
		return err
	}
	for files := podlog.Files(path); len(files) > max(c.logs.MaxFiles, 1); files = files[1:] {
		os.Remove(files[0])
	}
	return nil
}
