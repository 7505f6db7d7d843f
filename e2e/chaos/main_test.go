// Package chaos breaks a cluster of three servers and two agents while it works,
// and checks that it keeps its promises. docs/reliability.md has the method.
//
// A seed fixes the faults and what the clients ask for. It cannot fix how threads
// and packets interleave, so a failure may take several runs to come back.
package chaos

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"cluster.local/proa/internal/nstest"
)

const binVariable = "PROA_BIN" // the folder with proa and tester

var (
	patience = flag.Duration("patience", 5*time.Minute, "how long the cluster may take to converge")
	keepLogs = flag.String("logs", "", "a `folder` for the nodes' logs of a run that fails")
)

func TestMain(m *testing.M) {
	if os.Getenv(binVariable) == "" { // before the network is gone, which the build may need
		if err := run("make", "-C", "../..", "test-programs"); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		bin, _ := filepath.Abs("../../bin")
		os.Setenv(binVariable, bin)
	}
	os.Setenv("KUBECONFIG", os.DevNull+"/none") // so that `up` adds no context to the user's
	nstest.Main(m)
}

func built(name string) string { return filepath.Join(os.Getenv(binVariable), name) }

func run(command ...string) error {
	if output, err := exec.Command(command[0], command[1:]...).CombinedOutput(); err != nil {
		return fmt.Errorf("%q: %w\n%s", command, err, output)
	}
	return nil
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// eventually returns nil as soon as check does, and otherwise its last error.
func eventually(check func() error) error {
	deadline := time.Now().Add(*patience)
	for pace := time.Tick(200 * time.Millisecond); ; <-pace {
		if err := check(); err == nil {
			return nil
		} else if time.Now().After(deadline) {
			return fmt.Errorf("after %s: %w", *patience, err)
		}
	}
}
