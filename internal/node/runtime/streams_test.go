package runtime_test

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"cluster.local/proa/internal/daemon"
	"cluster.local/proa/internal/node/runtime"
)

func TestCommandsAreConfinedLikeTheirContainer(t *testing.T) {
	n := newNode(t)
	n.wantCommandsConfined(n.pod())
}

func (n *node) wantCommandsConfined(pod string) {
	t := n.t
	c := n.run(pod, idle, security(&sc{
		RunAsUser: id(1000), SupplementalGroups: []int64{5}, NoNewPrivs: true,
		Capabilities: &cri.Capability{DropCapabilities: []string{"CHOWN"}},
		Seccomp:      &cri.SecurityProfile{ProfileType: cri.SecurityProfile_RuntimeDefault},
	}), func(c *cri.ContainerConfig) { c.WorkingDir, c.Linux.Resources.OomScoreAdj = "/tmp", 500 })
	const describe = `readlink /proc/%[1]s/cwd; cd /proc/%[1]s; grep -E '^(Uid|Gid|Groups|Cap|NoNew|Seccomp|Umask)' status; cat cgroup oom_score_adj limits; for l in ns/*; do readlink $l; done`
	first := n.exec(c, fmt.Sprintf(describe, "1"))
	equal(t, "described", strings.Contains(first, "Seccomp:\t2") && strings.Contains(first, "mnt:["), true)
	equal(t, "command", n.exec(c, fmt.Sprintf(describe, "$$")), first)
	equal(t, "descriptors", n.exec(c, `ls /proc/$$/fd; echo end >/dev/stdout`), "0\n1\n2\nend")
}

func TestEditingAccountsGainsNothing(t *testing.T) {
	n := newNode(t)
	c := n.run(n.pod(), idle)
	n.exec(c, "echo wheel:x:10:root >>/etc/group")
	equal(t, "groups", n.exec(c, "id -G"), "0")
}

func TestTheProgramCannotBeWrittenThroughProc(t *testing.T) {
	n := newNode(t)
	n.run(n.pod(), idle)
	// Every container's first process begins as the same file as the keeper.
	var stat unix.Statfs_t
	n.check(unix.Statfs(fmt.Sprintf("/proc/%d/exe", must(daemon.Find(n.cfg.RunDir, "keeper"))), &stat))
	equal(t, "read-only", stat.Flags&unix.ST_RDONLY != 0, true)
}

func TestExec(t *testing.T) {
	n := newNode(t)
	c := n.run(n.pod(), idle)
	sync := func(timeout int64, cmd ...string) (*cri.ExecSyncResponse, error) {
		return n.ExecSync(n.ctx, &cri.ExecSyncRequest{ContainerId: c, Cmd: cmd, Timeout: timeout})
	}
	got := must(sync(0, "sh", "-c", "echo out; echo err >&2; sleep 1000 & exit 4"))
	equal(t, "result", fmt.Sprintf("%s%s%d", got.Stdout, got.Stderr, got.ExitCode), "out\nerr\n4")
	_, err := sync(0, "absent")
	wantError(t, err, "executable file not found")

	// The reader gets its end of file only when the whole process group is dead.
	gate, withGate := n.gate()
	c = n.run(n.pod(), idle, withGate)
	released := make(chan []byte)
	go func() { released <- must(os.ReadFile(string(gate))) }()
	_, err = sync(1, "sh", "-c", "exec >/gate; sleep 1000 & sleep 1000")
	equal(t, "code", status.Code(err), codes.DeadlineExceeded)
	<-released

	input := bytes.Repeat([]byte("0123456789"), 300_000)
	var output bytes.Buffer
	equal(t, "exit code", must(n.ExecStream(n.ctx, c, []string{"cat"}, runtime.Streams{Stdin: bytes.NewReader(input), Stdout: &output})), 0)
	equal(t, "echoed", bytes.Equal(output.Bytes(), input), true)

	must(n.StopContainer(n.ctx, &cri.StopContainerRequest{ContainerId: c}))
	_, err = sync(0, "true")
	wantError(t, err, "not running")
}

func TestAStalledClientDoesNotOutlastItsContext(t *testing.T) {
	n := newNode(t)
	c := n.run(n.pod(), idle)
	ctx, cancel := context.WithCancel(n.ctx)
	r, w := io.Pipe()
	defer r.Close()
	go func() {
		must(r.Read(make([]byte, 1))) // and no more
		cancel()
	}()
	_, err := n.ExecStream(ctx, c, []string{"yes"}, runtime.Streams{Stdout: w})
	wantError(t, err, "context canceled")
}

// converse drives a shell on a terminal, which ends with exit code 5.
func converse(t testing.TB, connect func(runtime.Streams)) {
	resize := make(chan runtime.TerminalSize, 1)
	resize <- runtime.TerminalSize{Width: 91, Height: 33}
	var screen bytes.Buffer
	connect(runtime.Streams{
		Stdin:  strings.NewReader("until [ \"$(stty size)\" = '33 91' ]; do :; done; echo on $(tty) >/dev/tty; exit 5\n"),
		Stdout: &screen, TTY: true, Resize: resize,
	})
	if !strings.Contains(screen.String(), "on /dev/pts/0") {
		t.Errorf("the terminal shows %q", screen.String())
	}
}

func TestTerminals(t *testing.T) {
	n := newNode(t)
	n.wantTerminals(n.pod())
}

func (n *node) wantTerminals(pod string) {
	t := n.t
	converse(t, func(s runtime.Streams) {
		equal(t, "exit code", must(n.ExecStream(n.ctx, n.run(pod, idle, security(&sc{RunAsUser: id(1000)})), []string{"sh"}, s)), 5)
	})
	converse(t, func(s runtime.Streams) {
		c := n.run(pod, "exec sh", func(c *cri.ContainerConfig) { c.Tty, c.Stdin = true, true })
		n.check(n.AttachStream(n.ctx, c, s))
		equal(t, "exit code", n.wait(c).ExitCode, 5)
	})
}

func TestAttach(t *testing.T) {
	n := newNode(t)
	pod := n.pod()
	once := n.run(pod, "cat; echo done >&2", func(c *cri.ContainerConfig) { c.Stdin, c.StdinOnce = true, true })
	var stdout, stderr bytes.Buffer
	n.check(n.AttachStream(n.ctx, once, runtime.Streams{Stdin: strings.NewReader("hello\n"), Stdout: &stdout, Stderr: &stderr}))
	equal(t, "streams", stdout.String()+stderr.String(), "hello\ndone\n")

	lasting := n.run(pod, "cat", func(c *cri.ContainerConfig) { c.Stdin = true })
	for _, line := range []string{"first\n", "second\n"} {
		ctx, detach := context.WithCancel(n.ctx)
		r, w := io.Pipe()
		ended := make(chan error)
		go func() {
			ended <- n.AttachStream(ctx, lasting, runtime.Streams{Stdin: strings.NewReader(line), Stdout: w})
		}()
		equal(t, "echo", must(bufio.NewReader(r).ReadString('\n')), line)
		detach()
		wantError(t, <-ended, "context canceled")
	}
}
