package runtime

import (
	"errors"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"cluster.local/proa/internal/node/cgroup"
	"cluster.local/proa/internal/node/launch"
	"cluster.local/proa/internal/node/seccomp"
	"cluster.local/proa/internal/node/wire"
	"cluster.local/proa/internal/rootless"
)

// ledgerDir, in the run directory, stands in for the cgroups that an ordinary user cannot make.
const ledgerDir = "groups"

func baseGroup(runDir string) (cgroup.Group, error) {
	if rootless.Active() {
		base := cgroup.Ledger(filepath.Join(runDir, ledgerDir))
		return base, base.Create()
	}
	return cgroup.Base()
}

// loadGroup returns a node's group, for a process that may see its run directory by another path.
func loadGroup(runDir string) (cgroup.Group, error) {
	group, err := wire.Load[cgroup.Group](filepath.Join(runDir, cgroupFile))
	if group.Ledger {
		group = cgroup.Ledger(filepath.Join(runDir, ledgerDir))
	}
	return group, err
}

// doWithoutRoot adapts a container to a node that is root only in a user namespace.
func (b *blueprint) doWithoutRoot(s *sandbox, config *cri.ContainerConfig) (err error) {
	if !rootless.Active() {
		return nil
	} else if s.OCIProgram != "" || s.users() != nil {
		return errors.New("another runtime, or hostUsers: false, needs a cluster that root started")
	}
	if b.spec.Rootless = true; rootless.SingleID() {
		if b.spec.Process.Feigning, err = seccomp.Compile(seccomp.Feigning()); err != nil {
			return err
		}
	}
	// No device can be made, so each is the host's own.
	var binds []launch.Mount
	for _, d := range b.spec.Devices {
		bind := launch.Mount{Source: d.Path, Destination: d.Path, Propagation: unix.MS_PRIVATE}
		for _, wanted := range config.GetDevices() {
			if filepath.Join("/", wanted.GetContainerPath()) == d.Path {
				bind.Source = wanted.GetHostPath()
			}
		}
		if d.Path != "/dev/ptmx" && !slices.ContainsFunc(binds, func(m launch.Mount) bool { return m.Destination == d.Path }) {
			binds = append(binds, bind)
		}
	}
	b.spec.Devices, b.spec.Mounts = nil, append(binds, b.spec.Mounts...)
	return nil
}
