package deviceplugin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"cluster.local/proa/internal/atomicfile"
)

const recordFile = "grants.json"

type record struct {
	Resources []corev1.ResourceName // that a plugin has ever offered
	Grants    []grant
}

// A grant is one container's devices of one resource, for all its runs.
type grant struct {
	Pod       types.UID
	Container string
	Resource  corev1.ResourceName
	IDs       []string
	// Brief marks an init container's, which the pod's later containers may have too.
	Brief bool
	Setup *pluginapi.ContainerAllocateResponse
}

func (m *Manager) load() error {
	path := filepath.Join(m.dir, recordFile)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err == nil {
		err = json.Unmarshal(data, &m.record)
	}
	if err != nil {
		return fmt.Errorf("read %s: %w; remove the file once no pod uses a device", path, err)
	}
	return nil
}

// save must be called with m.mu held.
func (m *Manager) save() error {
	data, err := json.Marshal(m.record)
	if err != nil {
		return err
	}
	return atomicfile.Write(filepath.Join(m.dir, recordFile), data, 0o600)
}

// Pods returns those that hold a device.
func (m *Manager) Pods() (uids []types.UID) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, g := range m.record.Grants {
		uids = append(uids, g.Pod)
	}
	return uids
}

// Release takes back a pod's devices. No container may be using them.
func (m *Manager) Release(pod types.UID) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	before := len(m.record.Grants)
	if m.record.Grants = slices.DeleteFunc(m.record.Grants, func(g grant) bool { return g.Pod == pod }); len(m.record.Grants) == before {
		return nil
	}
	defer m.changed()
	return m.save()
}

// Equip adds to a container's configuration the devices that it asks for. An
// extended resource that no plugin has ever offered is only counted.
func (m *Manager) Equip(ctx context.Context, pod *corev1.Pod, c *corev1.Container, config *cri.ContainerConfig) error {
	m.mu.Lock()
	names := slices.Clone(m.record.Resources)
	m.mu.Unlock()
	for _, name := range names {
		count := c.Resources.Limits[name]
		if count.IsZero() {
			continue
		}
		brief := c.RestartPolicy == nil && slices.ContainsFunc(pod.Spec.InitContainers, func(init corev1.Container) bool { return init.Name == c.Name })
		setup, err := m.prepare(ctx, grant{Pod: pod.UID, Container: c.Name, Resource: name, Brief: brief}, int(count.Value()))
		if err != nil {
			return fmt.Errorf("allocate %s: %w", name, err)
		}
		apply(setup, config)
	}
	return nil
}

func (m *Manager) prepare(ctx context.Context, g grant, count int) (_ *pluginapi.ContainerAllocateResponse, err error) {
	m.granting.Lock()
	defer m.granting.Unlock()
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	m.mu.Lock()
	p := m.plugins[g.Resource]
	if p == nil || p.options == nil {
		m.mu.Unlock()
		return nil, errors.New("its device plugin is not running")
	}
	options, healthy, grants := p.options, p.healthy(), slices.Clone(m.record.Grants)
	m.mu.Unlock()
	if i := slices.IndexFunc(grants, func(old grant) bool {
		return old.Pod == g.Pod && old.Container == g.Container && old.Resource == g.Resource
	}); i >= 0 {
		g = grants[i]
	} else {
		if g.IDs, err = p.choose(ctx, options, offer(g, healthy, grants, count)); err != nil {
			return nil, err
		}
		if g, err = m.allocate(ctx, p, g); err != nil {
			return nil, err
		}
	}
	if options.PreStartRequired {
		_, err = p.PreStartContainer(ctx, &pluginapi.PreStartContainerRequest{DevicesIds: g.IDs})
	}
	return g.Setup, err
}

