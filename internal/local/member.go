package local

import (
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"cluster.local/proa/internal/daemon"
	"cluster.local/proa/internal/join"
	rolenode "cluster.local/proa/internal/role/node"
)

// maxNodes is how many fit on the subnet below the LoadBalancer addresses.
const maxNodes = firstPoolByte - nodeBytes - 1

// A member is a node of a cluster, as its record has it.
type member struct {
	Number int  `json:"number"`
	Server bool `json:"server,omitzero"`
}

func (m member) name() string { return "node" + strconv.Itoa(m.Number) }

func (m member) role() string {
	if m.Server {
		return rolenode.ServerRole
	}
	return rolenode.AgentRole
}

// roles are the processes that may live in its namespaces.
func (m member) roles() []string { return []string{m.role(), "keeper", "proxy"} }

func (m member) lastByte() byte { return byte(nodeBytes + m.Number) }

func (c *Cluster) dataDir(m member) string { return c.path("nodes", m.name(), "lib", "proa") }
func (c *Cluster) logDir(m member) string  { return c.path("nodes", m.name(), "log", "proa") }
func (c *Cluster) logPath(m member) string { return filepath.Join(c.logDir(m), m.role()+".log") }

// nodeRunDir is the host's view of a node's /run/proa.
func (c *Cluster) nodeRunDir(m member) string { return c.path("run", m.name(), "proa") }

// cgroupName is the same at every start, and differs in a copy of the data directory.
func (c *Cluster) cgroupName(m member) string {
	var dir unix.Stat_t
	_ = unix.Stat(c.Dir, &dir) // it is locked, and so there
	return fmt.Sprintf("proa-%s-%x-%s", c.ID, dir.Ino, m.name())
}

func (c *Cluster) serverAddress(m member) string {
	return netip.AddrPortFrom(addressIn(c.Subnet, m.lastByte()), join.Port).String()
}

// runs tells whether a node's main process lives.
func (c *Cluster) runs(m member) bool {
	pid, _ := daemon.Find(c.nodeRunDir(m), m.role())
	return pid != 0
}

// joined tells whether a node can start without a token. The first never needs one.
func (c *Cluster) joined(m member) bool {
	return m == c.Nodes[0] && m.Server || exists(filepath.Join(c.dataDir(m), join.StateFile))
}

func filter(members []member, wanted func(member) bool) []member {
	return slices.DeleteFunc(slices.Clone(members), func(m member) bool { return !wanted(m) })
}

// servers returns those that have joined.
func (c *Cluster) servers() []member {
	return filter(c.Nodes, func(m member) bool { return m.Server && c.joined(m) })
}

// named returns the members with the names.
func (c *Cluster) named(names []string) (found []member, err error) {
	var all []string
	for _, m := range c.Nodes {
		if all = append(all, m.name()); slices.Contains(names, m.name()) {
			found = append(found, m)
		}
	}
	for _, name := range names {
		if !slices.Contains(all, name) {
			return nil, fmt.Errorf("the cluster has no node %q; it has %s", name, strings.Join(all, ", "))
		}
	}
	return found, nil
}

// enlist adds a member, with the lowest free number, to the record in memory.
func (c *Cluster) enlist(server bool) (member, error) {
	for number := 1; number <= maxNodes; number++ {
		if !slices.ContainsFunc(c.Nodes, func(m member) bool { return m.Number == number }) {
			c.Nodes = append(c.Nodes, member{number, server})
			return member{number, server}, nil
		}
	}
	return member{}, fmt.Errorf("a local cluster has room for %d nodes; for more, see --simulated-nodes", maxNodes)
}

// grow enlists members until there are so many, and so many servers among them. Zero leaves a count as it is.
func (c *Cluster) grow(nodes, servers int) (err error) {
	have := len(filter(c.Nodes, func(m member) bool { return m.Server }))
	least := len(c.Nodes) + max(servers-have, 0)
	switch {
	case nodes < 0 || servers < 0:
		return fmt.Errorf("a cluster cannot have %d nodes or servers", min(nodes, servers))
	case c.APIOnly && max(nodes, servers) > 1:
		return errAPIOnly
	case nodes != 0 && nodes < servers:
		return fmt.Errorf("--nodes %d counts the servers too, and so is less than --servers %d", nodes, servers)
	case servers != 0 && servers < have, nodes != 0 && nodes < least:
		return fmt.Errorf("the cluster has %d nodes, %d of them servers; remove one with `proa node rm`", len(c.Nodes), have)
	}
	for ; err == nil && len(c.Nodes) < max(nodes, least); have++ {
		_, err = c.enlist(have < servers)
	}
	return err
}
