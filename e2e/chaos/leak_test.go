package chaos

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cluster.local/proa/internal/netns"
)

// clear deletes the workloads, and waits until nothing of them is left.
func (c *cluster) clear(ctx context.Context) error {
	return eventually(func() error {
		if err := c.servers[0].CoreV1().Namespaces().Delete(ctx, namespace, metav1.DeleteOptions{}); !apierrors.IsNotFound(err) {
			return errors.Join(err, errors.New("the namespace is still there"))
		}
		return c.checkLeaks(ctx)
	})
}

func (c *cluster) checkLeaks(ctx context.Context) error {
	api := c.servers[0].CoreV1()
	volumes, err := api.PersistentVolumes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	var leaks []string
	for _, volume := range volumes.Items {
		leaks = append(leaks, "volume "+volume.Name)
	}
	for i := range contested {
		if _, err := api.Services("default").Create(ctx, contender("probe", i, i), metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}); err != nil {
			leaks = append(leaks, "claim: "+err.Error())
		}
	}
	for pod := range c.holders("pod-") {
		leaks = append(leaks, "process of "+pod)
	}
	for _, n := range allNodes {
		found, err := c.remains(n)
		if err != nil {
			return err
		}
		for _, leak := range found {
			leaks = append(leaks, n.String()+": "+leak)
		}
	}
	if len(leaks) > 0 {
		return errors.New("leaked:\n" + strings.Join(leaks, "\n"))
	}
	return nil
}

// remains returns what a node has of pods: files, mounts, cgroups and links.
func (c *cluster) remains(n node) (found []string, err error) {
	process := fmt.Sprint("/proc/", c.pid(n, n.role()))
	for _, pattern := range []string{"var/lib/kubelet/pods/*", "var/lib/proa/volumes/*", "var/lib/proa/runtime/*/*", "var/log/pods/*", "var/log/containers/*", "run/proa/volumes/pods/*", "run/proa/sandboxes/*", "run/proa/containers/*"} {
		paths, _ := filepath.Glob(filepath.Join(process, "root", pattern))
		for _, path := range paths {
			found = append(found, "file "+strings.TrimPrefix(path, process+"/root"))
		}
	}
	mounts, err := os.ReadFile(process + "/mounts")
	if err != nil {
		return nil, err
	}
	for line := range strings.Lines(string(mounts)) {
		if fields := strings.Fields(line); strings.HasPrefix(fields[1], "/var/lib/kubelet/") || fields[2] == "nsfs" && strings.HasPrefix(fields[1], "/run/proa/") {
			found = append(found, "mount "+fields[1])
		}
	}
	for _, group := range c.cgroups(n) {
		entries, _ := os.ReadDir(group)
		for _, entry := range entries {
			if entry.IsDir() {
				found = append(found, "cgroup "+filepath.Join(group, entry.Name()))
			}
		}
	}
	err = netns.Do(process+"/ns/net", func() error {
		links, err := net.Interfaces()
		for _, link := range links {
			if strings.HasPrefix(link.Name, "proapod") {
				found = append(found, "link "+link.Name)
			}
		}
		return err
	})
	return found, err
}

// cgroups returns the node's own, in each hierarchy.
func (c *cluster) cgroups(n node) (groups []string) {
	command, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", c.pid(n, n.role())))
	_, rest, _ := strings.Cut(string(command), "--cgroup\x00")
	name, _, _ := strings.Cut(rest, "\x00")
	groups = []string{filepath.Join("/sys/fs/cgroup", name)}
	own, _ := os.ReadFile("/proc/self/cgroup")
	for line := range strings.Lines(string(own)) {
		if fields := strings.SplitN(strings.TrimSpace(line), ":", 3); fields[1] != "" {
			groups = append(groups, filepath.Join("/sys/fs/cgroup", fields[1], fields[2], name))
		}
	}
	return groups
}
