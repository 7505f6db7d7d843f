package chaos

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"cluster.local/proa/internal/daemon"
)

const (
	serverCount = 3
	nodeCount   = 5
	namespace   = "chaos"
	diskSize    = "size=1g"
)

// A node is a number from 1. The servers come first.
type node int

var allNodes = []node{1, 2, 3, 4, 5}

func (n node) String() string { return "node" + strconv.Itoa(int(n)) }

// role is that of its main process.
func (n node) role() string {
	if n <= serverCount {
		return "server"
	}
	return "agent"
}

// A cluster is a local one whose nodes each have a small disk of their own.
type cluster struct {
	proa, work, dir string
	// servers has a client for each server. No fault comes between a client and its server,
	// so one that is cut off from its peers is still asked.
	servers []kubernetes.Interface
	wire    wire
}

var clusters atomic.Int32

func startCluster(t *testing.T, proa string) *cluster {
	work, err := os.MkdirTemp("", "proa-chaos-")
	must(t, err)
	c := &cluster{proa: proa, work: work, dir: filepath.Join(work, "cluster")}
	t.Cleanup(func() { c.stop(t) })
	network, config := fmt.Sprint("172.28.", 205+clusters.Add(1)%10), filepath.Join(work, "config.yaml")
	must(t, os.WriteFile(config, []byte("eviction-pressure-transition-period: 1s\n"), 0o600))

	// A data directory must begin empty, so the disks are mounted over a first, short life.
	must(t, c.command("up", "--subnet", network+".0/24", "--config", config))
	must(t, c.command("down"))
	for _, n := range allNodes {
		must(t, errors.Join(os.MkdirAll(c.disk(n), 0o700), unix.Mount("tmpfs", c.disk(n), "tmpfs", 0, diskSize)))
	}
	must(t, c.command("up", "--nodes", strconv.Itoa(nodeCount), "--servers", strconv.Itoa(serverCount)))
	must(t, c.command("image", "pack", "localhost/witness:1", built("tester")+":/tester"))

	for n := 1; n <= serverCount; n++ {
		config, err := clientcmd.BuildConfigFromFlags(fmt.Sprintf("https://%s.%d:6443", network, 10+n), filepath.Join(c.dir, "kubeconfig"))
		must(t, err)
		config.QPS, config.WarningHandler = -1, rest.NoWarnings{}
		c.servers = append(c.servers, kubernetes.NewForConfigOrDie(config))
	}
	return c
}

func (c *cluster) stop(t *testing.T) {
	if err := c.panics(); err != nil {
		t.Error(err)
	}
	if t.Failed() {
		c.describe(t)
	}
	c.wire.detach()
	err := c.command("down", "--grace", "0s")
	for _, n := range allNodes {
		_ = unix.Unmount(c.disk(n), unix.MNT_DETACH) // It may never have been mounted.
	}
	must(t, errors.Join(err, os.RemoveAll(c.work)))
}

func (c *cluster) command(args ...string) error {
	return run(append(append([]string{c.proa}, args...), "--data-dir", c.dir)...)
}

func (c *cluster) kubectl(input string, args ...string) (string, error) {
	cmd := exec.Command(c.proa, append([]string{"kubectl", "--data-dir", c.dir, "--cache-dir", filepath.Join(c.work, "cache"), "--request-timeout=1m", "-n", namespace}, args...)...)
	cmd.Stdin = strings.NewReader(input)
	output, err := cmd.CombinedOutput()
	if err != nil {
		err = fmt.Errorf("kubectl %s: %w\n%s", args, err, output)
	}
	return string(output), err
}

func (c *cluster) disk(n node) string { return filepath.Join(c.dir, "nodes", n.String()) }

// pid returns 0 for a process that does not run.
func (c *cluster) pid(n node, role string) int {
	dir := filepath.Join(c.dir, "run", n.String(), "proa")
	if role == "relay" {
		dir = filepath.Join(c.dir, "run", "relay")
	}
	pid, _ := daemon.Find(dir, role)
	return pid
}

var panicked = regexp.MustCompile(`(?m)^(panic: |fatal error: |.*Observed a panic).*(\n.*){0,12}`)

// panics finds those in the logs, but for etcd's way of stopping on a full disk.
func (c *cluster) panics() (err error) {
	logs, _ := filepath.Glob(filepath.Join(c.dir, "nodes/*/log/proa/*.log"))
	for _, path := range logs {
		text, _ := os.ReadFile(path)
		for _, found := range panicked.FindAllString(string(text), -1) {
			if !strings.Contains(found, unix.ENOSPC.Error()) {
				err = errors.Join(err, fmt.Errorf("%s: %s", path, found))
			}
		}
	}
	return err
}

func (c *cluster) describe(t *testing.T) {
	objects, _ := c.kubectl("", "get", "nodes,pods,pvc,pv,deployments,replicasets,statefulsets", "-o", "wide")
	logs, _ := filepath.Glob(filepath.Join(c.dir, "nodes/*/log/proa/[as]*.log")) // the agents' and servers'
	tails, _ := exec.Command("tail", append([]string{"-n", "4"}, logs...)...).CombinedOutput()
	t.Logf("%s\n%s", objects, tails)
	if *keepLogs == "" {
		return
	}
	for _, n := range allNodes {
		kept := filepath.Join(*keepLogs, t.Name(), n.String())
		_ = errors.Join(os.RemoveAll(kept), os.MkdirAll(kept, 0o700), run("cp", "-r", filepath.Join(c.disk(n), "log"), kept)) // as much as there is
	}
	all, _ := c.kubectl("", "get", "nodes,pods,pvc,pv,events,endpointslices", "-o", "yaml")
	_ = os.WriteFile(filepath.Join(*keepLogs, t.Name(), "objects.yaml"), []byte(all), 0o600)
}
