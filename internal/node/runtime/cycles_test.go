package runtime_test

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	goruntime "runtime"
	"strings"
	"testing"

	"cluster.local/proa/internal/daemon"
	"cluster.local/proa/internal/node/keeper"
)

var cycles = flag.Int("cycles", 60, "how many pods TestPodCyclesLeaveEverythingFlat runs")

func childrenOf(pid int) (children []string) {
	for _, file := range must(filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pid))) {
		list, _ := os.ReadFile(file) // the thread may have ended
		children = append(children, strings.Fields(string(list))...)
	}
	return children
}

// footprint is what a leak would grow, by name.
func (n *node) footprint() map[string]int {
	keeperPID := must(daemon.Find(n.cfg.RunDir, keeper.Role))
	count := func(pid int, dir string) int { return len(must(os.ReadDir(fmt.Sprintf("/proc/%d/%s", pid, dir)))) }
	var keeperKiB int
	_, status, _ := strings.Cut(string(must(os.ReadFile(fmt.Sprintf("/proc/%d/status", keeperPID)))), "RssAnon:")
	must(fmt.Sscan(status, &keeperKiB))
	var heap goruntime.MemStats
	goruntime.GC()
	goruntime.GC() // the first only ages what is pooled
	goruntime.ReadMemStats(&heap)
	return map[string]int{
		"descriptors": count(os.Getpid(), "fd"), "goroutines": goruntime.NumGoroutine(), "heap in KiB": int(heap.HeapAlloc >> 10),
		"keeper's descriptors": count(keeperPID, "fd"), "keeper's memory in KiB": keeperKiB,
		"mounts": strings.Count(string(must(os.ReadFile("/proc/self/mountinfo"))), "\n"),
	}
}

func TestPodCyclesLeaveEverythingFlat(t *testing.T) {
	n := newNode(t)
	churn := func(pods int) {
		for range pods {
			pod := n.pod()
			n.wait(n.run(pod, "echo init"))
			n.exec(n.run(pod, idle), "true")
			n.remove(pod)
		}
	}
	churn(30) // until the heaps have their working size
	before := n.footprint()
	churn(*cycles)
	after := n.footprint()
	t.Logf("%d pods:\nbefore %v\n after %v", *cycles, before, after)
	// The margins allow for what the last pod has yet to close, and do not grow with the count.
	for what, margin := range map[string]int{"descriptors": 8, "goroutines": 8, "heap in KiB": 128, "keeper's descriptors": 8, "keeper's memory in KiB": 2048, "mounts": 0} {
		if after[what] > before[what]+margin {
			t.Errorf("%s grew from %d to %d", what, before[what], after[what])
		}
	}
	n.wantNothingLeft()
}