// offer returns the devices that a container may have. What its pod's init
// containers had comes first, since the pod was counted for those only once.
func offer(want grant, healthy []string, grants []grant, count int) *pluginapi.ContainerPreferredAllocationRequest {
	taken, reusable := map[string]bool{}, map[string]bool{}
	for _, g := range grants {
		for _, id := range g.IDs {
			if g.Resource == want.Resource && g.Pod == want.Pod && g.Brief {
				reusable[id] = true
			} else if g.Resource == want.Resource {
				taken[id] = true
			}
		}
	}
	o := &pluginapi.ContainerPreferredAllocationRequest{AllocationSize: int32(count)}
	for _, id := range healthy {
		if !taken[id] {
			o.AvailableDeviceIDs = append(o.AvailableDeviceIDs, id)
		}
		if !taken[id] && reusable[id] && len(o.MustIncludeDeviceIDs) < count {
			o.MustIncludeDeviceIDs = append(o.MustIncludeDeviceIDs, id)
		}
	}
	return o
}

func (p *plugin) choose(ctx context.Context, options *pluginapi.DevicePluginOptions, o *pluginapi.ContainerPreferredAllocationRequest) (ids []string, err error) {
	count := int(o.AllocationSize)
	if len(o.AvailableDeviceIDs) < count {
		return nil, fmt.Errorf("%d are needed, and %d are healthy and free", count, len(o.AvailableDeviceIDs))
	}
	var preferred []string
	if options.GetPreferredAllocationAvailable {
		answer, err := p.GetPreferredAllocation(ctx, &pluginapi.PreferredAllocationRequest{ContainerRequests: []*pluginapi.ContainerPreferredAllocationRequest{o}})
		if err != nil {
			return nil, err
		}
		for _, one := range answer.ContainerResponses {
			preferred = one.DeviceIDs
		}
	}
	for _, id := range slices.Concat(o.MustIncludeDeviceIDs, preferred, o.AvailableDeviceIDs) {
		if len(ids) < count && slices.Contains(o.AvailableDeviceIDs, id) && !slices.Contains(ids, id) {
			ids = append(ids, id)
		}
	}
	return ids, nil
}

func (m *Manager) allocate(ctx context.Context, p *plugin, g grant) (grant, error) {
	answer, err := p.Allocate(ctx, &pluginapi.AllocateRequest{ContainerRequests: []*pluginapi.ContainerAllocateRequest{{DevicesIds: g.IDs}}})
	if err != nil {
		return g, err
	} else if len(answer.ContainerResponses) != 1 {
		return g, fmt.Errorf("the plugin answered for %d containers, not one", len(answer.ContainerResponses))
	}
	g.Setup = answer.ContainerResponses[0]
	m.mu.Lock()
	defer m.mu.Unlock()
	m.record.Grants = append(m.record.Grants, g)
	if err = m.save(); err != nil {
		m.record.Grants = m.record.Grants[:len(m.record.Grants)-1]
	}
	return g, err
}

// apply leaves alone what the container itself sets.
func apply(setup *pluginapi.ContainerAllocateResponse, config *cri.ContainerConfig) {
	for _, name := range slices.Sorted(maps.Keys(setup.GetEnvs())) {
		if !slices.ContainsFunc(config.Envs, func(own *cri.KeyValue) bool { return own.Key == name }) {
			config.Envs = append(config.Envs, &cri.KeyValue{Key: name, Value: []byte(setup.Envs[name])})
		}
	}
	for key, value := range setup.GetAnnotations() {
		if _, set := config.Annotations[key]; !set {
			config.Annotations[key] = value
		}
	}
	for _, mount := range setup.GetMounts() {
		config.Mounts = append(config.Mounts, &cri.Mount{ContainerPath: mount.ContainerPath, HostPath: mount.HostPath, Readonly: mount.ReadOnly})
	}
	for _, device := range setup.GetDevices() {
		config.Devices = append(config.Devices, &cri.Device{ContainerPath: device.ContainerPath, HostPath: device.HostPath, Permissions: device.Permissions})
	}
	for _, device := range setup.GetCdiDevices() {
		config.CDIDevices = append(config.CDIDevices, &cri.CDIDevice{Name: device.Name})
	}
}
