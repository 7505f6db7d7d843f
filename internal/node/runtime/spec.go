package runtime

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"cluster.local/proa/internal/node/cgroup"
	"cluster.local/proa/internal/node/image"
	"cluster.local/proa/internal/node/keeper"
	"cluster.local/proa/internal/node/launch"
	"cluster.local/proa/internal/node/seccomp"
)

// blueprint is all that follows from a container's configuration.
type blueprint struct {
	spec        launch.Spec
	deviceRules []cgroup.DeviceRule
	seccomp     *seccomp.Profile
	hooks       *specs.Hooks // for another runtime
	record      containerRecord
}

// render checks a configuration and translates it. It changes nothing.
func (r *Runtime) render(ctx context.Context, id string, s *sandbox, config *cri.ContainerConfig, images map[string]image.Image) (b blueprint, err error) {
	img := images[config.GetImage().GetImage()]
	b.spec = launch.Spec{Layers: r.cfg.Images.Folders(img), Scratch: r.scratchDir(id), Namespaces: s.namespacePaths(), Cgroup: s.cgroup.Child(id)}
	b.spec.Writable = slices.Sorted(maps.Keys(img.Config.Volumes))
	hostname, err := s.hostname()
	if err != nil {
		return b, err
	}
	equipped, edits, err := withCDI(config)
	if err != nil {
		return b, err
	}
	if b.spec.Process, err = renderProcess(equipped, img.Config, hostname); err != nil {
		return b, err
	}
	if b.spec.User, err = renderUser(config.GetLinux().GetSecurityContext(), img.Config.User); err != nil {
		return b, err
	}
	if err := r.secure(&b, s, config.GetLinux()); err != nil {
		return b, err
	}
	if b.spec.Mounts, err = r.renderMounts(s, equipped.GetMounts(), images, b.spec.ReadOnlyRoot); err != nil {
		return b, err
	}
	if b.spec.Devices, b.deviceRules, err = renderDevices(config, b.spec.Privileged); err != nil {
		return b, err
	}
	if err := b.addCDI(edits, s); err != nil {
		return b, err
	}
	if err := b.doWithoutRoot(s, config); err != nil {
		return b, err
	}
	if b.record.Task, err = r.renderTask(ctx, id, s, config); err != nil {
		return b, err
	}
	signal := cmp.Or(img.Config.StopSignal, "SIGTERM")
	if config.GetStopSignal() != cri.Signal_SIGNAL_RUNTIME_DEFAULT {
		signal = strings.TrimPrefix(config.GetStopSignal().String(), "SIGNAL_")
	}
	if b.record.StopSignal, err = parseSignal(signal); err != nil {
		return b, err
	}
	for _, m := range config.GetMounts() {
		if name := m.GetImage().GetImage(); name != "" {
			m.Image.ImageRef = images[name].ID
		}
	}
	b.record.SandboxID = s.id
	b.record.Status = &cri.ContainerStatus{
		Id: id, Metadata: config.Metadata, State: cri.ContainerState_CONTAINER_CREATED, CreatedAt: time.Now().UnixNano(),
		Image: config.Image, ImageId: img.ID, ImageRef: imageRef(img),
		Labels: config.Labels, Annotations: config.Annotations, Mounts: config.Mounts, LogPath: b.record.Task.LogPath,
		Resources:  &cri.ContainerResources{Linux: config.GetLinux().GetResources()},
		StopSignal: cri.Signal(cri.Signal_value["SIGNAL_"+cmp.Or(unix.SignalName(b.record.StopSignal), signal)]),
	}
	if err := b.mapUsers(s, config); err != nil || s.OCIProgram == "" {
		return b, err
	}
	return b, b.delegate(s, hostname)
}

