// Package verdict lets a process judge TCP connections by the node's
// NetworkPolicies, where the kernel cannot see their real port.
//
// The enforcer replaces a file before it changes the kernel's rules, and a
// reader checks for that at each use, so the two never disagree for long. The
// file outlasts the enforcer, as the kernel's rules do.
package verdict

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"cluster.local/proa/internal/atomicfile"
)

// File is the name of the rules in a node's run directory.
const File = "network-policy.json"

// Rules decide new connections. In each direction the first rule that matches
// decides, and what no rule matches is allowed. Nil allows everything.
type Rules struct{ Ingress, Egress []Rule }

// A Rule matches a range of TCP ports.
type Rule struct {
	From, To    Addresses
	First, Last uint16
	Allow       bool
}

// Addresses are some pods, or a block less its exceptions, or, if zero, any.
type Addresses struct {
	Pods   []netip.Addr   `json:",omitempty"`
	Block  netip.Prefix   `json:",omitzero"`
	Except []netip.Prefix `json:",omitempty"`
}

// Contain reports whether an address is one of them.
func (a Addresses) Contain(address netip.Addr) bool {
	if a.Block.IsValid() {
		return a.Block.Contains(address) && !slices.ContainsFunc(a.Except, func(p netip.Prefix) bool { return p.Contains(address) })
	}
	return len(a.Pods) == 0 || slices.Contains(a.Pods, address)
}

// MayLeave judges a connection by the policies of its source.
func (r *Rules) MayLeave(from netip.Addr, to netip.AddrPort) bool {
	return r == nil || passes(r.Egress, from, to)
}

// MayEnter judges a connection by the policies of its destination.
func (r *Rules) MayEnter(from netip.Addr, to netip.AddrPort) bool {
	return r == nil || passes(r.Ingress, from, to)
}

func passes(rules []Rule, from netip.Addr, to netip.AddrPort) bool {
	for _, r := range rules {
		if r.First <= to.Port() && to.Port() <= r.Last && r.From.Contain(from) && r.To.Contain(to.Addr()) {
			return r.Allow
		}
	}
	return true
}

// Publish replaces the file at path.
func (r *Rules) Publish(path string) error {
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return atomicfile.Replace(path, data, 0o600)
}

// A Reader follows the file at Path. It is safe for concurrent use.
type Reader struct {
	Path string

	mu    sync.Mutex
	file  *os.File // has no name left once it is replaced
	rules *Rules
}

// Current returns the latest rules, or nil if another pod network enforces the policies.
func (r *Reader) Current() (*Rules, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.file != nil {
		var stat unix.Stat_t
		if unix.Fstat(int(r.file.Fd()), &stat) == nil && stat.Nlink > 0 {
			return r.rules, nil
		}
		r.file.Close()
		r.file = nil
	}
	file, err := os.Open(r.Path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	rules := &Rules{}
	if err == nil {
		err = json.NewDecoder(file).Decode(rules)
	}
	if err != nil {
		file.Close()
		return nil, fmt.Errorf("read the node's NetworkPolicies: %w", err)
	}
	r.file, r.rules = file, rules
	return rules, nil
}
