package runtime

import (
	"context"
	"errors"
	"io/fs"
	"path/filepath"
	"sync"
	"time"

	"cluster.local/proa/internal/daemon"
	"cluster.local/proa/internal/node/keeper"
)

// lastWords is how long the keeper gets to log what the containers wrote as they ended.
const lastWords = time.Second

// Shutdown ends a node's containers and its keeper, and removes its cgroups.
// Containers get their stop signal, and SIGKILL after grace or when ctx ends.
// Call it, from any mount namespace, when no Runtime is using runDir.
// Mounts are left to vanish with the node's namespace.
func Shutdown(ctx context.Context, runDir string, grace time.Duration) error {
	group, err := loadGroup(runDir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil // no runtime ever ran here
	} else if err != nil {
		return err
	}
	records, loadErr := loadRecords[containerRecord](filepath.Join(runDir, containersDir))
	if errors.Is(loadErr, fs.ErrNotExist) {
		loadErr = nil
	}
	graceful, cancel := context.WithTimeout(ctx, grace)
	defer cancel()
	var stopping sync.WaitGroup
	for id, record := range records {
		stopping.Go(func() { askToStop(graceful, filepath.Join(runDir, containersDir, id), record) })
	}
	stopping.Wait()
	killErr := group.Kill()
	return errors.Join(loadErr, killErr, daemon.Stop(runDir, keeper.Role, lastWords), group.Remove())
}

// askToStop signals a container and waits for it. Whatever fails here, the kill that follows makes good.
func askToStop(ctx context.Context, dir string, record containerRecord) {
	started, ok := keeper.ReadStarted(dir)
	if !ok {
		return
	}
	process, err := started.Process.Open()
	if err != nil {
		return
	}
	defer process.Close()
	defer context.AfterFunc(ctx, func() { process.Close() })()
	if record.signal(started.Process, record.StopSignal) == nil {
		_ = process.Await()
	}
}