func renderProcess(config *cri.ContainerConfig, defaults image.Config, hostname string) (launch.Process, error) {
	command, args := config.GetCommand(), config.GetArgs()
	if len(command) == 0 {
		if len(args) == 0 {
			args = defaults.Cmd
		}
		if !slices.Equal(defaults.Entrypoint, []string{""}) { // how a Dockerfile clears it
			command = defaults.Entrypoint
		}
	}
	p := launch.Process{
		Args: slices.Concat(command, args), TTY: config.GetTty(),
		Dir: filepath.Join("/", cmp.Or(config.GetWorkingDir(), defaults.WorkingDir)),
	}
	if len(p.Args) == 0 {
		return p, errors.New("no command specified, by the container or its image")
	}
	variables := []string{"PATH=" + image.DefaultPath, "HOSTNAME=" + hostname}
	if p.TTY {
		variables = append(variables, "TERM=xterm")
	}
	variables = append(variables, defaults.Env...)
	for _, variable := range config.GetEnvs() {
		variables = append(variables, variable.GetKey()+"="+string(variable.GetValue()))
	}
	position := map[string]int{}
	for _, variable := range variables {
		name, _, _ := strings.Cut(variable, "=")
		if strings.ContainsRune(variable, 0) {
			return p, fmt.Errorf("the environment variable %q contains a NUL byte", name)
		}
		if i, repeated := position[name]; repeated {
			p.Env[i] = variable
			continue
		}
		position[name] = len(p.Env)
		p.Env = append(p.Env, variable)
	}
	return p, nil
}

func (r *Runtime) renderTask(ctx context.Context, id string, s *sandbox, config *cri.ContainerConfig) (task keeper.Task, err error) {
	task = keeper.Task{
		Dir: r.containerDir(id), Mode: launch.Container, Cgroup: s.cgroup.Child(id), Clone: unix.CLONE_NEWNS,
		Stdin: config.GetStdin(), StdinOnce: config.GetStdinOnce(), TTY: config.GetTty(), Rotation: r.cfg.Rotation,
	}
	if dir, file := s.Config.GetLogDirectory(), config.GetLogPath(); dir != "" && file != "" {
		task.LogPath = filepath.Join(dir, file)
	}
	switch options := cmp.Or(config.GetLinux().GetSecurityContext().GetNamespaceOptions(), s.options()); options.GetPid() {
	case cri.NamespaceMode_NODE:
	case cri.NamespaceMode_POD:
		if task.PIDOf = s.Init; s.Init.PID == 0 {
			err = errors.New("the container asks for the pod's PID namespace, but the sandbox has none")
		}
	case cri.NamespaceMode_TARGET:
		var target *container
		if target, task.PIDOf, err = r.running(ctx, options.GetTargetId()); err == nil && target.sandbox != s {
			err = fmt.Errorf("the target container %s is in another pod", target.id)
		} else if err == nil && s.OCIProgram != "" {
			task.PIDOf.PID, err = launch.OCIProcess(target.Task.Dir)
		}
	default:
		task.Clone |= unix.CLONE_NEWPID
	}
	return task, err
}

// parseSignal reads a number, or a name such as TERM, SIGQUIT or SIGRTMIN+3.
func parseSignal(text string) (unix.Signal, error) {
	const firstRealTime, lastRealTime = 34, 64
	name := strings.NewReplacer("PLUS", "+", "MINUS", "-").Replace(strings.TrimPrefix(strings.ToUpper(text), "SIG"))
	name = cmp.Or(map[string]string{"CLD": "CHLD", "IOT": "ABRT", "POLL": "IO"}[name], name)
	if signal := unix.SignalNum("SIG" + name); signal != 0 {
		return signal, nil
	}
	base := 0
	if offset, ok := strings.CutPrefix(name, "RTMIN"); ok {
		base, name = firstRealTime, cmp.Or(offset, "0")
	} else if offset, ok := strings.CutPrefix(name, "RTMAX"); ok {
		base, name = lastRealTime, cmp.Or(offset, "0")
	}
	if n, err := strconv.Atoi(name); err == nil && base+n > 0 && base+n <= lastRealTime {
		return unix.Signal(base + n), nil
	}
	return 0, fmt.Errorf("the stop signal %q is unknown", text)
}
