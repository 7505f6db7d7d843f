// Package csi is the node's side of the Container Storage Interface.
//
// A publication is on disk before its driver hears of it, and is forgotten only once
// the driver has undone it. So an agent that dies at any step leaks no mount: the
// next one repeats the calls, which the specification makes harmless. A volume
// has one call at a time, and the Node lists it as in use from before the first
// until after the last.
package csi

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"

	"cluster.local/proa/internal/storage"
)

const (
	// PodFolder holds a folder for each CSI volume, in a pod's own.
	PodFolder  = "volumes/kubernetes.io~csi"
	recordFile = "vol_data.json"
)

// Config is a manager's access to its node.
type Config struct {
	NodeName string
	RootDir  string // the kubelet's, which drivers mount at the same path
	Client   kubernetes.Interface
	// Node returns the Node as last heard of, or nil.
	Node func() *corev1.Node
	// Report stores the Node's status, with InUse as it is by then.
	Report func(context.Context) (*corev1.Node, error)
	// Released is called when InUse has shrunk, and Arrived when a driver has come.
	Released, Arrived func()
}

// A Manager keeps the drivers of one node, and what they have mounted.
type Manager struct {
	Config
	announcing sync.Mutex // held while the API is told of a driver

	mu           sync.Mutex
	drivers      map[string][]*driver     // by name, the newest last
	publications map[string]publication   // by folder
	busy         map[string]chan struct{} // by volume; closed when its call is over
	nodeChanged  chan struct{}            // closed and replaced
}

// A publication is one volume in one pod.
type publication struct {
	Driver string `json:"driverName"`
	Handle string `json:"volumeHandle"`
	// Staging is empty if the driver does not stage the volume.
	Staging  string `json:"stagingPath,omitempty"`
	Attached bool   `json:"attached,omitempty"`
	Label    string `json:"seLinuxMountContext,omitempty"`
	// recorded means that it is on disk, and so the driver may know of it.
	recorded bool
	// grown is the size that the driver has given it, and refused one that it cannot while the volume is published.
	grown, refused int64
}

func (p publication) volume() corev1.UniqueVolumeName { return storage.UniqueName(p.Driver, p.Handle) }

// Open reads what an earlier manager recorded.
func Open(cfg Config) (*Manager, error) {
	m := &Manager{Config: cfg, drivers: map[string][]*driver{}, publications: map[string]publication{}, busy: map[string]chan struct{}{}, nodeChanged: make(chan struct{})}
	records, _ := filepath.Glob(filepath.Join(cfg.RootDir, "pods", "*", PodFolder, "*", recordFile)) // the pattern is sound
	for _, path := range records {
		p := publication{recorded: true}
		data, err := os.ReadFile(path)
		if err == nil {
			err = json.Unmarshal(data, &p)
		}
		if err != nil {
			return nil, fmt.Errorf("read %s: %w; unmount the volume beside it by hand, and remove the file", path, err)
		}
		m.publications[filepath.Dir(path)] = p
	}
	return m, nil
}

// InUse returns the volumes that must not be detached.
func (m *Manager) InUse() []corev1.UniqueVolumeName {
	m.mu.Lock()
	defer m.mu.Unlock()
	used := map[corev1.UniqueVolumeName]bool{}
	for _, p := range m.publications {
		if p.Attached {
			used[p.volume()] = true
		}
	}
	return slices.Sorted(maps.Keys(used))
}

// NodeChanged tells the manager that Config.Node has a new answer.
func (m *Manager) NodeChanged() {
	m.mu.Lock()
	defer m.mu.Unlock()
	close(m.nodeChanged)
	m.nodeChanged = make(chan struct{})
}

// hold waits for a volume's turn.
func (m *Manager) hold(ctx context.Context, volume corev1.UniqueVolumeName) (release func(), err error) {
	for {
		m.mu.Lock()
		over, taken := m.busy[string(volume)]
		if !taken {
			over = make(chan struct{})
			m.busy[string(volume)] = over
		}
		m.mu.Unlock()
		if !taken {
			return func() {
				m.mu.Lock()
				defer m.mu.Unlock()
				delete(m.busy, string(volume))
				close(over)
			}, nil
		}
		select {
		case <-over:
		case <-ctx.Done():
			return nil, fmt.Errorf("wait for another pod's call to the driver: %w", ctx.Err())
		}
	}
}

// sharers returns the other publications of the volume in a folder that its driver may know of.
func (m *Manager) sharers(dir string, p publication) (others []publication) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for where, other := range m.publications {
		if where != dir && other.recorded && other.volume() == p.volume() {
			others = append(others, other)
		}
	}
	return others
}

func (m *Manager) publication(dir string) (publication, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	p, ok := m.publications[dir]
	return p, ok
}

func (m *Manager) note(dir string, p publication) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.publications[dir] = p
}
