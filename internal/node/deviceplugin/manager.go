// Package deviceplugin is the node's side of the device plugin API.
//
// A device belongs to one pod at a time. Its grant is on disk before a container
// gets it, so a restart of the agent never gives it out twice.
package deviceplugin

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation"
	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"cluster.local/proa/internal/panics"
)

// patience bounds each call to a plugin.
const patience = 30 * time.Second

// A Manager keeps the plugins of one node.
type Manager struct {
	pluginapi.UnimplementedRegistrationServer
	dir     string
	changed func()
	log     *slog.Logger

	life      context.Context
	following sync.WaitGroup
	granting  sync.Mutex // held from choosing devices until their grant is recorded

	mu      sync.Mutex
	plugins map[corev1.ResourceName]*plugin
	record  record
}

type plugin struct {
	pluginapi.DevicePluginClient
	stop func()
	// These are guarded by Manager.mu, and set once the plugin has listed its devices.
	options *pluginapi.DevicePluginOptions
	devices []*pluginapi.Device
}

// Open reads what an earlier manager recorded in dir. changed is called when
// Resources has a new answer.
func Open(dir string, changed func(), log *slog.Logger) (*Manager, error) {
	m := &Manager{dir: dir, changed: changed, log: log, plugins: map[corev1.ResourceName]*plugin{}}
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return nil, err
	}
	return m, m.load()
}

// Run takes registrations until ctx is cancelled.
func (m *Manager) Run(ctx context.Context) error {
	entries, _ := os.ReadDir(m.dir) // if it fails, so does Listen
	for _, entry := range entries {
		if entry.Type() == fs.ModeSocket {
			os.Remove(filepath.Join(m.dir, entry.Name())) // which tells a plugin to register again
		}
	}
	listener, err := net.Listen("unix", filepath.Join(m.dir, filepath.Base(pluginapi.KubeletSocket)))
	if err != nil {
		return fmt.Errorf("listen for device plugins: %w", err)
	}
	m.life = ctx
	server := grpc.NewServer(grpc.WaitForHandlers(true), grpc.UnaryInterceptor(panics.Unary))
	pluginapi.RegisterRegistrationServer(server, m)
	defer m.following.Wait()
	defer context.AfterFunc(ctx, server.Stop)()
	if err := server.Serve(listener); !errors.Is(err, grpc.ErrServerStopped) {
		return err
	}
	return nil
}

// Register takes a plugin in place of any earlier one for its resource.
func (m *Manager) Register(_ context.Context, r *pluginapi.RegisterRequest) (*pluginapi.Empty, error) {
	domain, _, qualified := strings.Cut(r.ResourceName, "/")
	switch {
	case r.Version != pluginapi.Version:
		return nil, fmt.Errorf("the node speaks version %s of the device plugin API, not %q", pluginapi.Version, r.Version)
	case !qualified || strings.HasSuffix("."+domain, ".kubernetes.io") || len(validation.IsQualifiedName("requests."+r.ResourceName)) > 0:
		return nil, fmt.Errorf("the resource name %q is not like example.com/device", r.ResourceName)
	case !filepath.IsLocal(r.Endpoint):
		return nil, fmt.Errorf("the endpoint %q is not the name of a socket in %s", r.Endpoint, m.dir)
	}
	conn, err := grpc.NewClient("unix:"+filepath.Join(m.dir, r.Endpoint), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(m.life)
	name, p := corev1.ResourceName(r.ResourceName), &plugin{DevicePluginClient: pluginapi.NewDevicePluginClient(conn), stop: stop}
	m.mu.Lock()
	defer m.mu.Unlock()
	if earlier := m.plugins[name]; earlier != nil {
		earlier.stop()
	}
	m.plugins[name] = p
	m.following.Go(func() {
		defer conn.Close()
		defer stop()
		if err := m.follow(ctx, name, p); ctx.Err() == nil {
			m.log.Warn("device plugin lost", "resource", name, "error", err)
		}
		m.mu.Lock()
		if m.plugins[name] == p {
			delete(m.plugins, name)
		}
		m.mu.Unlock()
		m.changed()
	})
	return &pluginapi.Empty{}, nil
}

func (m *Manager) follow(ctx context.Context, name corev1.ResourceName, p *plugin) error {
	asking, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	options, err := p.GetDevicePluginOptions(asking, &pluginapi.Empty{}, grpc.WaitForReady(true))
	if err != nil {
		return err
	}
	lists, err := p.ListAndWatch(ctx, &pluginapi.Empty{})
	for err == nil {
		var list *pluginapi.ListAndWatchResponse
		if list, err = lists.Recv(); err != nil {
			break
		}
		m.mu.Lock()
		p.options, p.devices = options, list.Devices
		if !slices.Contains(m.record.Resources, name) {
			m.record.Resources = append(m.record.Resources, name)
			err = m.save()
		}
		m.mu.Unlock()
		m.changed()
	}
	return err
}

// healthy must be called with Manager.mu held.
func (p *plugin) healthy() (ids []string) {
	for _, device := range p.devices {
		if device.Health == pluginapi.Healthy {
			ids = append(ids, device.ID)
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

// Resources counts the devices, and those that work. A resource whose plugin is away has none.
func (m *Manager) Resources() (capacity, allocatable corev1.ResourceList) {
	m.mu.Lock()
	defer m.mu.Unlock()
	capacity, allocatable = corev1.ResourceList{}, corev1.ResourceList{}
	for _, name := range m.record.Resources {
		var all, healthy int
		if p := m.plugins[name]; p != nil {
			all, healthy = len(p.devices), len(p.healthy())
		}
		capacity[name], allocatable[name] = *resource.NewQuantity(int64(all), resource.DecimalSI), *resource.NewQuantity(int64(healthy), resource.DecimalSI)
	}
	return capacity, allocatable
}
