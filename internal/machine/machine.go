// Package machine looks at, and clears away, the server or agent that runs on
// this machine itself.
//
// It touches the kernel only for the data directory that the running node has,
// or had when it last ran.
package machine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"cluster.local/proa/internal/daemon"
	"cluster.local/proa/internal/join"
	"cluster.local/proa/internal/local"
	"cluster.local/proa/internal/network/podnet"
	"cluster.local/proa/internal/node/runtime"
	"cluster.local/proa/internal/role/node"
	"cluster.local/proa/internal/role/server"
)

const (
	stopGrace = 10 * time.Second
	podsDir   = "/var/lib/kubelet/pods"
	// stagingDir holds the mounts that CSI drivers have made for the node.
	stagingDir = "/var/lib/kubelet/plugins/kubernetes.io/csi"
)

// A Machine is the data directory of a server or an agent.
type Machine struct {
	Dir   string
	state *join.State
}

// Find returns the machine in a data directory, or nil if it holds none. Given no
// directory, it takes that of the node which ran last, or else the default.
func Find(dir string) (*Machine, error) {
	if dir == "" {
		last, _ := os.Readlink(node.DataLink)
		dir = cmp.Or(last, node.DefaultDataDir)
	}
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	state, err := join.LoadState(dir)
	if state == nil {
		return nil, err
	}
	if cluster := filepath.Join(dir, "../../../.."); (&local.Cluster{Dir: cluster}).Load() == nil {
		return nil, fmt.Errorf("%s is a node of a local cluster; use --data-dir %s", dir, cluster)
	}
	return &Machine{dir, state}, nil
}

// IsServer tells a server from an agent.
func (m *Machine) IsServer() bool { return node.RoleOf(m.state) == node.ServerRole }

// Kubeconfig is the path of the administrator's kubeconfig, which only a server has.
func (m *Machine) Kubeconfig() string { return filepath.Join(m.Dir, server.KubeconfigFile) }

// ImageDir is the folder of the node's images.
func (m *Machine) ImageDir() string { return filepath.Join(m.Dir, "images") }

// owner tells whose the machine's kernel state is: this data directory's, another's, or nobody's.
func (m *Machine) owner() (ours, others bool) {
	theirs, err := os.Stat(node.DataLink)
	if err != nil {
		return false, false
	}
	own, err := os.Stat(m.Dir)
	ours = err == nil && os.SameFile(own, theirs)
	return ours, !ours
}

// Status looks at what runs now.
func (m *Machine) Status(ctx context.Context) (local.Status, error) {
	status, role := local.Status{Name: m.state.Name, State: local.Stopped, DataDir: m.Dir, Processes: []local.Process{}}, node.RoleOf(m.state)
	if status.Remedy = "proa " + role; m.IsServer() {
		status.Kubeconfig = m.Kubeconfig()
	}
	if ours, _ := m.owner(); !ours {
		return status, nil
	}
	if err := status.AddProcesses(m.state.Name, node.RunDir, role, "keeper", "proxy"); err != nil || len(status.Processes) == 0 {
		return status, err
	}
	if status.State = local.Degraded; status.Processes[0].Role != role {
		return status, nil
	}
	answers := true
	if m.IsServer() {
		status.Server, answers = local.Probe(ctx, m.Kubeconfig())
	}
	if answers {
		status.State = local.Running
	}
	return status, nil
}

// Down stops the node and its pods, which get grace to exit, and removes all that
// they had in the kernel. With purge it also deletes the node's data.
func (m *Machine) Down(ctx context.Context, grace time.Duration, purge bool) error {
	if os.Geteuid() != 0 {
		return errors.New("stopping a node needs root; run this command with sudo")
	}
	ours, others := m.owner()
	if ours {
		if err := m.stop(ctx, grace); err != nil {
			return err
		}
	}
	if !purge {
		return nil
	}
	folders := []string{podsDir, "/var/lib/kubelet/device-plugins", "/var/lib/kubelet/plugins_registry", "/var/log/pods", node.LogDir, m.Dir}
	if others {
		folders = []string{m.Dir}
	}
	// A volume that is still mounted may be someone's data.
	if mounted, err := mountsBelow(folders...); err != nil || len(mounted) > 0 {
		return cmp.Or(err, fmt.Errorf("%s is still mounted, so nothing was purged; unmount it", mounted[0]))
	}
	for _, folder := range folders {
		if err := removeFolder(folder); err != nil {
			return fmt.Errorf("purge: %w", err)
		}
	}
	if !others {
		removeDanglingLinks("/var/log/containers")
		os.Remove(filepath.Dir(podsDir)) // It stays if others keep anything there.
	}
	return nil
}

func (m *Machine) stop(ctx context.Context, grace time.Duration) error {
	// The node's process goes first, or it would restart the rest.
	if err := daemon.Stop(node.RunDir, node.RoleOf(m.state), stopGrace); err != nil {
		return err
	}
	err := errors.Join(runtime.Shutdown(ctx, node.RunDir, grace), daemon.Stop(node.RunDir, "proxy", stopGrace))
	if err := errors.Join(err, unmountBelow(node.RunDir, m.Dir, podsDir), podnet.Remove()); err != nil {
		return err
	}
	return removeFolder(node.RunDir)
}
