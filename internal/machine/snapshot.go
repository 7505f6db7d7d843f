package machine

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"cluster.local/proa/internal/daemon"
	"cluster.local/proa/internal/join"
	"cluster.local/proa/internal/local"
	"cluster.local/proa/internal/role/node"
	"cluster.local/proa/internal/role/server"
	"cluster.local/proa/internal/snapshot"
)

var errAgent = errors.New("this machine is an agent, which has no store; run this command on a server")

// Save makes a snapshot of a running server's store and keys.
func (m *Machine) Save(ctx context.Context, path string) error {
	if !m.IsServer() {
		return errAgent
	}
	admin, err := join.NewAdmin(m.Kubeconfig())
	if err == nil {
		err = os.MkdirAll(filepath.Join(m.Dir, server.SnapshotDir), 0o700)
	}
	if err != nil {
		return err
	}
	return server.SaveStore(ctx, path, m.state.Name, m.Dir, admin.Export)
}

// Restore makes a stopped server the only member of a snapshot's store. In a folder
// without a server, it becomes the one that saved the snapshot. It returns where an earlier store now is.
func Restore(ctx context.Context, dir, path string) (earlier string, err error) {
	file, err := snapshot.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	if file.Kind != snapshot.Store {
		return "", fmt.Errorf("%s is of a local cluster; `proa up --from` starts a copy of it", path)
	} else if err := file.Verify(); err != nil {
		return "", err
	}
	found, err := Find(dir)
	if err == nil {
		err = found.checkRestore(dir)
	}
	if err != nil {
		return "", err
	}
	staged := filepath.Join(dir, join.StagingDir)
	defer os.RemoveAll(staged)
	if err := file.Extract(staged); err != nil {
		return "", err
	}
	moved := append([]string{server.StoreDir}, server.OwnFiles...)
	if found != nil {
		moved, err = moved[:1], local.SameCluster(dir, staged)
	} else if state, _ := join.LoadState(staged); state == nil || state.Store == join.External {
		err = errExternal
	}
	if err == nil {
		err = server.BuildStore(ctx, staged, filepath.Join(staged, server.StoreDir))
	}
	if err != nil {
		return "", err
	}
	return install(dir, staged, moved)
}

var errExternal = errors.New("this cluster keeps its objects in an external etcd; restore that with its own tools")

func (m *Machine) checkRestore(dir string) error {
	if m == nil {
		return join.Claim(dir)
	}
	pid, _ := daemon.Find(node.RunDir, node.ServerRole)
	switch ours, _ := m.owner(); {
	case !m.IsServer():
		return errAgent
	case m.state.Store == join.External:
		return errExternal
	case ours && pid != 0:
		return fmt.Errorf("the server is running, as process %d; stop it, and every other server of the cluster, first", pid)
	}
	return nil
}

func install(dir, staged string, names []string) (earlier string, err error) {
	if _, err := os.Stat(filepath.Join(dir, server.StoreDir)); err == nil {
		if earlier, err = os.MkdirTemp(dir, server.StoreDir+".before-"); err != nil {
			return "", err
		}
		if err := unix.Rename(filepath.Join(dir, server.StoreDir), earlier); err != nil {
			return "", err
		}
	}
	unix.Sync()
	defer unix.Sync()
	for _, name := range names {
		if _, err := os.Lstat(filepath.Join(staged, name)); err != nil {
			continue
		} else if err := local.Replace(filepath.Join(dir, name), filepath.Join(staged, name)); err != nil {
			return "", err
		}
	}
	return earlier, nil
}
