package local

import (
	"errors"
	"os"

	"cluster.local/proa/internal/daemon"
	"cluster.local/proa/internal/rootless"
)

// Enter readies this process to work on the cluster's insides. For an ordinary user it
// runs the command again in the cluster's user namespace, and exits as that does.
// A cluster that does not exist gets one only if it is about to be made.
func (c *Cluster) Enter(making bool) error {
	if os.Geteuid() == 0 {
		return RevealCgroups()
	}
	if err := c.Load(); errors.Is(err, ErrNoCluster) && !making || err == nil && !c.Rootless || err != nil && !errors.Is(err, ErrNoCluster) {
		return nil // The command meets whatever is wrong.
	}
	status, err := rootless.Run(c.anyProcess())
	if err == nil {
		os.Exit(status)
	}
	return err
}

// anyProcess returns zero if none runs.
func (c *Cluster) anyProcess() (pid int) {
	if c.runDir() == "" {
		return 0
	}
	pid, _ = daemon.Find(c.relayRunDir(), "relay")
	for _, m := range c.Nodes {
		for _, role := range m.roles() {
			if pid == 0 {
				pid, _ = daemon.Find(c.nodeRunDir(m), role)
			}
		}
	}
	return pid
}

// checkOwner keeps root and users out of one another's clusters, whose files' owners mean different things.
func (c *Cluster) checkOwner() error {
	switch {
	case c.APIOnly:
		return nil
	case c.Rootless == rootless.Active():
		return checkPrivileges()
	case c.Rootless:
		return errors.New("this cluster was made without root; run this command as its user, without sudo")
	}
	return errors.New("this cluster was made by root; run this command with sudo")
}

// rootlessLimits is what a user is told when such a cluster is made.
func rootlessLimits() []string {
	limits := []string{
		"without root, limits on CPU, memory and processes are not enforced, and the host has no route to the cluster",
		"LoadBalancer ports are published on 127.0.0.1 instead; `proa status` lists them",
	}
	if rootless.SingleID() {
		limits = append(limits, "every container runs as you, seen as root, and only seems to change its user; for real users, install newuidmap and have a range in /etc/subuid and /etc/subgid")
	}
	return limits
}
