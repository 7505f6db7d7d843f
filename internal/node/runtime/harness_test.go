package runtime_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"cluster.local/proa/internal/netns"
	"cluster.local/proa/internal/node/image"
	"cluster.local/proa/internal/node/runtime"
	"cluster.local/proa/internal/nstest"
	_ "cluster.local/proa/internal/role/containerinit"
	_ "cluster.local/proa/internal/role/keeper"
)

const (
	busybox  = "localhost/busybox:1"
	patience = 5 * time.Minute
	// idle is a script that waits, and ends at SIGTERM.
	idle = `trap 'exit 0' TERM; sleep 1000 & wait`
)

func TestMain(m *testing.M) { nstest.Main(m) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

var busyboxArchive = sync.OnceValue(func() []byte {
	var archive bytes.Buffer
	err := image.Pack(&archive, image.PackSpec{Name: busybox, Items: []string{"busybox"}})
	return must(archive.Bytes(), err)
})

// loopback is a network that gives pods nothing else.
type loopback struct {
	mu       sync.Mutex
	attached map[string]bool
	refuse   error
	stuck    error
}

func (l *loopback) Attach(_ context.Context, pod runtime.Attachment) ([]netip.Addr, error) {
	l.mu.Lock()
	l.attached[pod.ID] = true
	refuse := l.refuse
	l.mu.Unlock()
	return []netip.Addr{netip.MustParseAddr("10.1.2.3")}, errors.Join(refuse, netns.Do(pod.NetNS, func() error {
		fd := must(unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0))
		defer unix.Close(fd)
		request := must(unix.NewIfreq("lo"))
		request.SetUint16(unix.IFF_UP)
		return unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, request)
	}))
}

func (l *loopback) Detach(_ context.Context, id string) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.stuck == nil {
		delete(l.attached, id)
	}
	return l.stuck
}

// exits is an event stream.
type exits struct {
	grpc.ServerStream
	ctx        context.Context
	subscribed chan struct{}
	events     chan *cri.ContainerEventResponse
}

func (e *exits) Context() context.Context { return e.ctx }

func (e *exits) SendHeader(metadata.MD) error {
	close(e.subscribed)
	return nil
}

func (e *exits) Send(event *cri.ContainerEventResponse) error {
	select {
	case e.events <- event:
	case <-e.ctx.Done():
	}
	return nil
}

// node is a runtime with folders, a keeper and a cgroup of its own.
type node struct {
	*runtime.Runtime
	t       testing.TB
	ctx     context.Context
	dir     string
	cfg     runtime.Config
	network *loopback
	stop    func()
}

var nodes atomic.Int32

func openNode(ctx context.Context, t testing.TB, dir, cgroupName string) *node {
	n := &node{t: t, ctx: ctx, dir: dir, network: &loopback{attached: map[string]bool{}}}
	n.cfg = runtime.Config{
		StateDir: filepath.Join(dir, "state, with: odd characters"), RunDir: filepath.Join(dir, "run"), LogDir: filepath.Join(dir, "log"),
		CgroupName: cgroupName, Images: must(image.Open(filepath.Join(dir, "images"), nil)), Network: n.network,
	}
	return n
}

