package e2e

import (
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/rogpeppe/go-internal/testscript"
	"github.com/vishvananda/netlink"
)

// TestLocal runs scripts that make clusters of their own, in folders directly
// under $WORK. kubectl follows the context that `proa up` sets.
func TestLocal(t *testing.T) {
	if foreign() {
		t.Skip("these need proa")
	}
	t.Parallel()
	commands := scriptCommands()
	commands["proa"] = program("proa")
	commands["crash"], commands["freeze"] = crash, freeze
	commands["partition"], commands["writes"] = partition, writes
	commands["machines"], commands["kernel"], commands["etcd"] = machines, kernel, etcd
	commands["traces"], commands["sockets"] = traces, sockets
	commands["publish"] = publish
	commands["ordinary-user"] = ordinaryUser
	commands["csi-driver"] = csiDriver
	commands["private-registry"] = privateRegistry
	testscript.Run(t, testscript.Params{
		Dir:       "testdata/local",
		Cmds:      commands,
		Condition: func(name string) (bool, error) { return os.Getenv(name) != "", nil },
		Setup: func(env *testscript.Env) error {
			env.Values[writerKey{}] = new(*writer)
			env.Setenv("TOOLS", shared.archive("tools"))
			env.Setenv("REGISTRY", registryHost)
			env.Setenv("ISTIO_SAMPLES", os.Getenv("ISTIO_SAMPLES"))
			env.Setenv("AMBIENT_DOCS", os.Getenv("AMBIENT_DOCS"))
			env.Setenv("TESTER", filepath.Join(filepath.Dir(shared.proa()), "tester"))
			env.Setenv("RECIPES", os.Getenv("RECIPES"))
			formats, _ := filepath.Abs("testdata/formats")
			env.Setenv("FORMATS", formats)
			env.Defer(func() { purgeClusters(env.WorkDir) })
			_, err := installKubectl(env, filepath.Join(env.WorkDir, "kubeconfig"))
			return err
		},
	})
}

// traces ID prints whatever on the machine bears a cluster's ID, one to a line.
// Processes bear it in their cgroup or their mounts.
func traces(ts *testscript.TestScript, _ bool, args []string) {
	id := args[0]
	found := func(kind, what string) { fmt.Fprintln(ts.Stdout(), kind, what) }
	bears := func(path string) bool {
		data, _ := os.ReadFile(path)
		return strings.Contains(string(data), id)
	}
	processes, _ := filepath.Glob("/proc/[0-9]*")
	for _, process := range processes {
		if bears(process+"/cgroup") || bears(process+"/mountinfo") {
			found("process", process)
		}
	}
	ts.Check(filepath.WalkDir("/sys/fs/cgroup", func(path string, entry fs.DirEntry, _ error) error {
		if entry != nil && strings.Contains(entry.Name(), id) {
			found("cgroup", path)
		}
		return nil
	}))
	links, _ := net.Interfaces()
	for _, link := range links {
		if full, err := netlink.LinkByIndex(link.Index); err == nil && strings.Contains(full.Attrs().Alias, id) {
			found("link", link.Name)
		}
	}
	for _, dir := range []string{"/run", "/dev/shm", "/tmp", "/var/lib"} {
		files, _ := filepath.Glob(filepath.Join(dir, "*"+id+"*"))
		for _, file := range files {
			found("file", file)
		}
	}
	found("end", "of traces")
}

// publish NAME [FILE] puts the tools image in the registry under a name, or in a
// file as `docker save` would.
func publish(ts *testscript.TestScript, _ bool, args []string) {
	dir := ts.MkAbs(".layout")
	ts.Check(os.MkdirAll(dir, 0o755))
	ts.Check(ts.Exec("tar", "-xf", shared.archive("tools"), "-C", dir))
	index, err := layout.ImageIndexFromPath(dir)
	ts.Check(err)
	manifest, err := index.IndexManifest()
	ts.Check(err)
	image, err := index.Image(manifest.Manifests[0].Digest)
	ts.Check(err)
	tag, err := name.NewTag(args[0])
	ts.Check(err)
	if len(args) == 2 {
		ts.Check(tarball.WriteToFile(ts.MkAbs(args[1]), tag, image))
	} else {
		ts.Check(remote.Write(tag, image))
	}
}

func purgeClusters(work string) {
	records, _ := filepath.Glob(filepath.Join(work, "*", "cluster.json"))
	for _, record := range records {
		_ = run(shared.proa(), "down", "--purge", "--grace", "0s", "--data-dir", filepath.Dir(record))
	}
}
