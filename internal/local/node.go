package local

import (
	"errors"
	"fmt"
	"os"
	"os/exec"

	"golang.org/x/sys/unix"

	"cluster.local/proa/internal/daemon"
	"cluster.local/proa/internal/netns"
	"cluster.local/proa/internal/network/relay"
)

// Where a node finds what it shares with the host.
const (
	nodeRelayDir   = "/run/proa/relay"
	nodeResolvConf = "/run/proa/resolv.conf"
)

// A node is a pair of open namespaces.
type node struct{ net, mnt *os.File }

func openNode(process string) (*node, error) {
	net, netErr := os.Open(process + "/ns/net")
	mnt, mntErr := os.Open(process + "/ns/mnt")
	n := &node{net, mnt}
	if err := errors.Join(netErr, mntErr); err != nil {
		n.close()
		return nil, err
	}
	return n, nil
}

func (n *node) close() {
	n.net.Close()
	n.mnt.Close()
}

// findNode returns the namespaces of any process of the node, or nil if none lives.
func (c *Cluster) findNode(m member) *node {
	if c.runDir() == "" {
		return nil
	}
	for _, role := range m.roles() {
		if pid, _ := daemon.Find(c.nodeRunDir(m), role); pid != 0 {
			if n, err := openNode(fmt.Sprintf("/proc/%d", pid)); err == nil {
				return n
			}
		}
	}
	return nil
}

func (c *Cluster) lives(m member) bool {
	n := c.findNode(m)
	if n != nil {
		n.close()
	}
	return n != nil
}

// makeNode makes the namespaces, in which the node has its own /var/lib,
// /var/log and /run and sees the rest of the host's files.
func (c *Cluster) makeNode(m member) (n *node, err error) {
	lib, log := c.path("nodes", m.name(), "lib"), c.path("nodes", m.name(), "log")
	binds := []bind{
		{lib, "/var/lib"}, {log, "/var/log"}, {c.path("run", m.name()), "/run"},
		{c.ImageDir(), "/var/lib/proa/images"}, {c.relayRunDir(), nodeRelayDir},
	}
	for _, dir := range []string{lib + "/proa/images", log + "/proa", c.nodeRunDir(m) + "/relay", c.ImageDir(), c.relayRunDir()} {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return nil, err
		}
	}
	if err := os.WriteFile(c.nodeRunDir(m)+"/resolv.conf", relay.NodeResolvConf("/etc/resolv.conf"), 0o644); err != nil {
		return nil, err
	}
	err = netns.OnSpareThread(func() (err error) {
		if err := unix.Unshare(unix.CLONE_NEWNET | unix.CLONE_NEWNS); err != nil {
			return fmt.Errorf("this kernel refuses to make namespaces (%w); in a container, run it with --privileged", err)
		}
		if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
			return fmt.Errorf("part the node's mounts from the host's: %w", err)
		}
		if err := mountAll(binds); err != nil {
			return err
		}
		if err := replaceResolvConf(); err != nil {
			return fmt.Errorf("give the node its resolv.conf: %w", err)
		}
		// Shared with the node's containers. Being slaves too, they pass nothing to the host.
		if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SHARED, ""); err != nil {
			return fmt.Errorf("let the node's mounts propagate: %w", err)
		}
		n, err = openNode("/proc/thread-self")
		return err
	})
	return n, err
}

// replaceResolvConf lets the server itself look up names, such as those of
// webhooks and OIDC issuers. The host's file is often a link into /run, where
// the node has nothing.
func replaceResolvConf() error {
	const path = "/etc/resolv.conf"
	if !exists(path) {
		return nil
	}
	file, err := unix.OpenTree(unix.AT_FDCWD, nodeResolvConf, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return err
	}
	defer unix.Close(file)
	return unix.MoveMount(file, "", unix.AT_FDCWD, path, unix.MOVE_MOUNT_F_EMPTY_PATH) // onto the link itself, if it is one
}

type bind struct{ from, to string }

// mountAll opens every source first, because a mount may hide a later source.
func mountAll(binds []bind) error {
	sources := make([]*os.File, len(binds))
	for i, b := range binds {
		source, err := os.Open(b.from)
		if err != nil {
			return err
		}
		defer source.Close()
		sources[i] = source
	}
	for i, b := range binds {
		if err := unix.Mount(fmt.Sprintf("/proc/self/fd/%d", sources[i].Fd()), b.to, "", unix.MS_BIND, ""); err != nil {
			return fmt.Errorf("mount %s as the node's %s: %w", b.from, b.to, err)
		}
		// The host may keep its memory folders from running programs; a node's volumes do.
		if b.to == "/run" {
			_ = unix.Mount("", b.to, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_NOSUID|unix.MS_NODEV, "")
		}
	}
	return nil
}

// start starts a command inside the node.
func (n *node) start(cmd *exec.Cmd, log *os.File) (launch *daemon.Launch, err error) {
	err = netns.DoFile(n.net, func() error {
		// A thread can change its mount namespace only once it has a root of its own.
		if err := errors.Join(unix.Unshare(unix.CLONE_FS), unix.Setns(int(n.mnt.Fd()), unix.CLONE_NEWNS)); err != nil {
			return fmt.Errorf("enter the node's mount namespace: %w", err)
		}
		launch, err = daemon.Start(cmd, log)
		return err
	})
	return launch, err
}
