package chaos

import (
	"cmp"
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

var older = flag.String("older", "", "the `program` to upgrade from; by default a copy of this build")

// A node tells builds apart by their files, so even a copy takes every step of an upgrade.
func TestRollingUpgrade(t *testing.T) {
	t.Parallel()
	from := filepath.Join(t.TempDir(), "proa")
	must(t, run("cp", cmp.Or(*older, built("proa")), from))
	tr := startTrial(t, from, 1, busy)
	containers, calls := tr.holders("pod-"), map[node]int{}
	for _, n := range allNodes {
		calls[n] = len(tr.calls("address-" + n.String()))
	}

	tr.proa = built("proa")
	for _, n := range allNodes {
		began := time.Now()
		must(t, end(unix.SIGTERM, tr.pid(n, n.role())))
		stopped := time.Since(began)
		must(t, tr.command("node", "start", n.String()))
		t.Logf("%s stopped in %.1f s, and was ready after %.1f s", n, stopped.Seconds(), time.Since(began).Seconds())
		for _, role := range []string{n.role(), "proxy"} {
			must(t, eventually(func() error { return runs(tr.pid(n, role), tr.proa) }))
		}
	}

	must(t, tr.converge(t.Context()))
	if now := tr.holders("pod-"); !maps.Equal(now, containers) {
		t.Errorf("the containers were %v, and are %v", containers, now)
	}
	total := 0
	for n, before := range calls {
		outcomes := tr.calls("address-" + n.String())[before:]
		if total += len(outcomes); strings.Contains(outcomes, "x") {
			t.Errorf("meshed requests from %s failed: %s", n, outcomes)
		}
	}
	t.Log(total, "meshed requests")
	// The keepers are still the older build's, and must start containers for the newer.
	_, err := tr.kubectl("", "delete", "pods", "-l", "app=client", "--wait=false")
	must(t, err)
	tr.judge(t)
	must(t, tr.clear(t.Context()))
}

func runs(pid int, program string) error {
	theirs, _ := os.Stat(fmt.Sprintf("/proc/%d/exe", pid))
	if wanted, err := os.Stat(program); err != nil || theirs == nil || !os.SameFile(theirs, wanted) {
		return fmt.Errorf("process %d does not run %s", pid, program)
	}
	return nil
}
