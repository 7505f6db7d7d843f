package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"cluster.local/proa/internal/daemon"
	"cluster.local/proa/internal/local"
	"cluster.local/proa/internal/netns"
)

// findProcesses returns a cluster's processes, each named as ROLE or NODE/ROLE.
func findProcesses(dir string, names ...string) (pids []int, err error) {
	output, err := exec.Command(shared.proa(), "status", "-o", "json", "--data-dir", dir).Output()
	var status local.Status
	if err == nil {
		err = json.Unmarshal(output, &status)
	}
	for _, name := range names {
		i := slices.IndexFunc(status.Processes, func(p local.Process) bool { return p.Role == name || p.Node+"/"+p.Role == name })
		if i < 0 {
			return nil, errors.Join(err, fmt.Errorf("the cluster has no %s", name))
		}
		pids = append(pids, status.Processes[i].PID)
	}
	return pids, err
}

// kill sends SIGKILL, and waits for the process's end.
func kill(pid int) error {
	pidfd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return err
	}
	defer unix.Close(pidfd)
	err = unix.PidfdSendSignal(pidfd, unix.SIGKILL, nil, 0)
	for n := 0; err == nil && n <= 0; {
		n, _ = unix.Poll([]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}, -1)
	}
	return err
}

// crash DIR [NODE/]ROLE... kills those processes of a cluster.
func crash(ts *testscript.TestScript, _ bool, args []string) {
	pids, err := findProcesses(ts.MkAbs(args[0]), args[1:]...)
	ts.Check(err)
	for _, pid := range pids {
		ts.Check(kill(pid))
	}
}

// freeze DIR [NODE/]ROLE... stops those processes. Negated, it continues them.
func freeze(ts *testscript.TestScript, negated bool, args []string) {
	dir := ts.MkAbs(args[0])
	for _, name := range args[1:] {
		node, role, named := strings.Cut(name, "/")
		if !named {
			node, role = "node1", name
		}
		pid, err := daemon.Find(filepath.Join(dir, "run", node, "proa"), role) // `proa status` would wait for the API.
		if err != nil || pid == 0 {
			ts.Fatalf("the cluster has no %s: %v", name, err)
		}
		ts.Check(unix.Kill(pid, map[bool]unix.Signal{false: unix.SIGSTOP, true: unix.SIGCONT}[negated]))
	}
}

// setPartition takes a node's port off the switch, or puts it back. The node is told nothing.
func setPartition(relay int, node string, cut bool) error {
	ns, err := local.OpenSwitch(relay)
	if err != nil {
		return err
	}
	defer ns.Close()
	return netns.DoFile(ns, func() error {
		port, portErr := netlink.LinkByName(node)
		bridge, bridgeErr := netlink.LinkByName("bridge")
		if err := errors.Join(portErr, bridgeErr); err != nil {
			return err
		} else if cut {
			return netlink.LinkSetNoMaster(port)
		}
		return netlink.LinkSetMaster(port, bridge)
	})
}

// partition DIR NODE cuts a node off. Negated, it ends that.
func partition(ts *testscript.TestScript, negated bool, args []string) {
	relay, err := findProcesses(ts.MkAbs(args[0]), "relay")
	ts.Check(err)
	ts.Check(setPartition(relay[0], args[1], !negated))
}

// A writer creates ConfigMaps one after another, and keeps the names of those that were acknowledged.
type writer struct {
	client kubernetes.Interface
	stop   func()

	mu           sync.Mutex
	acknowledged []string
	next         chan struct{} // closed once a write that has yet to begin is acknowledged
}

