package runtime

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
	cdispec "tags.cncf.io/container-device-interface/specs-go"

	"cluster.local/proa/internal/node/cdi"
	"cluster.local/proa/internal/node/launch"
)

// withCDI returns a configuration that has the variables and mounts of its CDI devices, and all of their edits.
func withCDI(config *cri.ContainerConfig) (_ *cri.ContainerConfig, edits cdispec.ContainerEdits, err error) {
	var names []string
	for _, device := range config.GetCDIDevices() {
		names = append(names, device.GetName())
	}
	for _, key := range slices.Sorted(maps.Keys(config.GetAnnotations())) {
		if strings.HasPrefix(key, "cdi.k8s.io/") { // how older device plugins ask
			names = append(names, strings.Split(config.Annotations[key], ",")...)
		}
	}
	if len(names) == 0 {
		return config, edits, nil
	}
	if edits, err = cdi.Resolve(cdi.Dirs(), names); err != nil {
		return nil, edits, err
	}
	config = proto.CloneOf(config)
	for _, variable := range edits.Env {
		name, value, _ := strings.Cut(variable, "=")
		config.Envs = append(config.Envs, &cri.KeyValue{Key: name, Value: []byte(value)})
	}
	for _, wanted := range edits.Mounts {
		m, err := cdiMount(wanted)
		if err != nil {
			return nil, edits, fmt.Errorf("the CDI mount at %s: %w", wanted.ContainerPath, err)
		}
		config.Mounts = append(slices.DeleteFunc(config.Mounts, func(old *cri.Mount) bool { return old.ContainerPath == m.ContainerPath }), m)
	}
	return config, edits, nil
}

func cdiMount(wanted *cdispec.Mount) (*cri.Mount, error) {
	if !slices.Contains([]string{"", "bind", "none"}, wanted.Type) {
		return nil, fmt.Errorf("proa supports only bind mounts, and not the type %q", wanted.Type)
	}
	m := &cri.Mount{HostPath: wanted.HostPath, ContainerPath: wanted.ContainerPath}
	for _, option := range wanted.Options {
		switch option {
		case "bind", "rbind", "rw", "private", "rprivate", "relatime", "exec", "dev", "suid":
		case "ro", "rro":
			m.Readonly, m.RecursiveReadOnly = true, option == "rro"
		case "slave", "rslave":
			m.Propagation = cri.MountPropagation_PROPAGATION_HOST_TO_CONTAINER
		case "shared", "rshared":
			m.Propagation = cri.MountPropagation_PROPAGATION_BIDIRECTIONAL
		default:
			m.MountOptions = append(m.MountOptions, option) // renderMount refuses one that it does not know
		}
	}
	return m, nil
}

// addCDI applies the edits that withCDI has not.
func (b *blueprint) addCDI(edits cdispec.ContainerEdits, s *sandbox) error {
	for _, node := range edits.DeviceNodes {
		d, err := cdiDevice(node, b.spec.User)
		if err != nil {
			return err
		}
		b.spec.Devices = append(slices.DeleteFunc(b.spec.Devices, func(old launch.Device) bool { return old.Path == d.Path }), d)
		if access := cmp.Or(node.Permissions, "rwm"); access == "none" || d.Mode&unix.S_IFMT == unix.S_IFIFO {
			continue
		} else if strings.Trim(access, "rwm") != "" {
			return fmt.Errorf("device %s: the permissions %q must be some of r, w and m", d.Path, access)
		}
		b.deviceRules = append(b.deviceRules, ruleFor(d, cmp.Or(node.Permissions, "rwm")))
	}
	for _, group := range edits.AdditionalGIDs {
		if group != 0 && !slices.Contains(b.spec.User.Groups, group) {
			b.spec.User.Groups = append(b.spec.User.Groups, group)
		}
	}
	for _, hook := range edits.Hooks {
		if err := b.addHook(hook, s.OCIProgram != ""); err != nil {
			return err
		}
	}
	return nil
}

// cdiDevice fills in from the host's node what the file leaves out. Unless it names an owner, that is the container's user.
func cdiDevice(node *cdispec.DeviceNode, user launch.User) (d launch.Device, err error) {
	kind, known := map[string]uint32{"b": unix.S_IFBLK, "c": unix.S_IFCHR, "u": unix.S_IFCHR, "p": unix.S_IFIFO}[node.Type]
	d = launch.Device{Mode: kind | 0o666, Number: unix.Mkdev(uint32(node.Major), uint32(node.Minor))}
	if !known || node.Major == 0 && kind != unix.S_IFIFO {
		if d, err = hostDevice(cmp.Or(node.HostPath, node.Path)); err != nil {
			return d, err
		} else if node.Type != "" && d.Mode&unix.S_IFMT != kind {
			return d, fmt.Errorf("%s is not a device of the type %q", d.Path, node.Type)
		}
	}
	if node.FileMode != nil {
		d.Mode = d.Mode&unix.S_IFMT | uint32(node.FileMode.Perm())
	}
	owner := func(given *uint32, own string) uint32 {
		id, _ := strconv.ParseUint(own, 10, 32) // a user given by name leaves it to root
		return *cmp.Or(given, new(uint32(id)))
	}
	d.Path, d.UID, d.GID = filepath.Join("/", node.Path), owner(node.UID, user.Name), owner(node.GID, user.Group)
	return d, nil
}

func (b *blueprint) addHook(hook *cdispec.Hook, delegated bool) error {
	if hook.HookName == "createContainer" && !delegated {
		b.spec.Hooks = append(b.spec.Hooks, launch.Hook{Path: hook.Path, Args: hook.Args, Env: hook.Env, Timeout: *cmp.Or(hook.Timeout, new(0))})
		return nil
	}
	b.hooks = cmp.Or(b.hooks, &specs.Hooks{})
	stage := map[string]*[]specs.Hook{
		"prestart": &b.hooks.CreateRuntime, "createRuntime": &b.hooks.CreateRuntime, "createContainer": &b.hooks.CreateContainer,
		"startContainer": &b.hooks.StartContainer, "poststart": &b.hooks.Poststart, "poststop": &b.hooks.Poststop,
	}[hook.HookName]
	if stage == nil {
		return fmt.Errorf("a CDI device has a hook of the unknown kind %q", hook.HookName)
	} else if !delegated {
		return fmt.Errorf("a CDI device has a %s hook, and the built-in runtime runs only createContainer hooks; give the pod a RuntimeClass with the handler runc or crun", hook.HookName)
	}
	*stage = append(*stage, specs.Hook{Path: hook.Path, Args: hook.Args, Env: hook.Env, Timeout: hook.Timeout})
	return nil
}
