package podnet

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
)

// A lease is a pod's place in the node's ranges: it has the same offset in each.
type lease struct {
	Pod       Pod
	Addresses []netip.Addr
	Ports     []HostPort
	offset    uint32
}

// leases hands out offsets in rotation, so that an address just freed rests
// while peers forget it. Each lease is a file named after its offset.
type leases struct {
	dir   string
	cidrs []netip.Prefix

	mu     sync.Mutex
	byID   map[string]lease
	taken  map[uint32]bool
	latest uint32
}

const (
	latestFile = "latest"
	// firstOffset comes after the network's own address and the gateway's.
	firstOffset = 2
)

func loadLeases(dir string, cidrs []netip.Prefix) (*leases, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	l := &leases{dir: dir, cidrs: cidrs, byID: map[string]lease{}, taken: map[uint32]bool{}}
	for _, entry := range entries {
		offset, err := strconv.ParseUint(entry.Name(), 10, 32)
		if err != nil {
			continue
		}
		held := lease{offset: uint32(offset)}
		data, err := os.ReadFile(l.path(held.offset))
		if err == nil {
			err = json.Unmarshal(data, &held)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", l.path(held.offset), err)
		}
		l.byID[held.Pod.ID], l.taken[held.offset] = held, true
	}
	text, _ := os.ReadFile(filepath.Join(dir, latestFile)) // without it, rotation starts over
	_, _ = fmt.Sscan(string(text), &l.latest)
	return l, nil
}

func (l *leases) path(offset uint32) string { return filepath.Join(l.dir, fmt.Sprint(offset)) }

// after returns the next offset in rotation, passing over the broadcast address.
func (l *leases) after(offset uint32) uint32 {
	bits := 16
	for _, cidr := range l.cidrs {
		bits = min(bits, cidr.Addr().BitLen()-cidr.Bits())
	}
	if offset < firstOffset || offset+2 >= 1<<bits {
		return firstOffset
	}
	return offset + 1
}

func nth(cidr netip.Prefix, offset uint32) netip.Addr {
	bytes := cidr.Masked().Addr().AsSlice()
	tail := bytes[len(bytes)-4:]
	binary.BigEndian.PutUint32(tail, binary.BigEndian.Uint32(tail)+offset)
	address, _ := netip.AddrFromSlice(bytes)
	return address
}

func (l *leases) acquire(pod Pod, ports []HostPort) ([]netip.Addr, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if held, ok := l.byID[pod.ID]; ok {
		return nil, fmt.Errorf("sandbox %s already has the address %s", pod.ID, held.Addresses[0])
	}
	first := l.after(l.latest)
	held := lease{Pod: pod, Ports: ports, offset: first}
	for l.taken[held.offset] {
		if held.offset = l.after(held.offset); held.offset == first {
			return nil, fmt.Errorf("all %d pod addresses of %s are in use; delete pods or add a node", len(l.taken), l.cidrs[0])
		}
	}
	for _, cidr := range l.cidrs {
		held.Addresses = append(held.Addresses, nth(cidr, held.offset))
	}
	data, err := json.Marshal(held)
	draft := filepath.Join(l.dir, "draft")
	if err == nil {
		err = os.WriteFile(draft, data, 0o600)
	}
	if err == nil {
		err = os.Rename(draft, l.path(held.offset))
	}
	if err != nil {
		return nil, err
	}
	l.byID[pod.ID], l.taken[held.offset], l.latest = held, true, held.offset
	return held.Addresses, os.WriteFile(filepath.Join(l.dir, latestFile), fmt.Append(nil, held.offset), 0o600)
}

func (l *leases) lookup(id string) (lease, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	held, ok := l.byID[id]
	return held, ok
}

func (l *leases) all() []lease {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Collect(maps.Values(l.byID))
}

func (l *leases) release(id string) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	held, ok := l.byID[id]
	if !ok {
		return nil
	}
	if err := os.Remove(l.path(held.offset)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	delete(l.byID, id)
	delete(l.taken, held.offset)
	return nil
}
