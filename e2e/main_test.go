// Package e2e tests proa as its users meet it, in txtar scripts under testdata:
//
//	twin   drive any cluster through a kubeconfig, and pass on upstream Kubernetes too
//	proa   do the same, and need the mesh or something else that upstream lacks
//	nodes  do the same on three nodes
//	local  drive the proa command, each with clusters of its own
//
// docs/testing.md tells how to run and write them.
package e2e

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"cluster.local/proa/internal/nstest"
)

// What the tests take from their environment.
const (
	binVariable = "PROA_BIN" // the folder with proa and tester; built afresh if not set
	// These three aim the scenarios at a cluster that is already running.
	kubeconfigVariable = "E2E_KUBECONFIG"
	loaderVariable     = "E2E_LOAD_IMAGE" // a command that imports the archive named after it
	kubectlVariable    = "E2E_KUBECTL"    // a kubectl to use in place of the built-in one
)

// A world is what the scripts of one run share.
type world struct {
	bin, work, kubeconfig string
}

var shared world

func (w world) proa() string               { return filepath.Join(w.bin, "proa") }
func (w world) archive(name string) string { return filepath.Join(w.work, name+".tar") }

func foreign() bool { return os.Getenv(kubeconfigVariable) != "" }

func TestMain(m *testing.M) {
	flag.Parse()
	code, err := runTests(m)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

func runTests(m *testing.M) (code int, err error) {
	if os.Getenv(binVariable) == "" { // before the network is gone, which the build may need
		bin, _ := filepath.Abs("../bin")
		if err := run("make", "-C", "..", "test-programs"); err != nil {
			return 0, err
		}
		os.Setenv(binVariable, bin)
		os.Setenv("PATH", bin+"/tools:"+os.Getenv("PATH"))
	}
	if !foreign() {
		nstest.Isolate()
	}
	shared.bin, shared.kubeconfig = os.Getenv(binVariable), os.Getenv(kubeconfigVariable)
	if shared.work, err = os.MkdirTemp("", "proa-e2e-"); err != nil {
		return 0, err
	}
	defer os.RemoveAll(shared.work)
	os.Setenv("KUBECONFIG", filepath.Join(shared.work, "user-kubeconfig"))
	if err := packImages(); err != nil {
		return 0, err
	}
	load := []string{"sh", "-c", os.Getenv(loaderVariable) + ` "$0"`}
	if !foreign() {
		if err := startOutside(); err != nil {
			return 0, err
		}
		dir := filepath.Join(shared.work, "cluster")
		defer stopCluster(dir, &code)
		if err := run(shared.proa(), "up", "--data-dir", dir, "--nodes", fmt.Sprint(*nodeCount)); err != nil {
			return 0, err
		}
		shared.kubeconfig, load = filepath.Join(dir, "kubeconfig"), []string{shared.proa(), "image", "import", "--data-dir", dir}
	}
	for _, name := range []string{"tools", "nginx"} {
		if err := run(append(load, shared.archive(name))...); err != nil {
			return 0, err
		}
	}
	return m.Run(), nil
}

func packImages() error {
	nginx, err := exec.LookPath("nginx")
	if err != nil {
		return err
	}
	curl, err := exec.LookPath("curl")
	if err != nil {
		return err
	}
	if err := run(shared.proa(), "image", "pack", "-o", shared.archive("tools"), "--cmd", "sleep 3600", "localhost/tools:1",
		"busybox", curl+":/bin/curl", filepath.Join(shared.bin, "tester")+":/bin/tester"); err != nil {
		return err
	}
	return run(shared.proa(), "image", "pack", "-o", shared.archive("nginx"), "--cmd", "nginx -e stderr -c /etc/nginx/nginx.conf", "localhost/nginx:1",
		"busybox", nginx+":/bin/nginx", "testdata/nginx.conf:/etc/nginx/nginx.conf")
}

// stopCluster first shows the logs, if a test failed.
func stopCluster(dir string, code *int) {
	if *code != 0 {
		logs, _ := filepath.Glob(filepath.Join(dir, "nodes/*/log/proa/*.log"))
		text, _ := exec.Command("tail", append([]string{"-n", "40"}, logs...)...).CombinedOutput()
		fmt.Printf("%s", text)
	}
	if err := run(shared.proa(), "down", "--purge", "--grace", "0s", "--data-dir", dir); err != nil {
		fmt.Fprintln(os.Stderr, err)
		*code = 1
	}
}

func run(command ...string) error {
	if output, err := exec.Command(command[0], command[1:]...).CombinedOutput(); err != nil {
		return fmt.Errorf("%q: %w\n%s", command, err, output)
	}
	return nil
}