func newNode(t testing.TB) *node {
	t.Helper()
	if _, err := exec.LookPath("busybox"); err != nil {
		t.Fatal("these tests need busybox-static")
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	n := openNode(ctx, t, t.TempDir(), fmt.Sprintf("proa-test-%d-%d", os.Getpid(), nodes.Add(1)))
	n.check(os.Mkdir(n.cfg.RunDir, 0o700))
	n.check(unix.Mount("tmpfs", n.cfg.RunDir, "tmpfs", 0, ""))
	must(n.cfg.Images.Import(ctx, bytes.NewReader(busyboxArchive())))
	n.start()
	t.Cleanup(func() {
		defer cancel()
		n.stop()
		if err := errors.Join(runtime.Shutdown(ctx, n.cfg.RunDir, 0), unix.Unmount(n.cfg.RunDir, unix.MNT_DETACH)); err != nil {
			t.Error(err)
		}
		if log, _ := os.ReadFile(filepath.Join(n.cfg.LogDir, "keeper.log")); len(log) > 0 {
			t.Errorf("the keeper complained: %s", log)
		}
	})
	return n
}

func (n *node) check(err error) {
	n.t.Helper()
	if err != nil {
		n.t.Fatal(err)
	}
}

// start runs a new runtime on the node's folders.
func (n *node) start() {
	n.Runtime = runtime.New(n.cfg, slog.New(slog.NewTextHandler(n.t.Output(), nil)))
	ctx, cancel := context.WithCancel(n.ctx)
	done := make(chan error, 1)
	go func() { done <- n.Run(ctx) }()
	n.stop = sync.OnceFunc(func() {
		cancel()
		if err := <-done; err != nil {
			n.t.Error(err)
		}
	})
}

func (n *node) podConfig(edits ...func(*cri.PodSandboxConfig)) *cri.PodSandboxConfig {
	config := &cri.PodSandboxConfig{
		Metadata: &cri.PodSandboxMetadata{Name: "pod", Namespace: "default", Uid: "uid"}, Hostname: "pod",
		LogDirectory: filepath.Join(n.dir, "pods"),
		DnsConfig:    &cri.DNSConfig{Servers: []string{"10.96.0.10"}, Searches: []string{"a.local", "b.local"}, Options: []string{"ndots:5"}},
		Linux: &cri.LinuxPodSandboxConfig{SecurityContext: &cri.LinuxSandboxSecurityContext{
			NamespaceOptions: &cri.NamespaceOption{Pid: cri.NamespaceMode_CONTAINER},
		}},
	}
	for _, edit := range edits {
		edit(config)
	}
	return config
}

func (n *node) pod(edits ...func(*cri.PodSandboxConfig)) string {
	n.t.Helper()
	pod, err := n.RunPodSandbox(n.ctx, &cri.RunPodSandboxRequest{Config: n.podConfig(edits...)})
	n.check(err)
	return pod.PodSandboxId
}

type edit = func(*cri.ContainerConfig)

var logs atomic.Int32

func (n *node) tryCreate(pod, script string, edits ...edit) (string, error) {
	config := &cri.ContainerConfig{
		Metadata: &cri.ContainerMetadata{Name: "main"}, Image: &cri.ImageSpec{Image: busybox},
		Command: []string{"sh", "-c", script}, LogPath: fmt.Sprintf("main/%d.log", logs.Add(1)),
		Linux: &cri.LinuxContainerConfig{SecurityContext: &cri.LinuxContainerSecurityContext{}, Resources: &cri.LinuxContainerResources{}},
	}
	for _, edit := range edits {
		if edit != nil {
			edit(config)
		}
	}
	created, err := n.CreateContainer(n.ctx, &cri.CreateContainerRequest{PodSandboxId: pod, Config: config})
	return created.GetContainerId(), err
}

func (n *node) tryRun(pod, script string, edits ...edit) (string, error) {
	id, err := n.tryCreate(pod, script, edits...)
	if err == nil {
		_, err = n.StartContainer(n.ctx, &cri.StartContainerRequest{ContainerId: id})
	}
	return id, err
}

func (n *node) run(pod, script string, edits ...edit) string {
	n.t.Helper()
	id, err := n.tryRun(pod, script, edits...)
	n.check(err)
	return id
}

func (n *node) status(id string) *cri.ContainerStatus {
	n.t.Helper()
	response, err := n.ContainerStatus(n.ctx, &cri.ContainerStatusRequest{ContainerId: id})
	n.check(err)
	return response.Status
}

func (n *node) subscribe(ctx context.Context) <-chan *cri.ContainerEventResponse {
	stream := &exits{ctx: ctx, subscribed: make(chan struct{}), events: make(chan *cri.ContainerEventResponse)}
	go func(r *runtime.Runtime) {
		_ = r.GetContainerEvents(&cri.GetEventsRequest{}, stream)
		close(stream.events)
	}(n.Runtime)
	<-stream.subscribed
	return stream.events
}

// wait returns a container's status once it has exited.
func (n *node) wait(id string) *cri.ContainerStatus {
	n.t.Helper()
	ctx, cancel := context.WithCancel(n.ctx)
	defer cancel()
	for events := n.subscribe(ctx); n.status(id).State != cri.ContainerState_CONTAINER_EXITED; {
		if _, ok := <-events; !ok {
			n.t.Fatalf("container %s did not exit", id)
		}
	}
	return n.status(id)
}

// output waits for a container, and returns what it wrote.
func (n *node) output(id string) string {
	n.t.Helper()
	var text strings.Builder
	for record := range strings.Lines(string(must(os.ReadFile(n.wait(id).LogPath)))) {
		fields := strings.SplitN(record, " ", 4)
		must(time.Parse(time.RFC3339Nano, fields[0]))
		if fields[2] == "P" {
			fields[3] = strings.TrimSuffix(fields[3], "\n")
		}
		text.WriteString(fields[3])
	}
	return strings.TrimSpace(text.String())
}

func (n *node) exec(id, script string) string {
	n.t.Helper()
	response, err := n.ExecSync(n.ctx, &cri.ExecSyncRequest{ContainerId: id, Cmd: []string{"sh", "-c", script}})
	n.check(err)
	return strings.TrimSpace(string(response.Stdout) + string(response.Stderr))
}

// gate is a FIFO at /gate in a container, by which it and the test wait for each other.
type gate string

func (n *node) gate() (gate, edit) {
	path := filepath.Join(n.t.TempDir(), "gate")
	n.check(unix.Mkfifo(path, 0o666))
	return gate(path), mount(&cri.Mount{HostPath: path, ContainerPath: "/gate"})
}

// open lets a container past `read x </gate`, waiting for it to get there.
func (g gate) open() { must(0, os.WriteFile(string(g), []byte("\n"), 0)) }

func mount(mounts ...*cri.Mount) edit {
	return func(c *cri.ContainerConfig) { c.Mounts = append(c.Mounts, mounts...) }
}

func security(sc *cri.LinuxContainerSecurityContext) edit {
	return func(c *cri.ContainerConfig) { c.Linux.SecurityContext = sc }
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s:\n got %v\nwant %v", what, got, want)
	}
}

func wantError(t testing.TB, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got error %v, want one with %q", err, text)
	}
}
