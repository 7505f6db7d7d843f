// Package cdi finds what Container Device Interface files say a container needs
// for a device. The files are read at each look-up, so one that a driver has just
// written counts, and a broken one spoils only its own devices.
package cdi

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"
	specs "tags.cncf.io/container-device-interface/specs-go"

	"cluster.local/proa/internal/textfile/yamltext"
)

// Dirs returns the standard folders. A later one overrides an earlier one.
func Dirs() []string { return []string{"/etc/cdi", "/var/run/cdi"} }

type definition struct {
	files  []string // more than one is a conflict
	common *specs.ContainerEdits
	own    *specs.ContainerEdits
}

// Resolve adds up the edits for devices named as VENDOR/CLASS=NAME.
func Resolve(dirs, names []string) (edits specs.ContainerEdits, err error) {
	defined, broken := load(dirs)
	var added []*specs.ContainerEdits
	for _, name := range names {
		d, ok := defined[name]
		if !ok {
			return edits, errors.Join(fmt.Errorf("no file in %s defines the CDI device %q", strings.Join(dirs, " or "), name), broken)
		} else if len(d.files) > 1 {
			return edits, fmt.Errorf("the CDI device %q is defined twice, in %s", name, strings.Join(d.files, " and "))
		}
		for _, more := range []*specs.ContainerEdits{d.common, d.own} {
			if slices.Contains(added, more) {
				continue
			}
			if len(more.NetDevices) > 0 || more.IntelRdt != nil {
				return edits, fmt.Errorf("the CDI device %q, in %s: proa does not support netDevices or intelRdt", name, d.files[0])
			}
			added = append(added, more)
			edits.Env, edits.DeviceNodes = append(edits.Env, more.Env...), append(edits.DeviceNodes, more.DeviceNodes...)
			edits.Mounts, edits.Hooks = append(edits.Mounts, more.Mounts...), append(edits.Hooks, more.Hooks...)
			edits.AdditionalGIDs = append(edits.AdditionalGIDs, more.AdditionalGIDs...)
		}
	}
	return edits, nil
}

func load(dirs []string) (defined map[string]definition, broken error) {
	defined = map[string]definition{}
	for _, dir := range dirs {
		entries, _ := os.ReadDir(dir) // most nodes lack one or the other
		for _, entry := range entries {
			file := filepath.Join(dir, entry.Name())
			if ext := filepath.Ext(file); ext != ".json" && ext != ".yaml" {
				continue
			}
			spec, err := read(file)
			if err != nil {
				broken = errors.Join(broken, fmt.Errorf("%s is passed over: %w", file, err))
				continue
			}
			for i, device := range spec.Devices {
				name := spec.Kind + "=" + device.Name
				rivals := slices.DeleteFunc(defined[name].files, func(other string) bool { return filepath.Dir(other) != filepath.Dir(file) })
				defined[name] = definition{append(rivals, file), &spec.ContainerEdits, &spec.Devices[i].ContainerEdits}
			}
		}
	}
	return defined, broken
}

func read(file string) (*specs.Spec, error) {
	data, err := yamltext.ReadOne(file)
	if err != nil {
		return nil, err
	}
	var spec specs.Spec
	if err := yaml.UnmarshalStrict(data, &spec); err != nil {
		return nil, err
	}
	err = check(&spec.ContainerEdits)
	for i := range spec.Devices {
		err = cmp.Or(err, check(&spec.Devices[i].ContainerEdits))
	}
	if err != nil {
		return nil, err
	}
	return &spec, specs.ValidateVersion(&spec) // which panics at an empty item
}

func check(edits *specs.ContainerEdits) error {
	switch {
	case slices.ContainsFunc(edits.Env, func(variable string) bool { return strings.IndexByte(variable, '=') <= 0 }):
		return errors.New("each item of env must be NAME=VALUE")
	case slices.ContainsFunc(edits.DeviceNodes, func(d *specs.DeviceNode) bool { return d == nil || d.Path == "" }):
		return errors.New("each device node needs a path")
	case slices.ContainsFunc(edits.Mounts, func(m *specs.Mount) bool { return m == nil || m.HostPath == "" || m.ContainerPath == "" }):
		return errors.New("each mount needs a hostPath and a containerPath")
	case slices.ContainsFunc(edits.Hooks, func(h *specs.Hook) bool { return h == nil || !filepath.IsAbs(h.Path) }):
		return errors.New("each hook needs an absolute path")
	}
	return nil
}
