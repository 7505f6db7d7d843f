package runtime

import (
	"encoding/json"
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"cluster.local/proa/internal/node/cgroup"
	"cluster.local/proa/internal/node/launch"
)

// delegate turns a blueprint into one for the sandbox's OCI runtime. Limits are
// left out of its configuration, since they are already on the cgroup.
func (b *blueprint) delegate(s *sandbox, hostname string) error {
	spec, task := &b.spec, &b.record.Task
	config := specs.Spec{
		Version: "1.0.2", Root: &specs.Root{Path: spec.Scratch, Readonly: spec.ReadOnlyRoot}, Mounts: b.ociMounts(), Hooks: b.hooks,
		Linux: &specs.Linux{
			CgroupsPath: launch.CgroupPath(spec.Cgroup), Resources: &specs.LinuxResources{Devices: b.ociDeviceRules()},
			MaskedPaths: spec.MaskedPaths, ReadonlyPaths: spec.ReadOnlyPaths, MountLabel: spec.MountLabel, Seccomp: b.seccomp,
			Namespaces: []specs.LinuxNamespace{{Type: specs.MountNamespace}, {Type: specs.CgroupNamespace}},
		},
	}
	linux := config.Linux
	if !s.hostNetwork() {
		config.Hostname = hostname
	}
	names, _ := s.namespaces()
	for _, name := range names {
		linux.Namespaces = append(linux.Namespaces, specs.LinuxNamespace{Type: specs.LinuxNamespaceType(strings.Replace(name, "net", "network", 1)), Path: s.path(name)})
	}
	if task.PIDOf.PID != 0 {
		linux.Namespaces = append(linux.Namespaces, specs.LinuxNamespace{Type: specs.PIDNamespace, Path: "/proc/" + strconv.Itoa(task.PIDOf.PID) + "/ns/pid"})
	} else if task.Clone&unix.CLONE_NEWPID != 0 {
		linux.Namespaces = append(linux.Namespaces, specs.LinuxNamespace{Type: specs.PIDNamespace})
	}
	if slices.ContainsFunc(spec.Mounts, func(m launch.Mount) bool { return m.Propagation == unix.MS_SHARED }) {
		linux.RootfsPropagation = "rshared"
	}
	linux.Devices = ociDevices(spec.Devices)

	p := spec.Process
	held, ambient := nameCapabilities(p.Capabilities), nameCapabilities(p.Ambient)
	var configErr, processErr error
	spec.OCI = &launch.OCIRuntime{Program: s.OCIProgram}
	spec.OCI.Config, configErr = fieldsOf(config)
	spec.OCI.Process, processErr = fieldsOf(specs.Process{
		Cwd: p.Dir, NoNewPrivileges: p.NoNewPrivs, ApparmorProfile: p.AppArmor, SelinuxLabel: p.SELinux,
		Capabilities: &specs.LinuxCapabilities{Bounding: held, Effective: held, Permitted: held, Inheritable: ambient, Ambient: ambient},
	})
	task.Mode, task.Clone, task.PIDOf, b.record.OCIProgram = launch.OCIContainer, unix.CLONE_NEWNS, launch.ProcessID{}, s.OCIProgram
	return errors.Join(configErr, processErr)
}

func fieldsOf[T specs.Spec | specs.Process](value T) (fields map[string]json.RawMessage, err error) {
	text, err := json.Marshal(value)
	if err != nil {
		return nil, err
	}
	return fields, json.Unmarshal(text, &fields)
}

func (b *blueprint) ociMounts() []specs.Mount {
	access := map[bool]string{true: "rw", false: "ro"}
	kernel := func(kind, dir, options string) specs.Mount {
		return specs.Mount{Type: kind, Source: kind, Destination: dir, Options: strings.Fields("nosuid " + options)}
	}
	mounts := []specs.Mount{
		kernel("proc", "/proc", "noexec nodev"),
		kernel("tmpfs", "/dev", "mode=755 size=65536k"),
		kernel("devpts", "/dev/pts", "noexec newinstance ptmxmode=0666 mode=0620 gid=5"),
		kernel("mqueue", "/dev/mqueue", "noexec nodev"),
		kernel("sysfs", "/sys", "noexec nodev "+access[b.spec.Privileged]),
		kernel("cgroup", "/sys/fs/cgroup", "noexec nodev "+access[b.spec.Privileged]),
	}
	for i, m := range b.spec.Mounts {
		options := []string{"rbind", map[uint64]string{unix.MS_PRIVATE: "rprivate", unix.MS_SLAVE: "rslave", unix.MS_SHARED: "rshared"}[m.Propagation], access[!m.ReadOnly]}
		for name, attribute := range mountOptions() {
			if m.Attributes&attribute != 0 {
				options = append(options, name)
			}
		}
		mounts = append(mounts, specs.Mount{Type: "bind", Source: launch.Staged(b.record.Task.Dir, i), Destination: m.Destination, Options: options})
	}
	return mounts
}

func deviceKind(block bool) string {
	if block {
		return "b"
	}
	return "c"
}

func ociDevices(devices []launch.Device) (described []specs.LinuxDevice) {
	seen := map[string]bool{"/dev/ptmx": true}
	for _, d := range devices {
		if !seen[d.Path] {
			seen[d.Path] = true
			described = append(described, specs.LinuxDevice{
				Path: d.Path, Type: deviceKind(d.Mode&unix.S_IFMT == unix.S_IFBLK), Major: int64(unix.Major(d.Number)), Minor: int64(unix.Minor(d.Number)),
				FileMode: new(os.FileMode(d.Mode).Perm()), UID: &d.UID, GID: &d.GID,
			})
		}
	}
	return described
}

func (b *blueprint) ociDeviceRules() []specs.LinuxDeviceCgroup {
	rules := []specs.LinuxDeviceCgroup{{Allow: b.spec.Privileged, Access: "rwm"}}
	if b.spec.Privileged {
		return rules
	}
	number := func(n int32) *int64 {
		if n == cgroup.Any {
			return nil
		}
		return new(int64(n))
	}
	for _, rule := range b.deviceRules {
		rules = append(rules, specs.LinuxDeviceCgroup{Allow: true, Type: deviceKind(rule.Block), Major: number(rule.Major), Minor: number(rule.Minor), Access: rule.Access})
	}
	return rules
}