func startWriter(dir string) (*writer, error) {
	config, err := clientcmd.BuildConfigFromFlags("", filepath.Join(dir, "kubeconfig"))
	if err != nil {
		return nil, err
	}
	config.QPS = -1
	w := &writer{}
	if w.client, err = kubernetes.NewForConfig(config); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	var writing sync.WaitGroup
	w.stop = func() { cancel(); writing.Wait() }
	writing.Go(func() {
		var waiting []chan struct{}
		for i, pace := 0, time.Tick(50*time.Millisecond); ctx.Err() == nil; i++ {
			w.mu.Lock()
			if w.next != nil {
				waiting, w.next = append(waiting, w.next), nil
			}
			w.mu.Unlock()
			if w.write(ctx, "write-"+strconv.Itoa(i)) {
				for _, waiter := range waiting {
					close(waiter)
				}
				waiting = nil
			}
			<-pace
		}
	})
	return w, nil
}

func (w *writer) write(ctx context.Context, name string) (acknowledged bool) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	_, err := w.client.CoreV1().ConfigMaps("default").Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	w.mu.Lock()
	defer w.mu.Unlock()
	if err == nil {
		w.acknowledged = append(w.acknowledged, name)
	}
	return err == nil
}

// await returns once a write that begins from now on has been acknowledged.
func (w *writer) await() error {
	next := make(chan struct{})
	w.mu.Lock()
	w.next = next
	w.mu.Unlock()
	select {
	case <-next:
		return nil
	case <-time.After(*patience):
		return fmt.Errorf("no write was acknowledged within %s", *patience)
	}
}

// check waits for one more write, and then finds all that were acknowledged.
func (w *writer) check() (err error) {
	for range 10 { // The list may meet the tail of a failure.
		if err := w.await(); err != nil {
			return err
		}
		w.mu.Lock()
		lost := sets.New(w.acknowledged...)
		w.mu.Unlock()
		var list *corev1.ConfigMapList
		if list, err = w.client.CoreV1().ConfigMaps("default").List(context.Background(), metav1.ListOptions{}); err != nil {
			continue
		}
		for _, stored := range list.Items {
			lost.Delete(stored.Name)
		}
		if len(lost) > 0 {
			return fmt.Errorf("acknowledged and then lost: %s", sets.List(lost))
		}
		break
	}
	return err
}

type writerKey struct{}

// writes DIR starts a steady writer. Each later call waits until it gets a write
// through, and fails if any that was acknowledged is lost.
func writes(ts *testscript.TestScript, _ bool, args []string) {
	slot := ts.Value(writerKey{}).(**writer)
	if *slot == nil {
		w, err := startWriter(ts.MkAbs(args[0]))
		ts.Check(err)
		ts.Defer(w.stop)
		*slot = w
	}
	ts.Check((*slot).check())
}

// BenchmarkFailover measures how long a cluster of three servers takes no write
// after it loses the one that leads, to which the writer is also connected.
func BenchmarkFailover(b *testing.B) {
	for _, fault := range []string{"kill", "partition"} {
		b.Run(fault, func(b *testing.B) {
			var total, worst time.Duration
			for range b.N {
				outage, err := measureFailover(filepath.Join(b.TempDir(), "cluster"), fault)
				if err != nil {
					b.Fatal(err)
				}
				total, worst = total+outage, max(worst, outage)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(total.Seconds()/float64(b.N), "s-mean")
			b.ReportMetric(worst.Seconds(), "s-worst")
		})
	}
}

func measureFailover(dir, fault string) (outage time.Duration, err error) {
	defer func() { err = errors.Join(err, run(shared.proa(), "down", "--purge", "--data-dir", dir)) }()
	if err := run(shared.proa(), "up", "--servers", "3", "--data-dir", dir); err != nil {
		return 0, err
	}
	pids, err := findProcesses(dir, "node1/server", "relay")
	if err != nil {
		return 0, err
	}
	w, err := startWriter(dir)
	if err != nil {
		return 0, err
	}
	defer w.stop()
	if err := w.check(); err != nil {
		return 0, err
	}
	began := time.Now()
	if fault == "kill" {
		err = kill(pids[0])
	} else {
		err = setPartition(pids[1], "node1", true)
	}
	err = errors.Join(err, w.await())
	return time.Since(began), errors.Join(err, w.check())
}
