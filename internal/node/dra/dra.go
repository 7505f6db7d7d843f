// Package dra has resource drivers prepare the claims of this node's pods, and
// tells the runtime which CDI devices came of that.
//
// A claim is on disk before its driver hears of it, and stays there until the
// driver has unprepared it, so no crash leaves a device prepared for nobody. A
// device is not prepared for one claim while it still is for another.
package dra

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"cluster.local/proa/internal/atomicfile"
)

// Config says where a Manager works.
type Config struct {
	NodeName string
	File     string // the record
	Client   kubernetes.Interface
	// Changed is called when a pod that waits for a driver or a device may now have it.
	Changed func()
	Log     *slog.Logger
}

// A Manager serves one node.
type Manager struct {
	cfg      Config
	departed chan struct{} // has room for one

	mu      sync.Mutex
	record  record
	drivers map[string]*driver
}

type record struct {
	Drivers  []string // that may have slices for this node
	Holdings []*holding
}

// A holding is one driver's part of one claim.
type holding struct {
	Driver          string
	Namespace, Name string
	UID             types.UID
	Shares          []share
	Pods            []types.UID
	Devices         []device // as the driver prepared them
	// current means that this process had it prepared. An earlier one's work may have gone with a reboot.
	current bool
}

// A share is one allocated device.
type share struct {
	Pool, Device string
	Exclusive    bool
}

type device struct{ Requests, CDI []string }

// Open reads what an earlier agent left.
func Open(cfg Config) (*Manager, error) {
	m := &Manager{cfg: cfg, departed: make(chan struct{}, 1), drivers: map[string]*driver{}}
	data, err := os.ReadFile(cfg.File)
	if errors.Is(err, fs.ErrNotExist) {
		return m, nil
	} else if err == nil {
		err = json.Unmarshal(data, &m.record)
	}
	if err != nil {
		return nil, fmt.Errorf("read %s: %w; remove the file once no pod uses a resource claim", cfg.File, err)
	}
	return m, nil
}

// save must be called with m.mu held.
func (m *Manager) save() error {
	data, err := json.Marshal(m.record)
	if err != nil {
		return err
	}
	return atomicfile.Write(m.cfg.File, data, 0o600)
}

// Pods returns those that hold a claim.
func (m *Manager) Pods() (uids []types.UID) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, h := range m.record.Holdings {
		uids = append(uids, h.Pods...)
	}
	return uids
}

// Release unprepares the claims that only this pod holds. None of its containers may be running.
func (m *Manager) Release(ctx context.Context, pod types.UID) error {
	var failures []error
	for _, name := range m.driversOf(pod) {
		if err := m.release(ctx, m.driver(name), pod); err != nil {
			failures = append(failures, fmt.Errorf("unprepare the devices of %s: %w", name, err))
		}
	}
	return errors.Join(failures...)
}

func (m *Manager) driversOf(pod types.UID) (names []string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, h := range m.record.Holdings {
		if slices.Contains(h.Pods, pod) && !slices.Contains(names, h.Driver) {
			names = append(names, h.Driver)
		}
	}
	return names
}

func (m *Manager) release(ctx context.Context, d *driver, pod types.UID) error {
	d.turn.Lock()
	defer d.turn.Unlock()
	var last []*holding
	m.mu.Lock()
	for _, h := range m.record.Holdings {
		if h.Driver == d.name && slices.Equal(h.Pods, []types.UID{pod}) {
			last, h.current = append(last, h), false
		} else if h.Driver == d.name {
			h.Pods = slices.DeleteFunc(h.Pods, func(uid types.UID) bool { return uid == pod })
		}
	}
	m.mu.Unlock()
	done, err := d.unprepare(ctx, last)
	if len(done) > 0 {
		defer m.cfg.Changed()
	} else if err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.record.Holdings = slices.DeleteFunc(m.record.Holdings, func(h *holding) bool { return slices.Contains(done, h) })
	return errors.Join(err, m.save())
}
