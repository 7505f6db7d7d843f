package podnet

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"
)

// leases hands out addresses in rotation, so that one just freed rests while
// peers forget it. Each lease is a symbolic link from the address to its
// holder, which one system call makes whole or not at all.
type leases struct {
	dir  string
	cidr netip.Prefix

	mu     sync.Mutex
	byID   map[string]netip.Addr
	taken  map[netip.Addr]Pod
	latest netip.Addr
}

const latestFile = "latest"

func loadLeases(dir string, cidr netip.Prefix) (*leases, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	l := &leases{dir: dir, cidr: cidr, byID: map[string]netip.Addr{}, taken: map[netip.Addr]Pod{}, latest: Gateway(cidr)}
	for _, entry := range entries {
		address, err := netip.ParseAddr(entry.Name())
		if err != nil {
			continue
		}
		holder, err := os.Readlink(l.path(address))
		if err != nil {
			return nil, err
		}
		var pod Pod
		_, _ = fmt.Sscan(holder, &pod.ID, &pod.Namespace, &pod.Name, &pod.PodUID) // all but the ID may be empty
		l.byID[pod.ID], l.taken[address] = address, pod
	}
	text, _ := os.ReadFile(filepath.Join(dir, latestFile)) // without it, rotation starts over
	if latest, err := netip.ParseAddr(string(text)); err == nil && cidr.Contains(latest) {
		l.latest = latest
	}
	return l, nil
}

func (l *leases) path(address netip.Addr) string { return filepath.Join(l.dir, address.String()) }

// after returns the next address in rotation, passing over the network's own,
// the gateway's and the broadcast address.
func (l *leases) after(address netip.Addr) netip.Addr {
	if next := address.Next(); l.cidr.Contains(next.Next()) {
		return next
	}
	return Gateway(l.cidr).Next()
}

func (l *leases) acquire(pod Pod) (netip.Addr, error) {
	id := pod.ID
	l.mu.Lock()
	defer l.mu.Unlock()
	if address, ok := l.byID[id]; ok {
		return netip.Addr{}, fmt.Errorf("sandbox %s already has the address %s", id, address)
	}
	first := l.after(l.latest)
	address := first
	for l.taken[address].ID != "" {
		if address = l.after(address); address == first {
			return netip.Addr{}, fmt.Errorf("all %d pod addresses of %s are in use; delete pods or add a node", len(l.taken), l.cidr)
		}
	}
	if err := os.Symlink(strings.Join([]string{id, pod.Namespace, pod.Name, pod.PodUID}, " "), l.path(address)); err != nil {
		return netip.Addr{}, err
	}
	l.byID[id], l.taken[address], l.latest = address, pod, address
	return address, os.WriteFile(filepath.Join(l.dir, latestFile), []byte(address.String()), 0o600)
}

func (l *leases) lookup(id string) (netip.Addr, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	address, ok := l.byID[id]
	return address, ok
}

func (l *leases) release(id string) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	address, ok := l.byID[id]
	if !ok {
		return nil
	}
	if err := os.Remove(l.path(address)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	delete(l.byID, id)
	delete(l.taken, address)
	return nil
}
