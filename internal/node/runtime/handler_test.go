package runtime_test

import (
	"bufio"
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"cluster.local/proa/internal/node/runtime"
)

// withHandler returns a node that has an OCI runtime, and a way to make its pods.
func withHandler(t *testing.T, name string) (*node, func(...func(*cri.PodSandboxConfig)) string) {
	program, err := exec.LookPath(name)
	if err != nil && name == "runsc" {
		t.Skip("runsc is not on PATH")
	} else if err != nil {
		t.Fatalf("this test needs %s", name)
	}
	n := newNode(t)
	n.reconfigure(func(c *runtime.Config) { c.OCIRuntimes = map[string]string{name: program} })
	return n, func(edits ...func(*cri.PodSandboxConfig)) string {
		return must(n.RunPodSandbox(n.ctx, &cri.RunPodSandboxRequest{Config: n.podConfig(edits...), RuntimeHandler: name})).PodSandboxId
	}
}

func TestOCIRuntimesRunContainers(t *testing.T) {
	for name, proof := range map[string]string{"crun": "status", "runc": "state.json", "runsc": "*.state"} {
		t.Run(name, func(t *testing.T) {
			n, newPod := withHandler(t, name)
			pod, volume := newPod(), t.TempDir()
			n.check(os.Chmod(volume, 0o755))
			n.check(os.WriteFile(filepath.Join(volume, "file"), []byte("content\n"), 0o644))
			n.importImage("data", []string{"a/b=image\n"})
			first := n.run(pod, `echo $$ $(id -u) $(hostname) $PWD; cat /ro/file /v/b; touch /ro/x 2>/dev/null || exit 3`,
				mount(&cri.Mount{HostPath: volume, ContainerPath: "/ro", Readonly: true}), imageVolume("data", "a"),
				security(&sc{RunAsUsername: "nobody"}), func(c *cri.ContainerConfig) { c.WorkingDir = "/tmp" })
			equal(t, "output", n.output(first), "1 65534 pod /tmp\ncontent\nimage")
			equal(t, "exit code", n.status(first).ExitCode, 3)
			_, err := n.tryRun(pod, "", func(c *cri.ContainerConfig) { c.Command = []string{"absent"} })
			wantError(t, err, "absent")

			c := n.run(pod, `trap 'echo bye; exit 7' TERM; echo hello >/tmp/index.html; httpd -h /tmp; touch /up; sleep 1000 & wait`)
			state := filepath.Join(n.cfg.RunDir, "containers", c, "oci")
			equal(t, "the runtime's own records", len(must(filepath.Glob(state+"/"+proof)))+len(must(filepath.Glob(state+"/*/"+proof))), 1)
			n.reconfigure(func(*runtime.Config) {})
			equal(t, "exec", n.exec(c, "until [ -e /up ]; do :; done; echo out; echo err >&2"), "out\nerr")
			equal(t, "exec's exit code", must(n.ExecStream(n.ctx, c, []string{"sh", "-c", "exit 4"}, runtime.Streams{})), 4)
			_, err = n.ExecSync(n.ctx, &cri.ExecSyncRequest{ContainerId: c, Cmd: []string{"sleep", "999"}, Timeout: 1})
			equal(t, "exec's timeout", status.Code(err), codes.DeadlineExceeded)
			n.exec(c, "while ps | grep -q 'sleep 99[9]'; do :; done")
			conn := must(n.DialPod(n.ctx, pod, 80))
			defer conn.Close()
			fmt.Fprint(conn, "GET / HTTP/1.0\r\n\r\n")
			equal(t, "in the pod's network", must(bufio.NewReader(conn).ReadString('\n')), "HTTP/1.1 200 OK\r\n")
			stats := must(n.ContainerStats(n.ctx, &cri.ContainerStatsRequest{ContainerId: c})).Stats
			equal(t, "stats", stats.Memory.WorkingSetBytes.Value > 0 && stats.Cpu.UsageCoreNanoSeconds.Value > 0, true)
			must(n.StopContainer(n.ctx, &cri.StopContainerRequest{ContainerId: c, Timeout: 100}))
			equal(t, "last words", n.output(c), "bye")
			equal(t, "exit code", n.status(c).ExitCode, 7)

			var echoed bytes.Buffer
			cat := n.run(pod, "cat", func(c *cri.ContainerConfig) { c.Stdin, c.StdinOnce = true, true })
			n.check(n.AttachStream(n.ctx, cat, runtime.Streams{Stdin: strings.NewReader("hello\n"), Stdout: &echoed}))
			equal(t, "attach", echoed.String(), "hello\n")
			equal(t, "a terminal", n.output(n.run(pod, "[ -t 1 ] && echo yes", func(c *cri.ContainerConfig) { c.Tty = true })), "yes")
			hungry := n.wait(n.run(pod, "exec dd if=/dev/zero of=/dev/null bs=400M count=1", limited(&resources{MemoryLimitInBytes: 128 << 20})))
			equal(t, "out of memory", hungry.Reason, "OOMKilled")
			n.run(pod, idle)
			n.remove(pod)
			n.wantNothingLeft()
		})
	}
}

func TestOCIRuntimesConfineContainers(t *testing.T) {
	for _, name := range []string{"crun", "runc"} {
		t.Run(name, func(t *testing.T) {
			n, newPod := withHandler(t, name)
			pod := newPod()
			c := n.run(pod, idle, limited(&resources{MemoryLimitInBytes: 32 << 20, CpuQuota: 50000}), security(&sc{
				Seccomp: &cri.SecurityProfile{}, MaskedPaths: []string{"/proc/keys"}, ReadonlyRootfs: true, NoNewPrivs: true,
			}))
			n.check(n.resize(c, &resources{MemoryLimitInBytes: 64 << 20}))
			equal(t, "limits", n.exec(c, showLimits), "67108864 50000")
			equal(t, "confinement", n.exec(c, `awk '/^(CapEff|NoNewPrivs|Seccomp):/ {print $2}' /proc/self/status; wc -c </proc/keys
				touch /x 2>&1; mknod /dev/k c 1 11; (: >/dev/k) 2>&1 | grep -c 'not permitted'`), "00000000a80425fb\n1\n2\n0\ntouch: /x: Read-only file system\n1")
			equal(t, "privileged", n.output(n.run(pod, "mount -t tmpfs x /tmp && : </dev/kmsg && echo yes", security(&sc{Privileged: true}))), "yes")
			debug := security(&sc{NamespaceOptions: &cri.NamespaceOption{Pid: cri.NamespaceMode_TARGET, TargetId: c}})
			equal(t, "a target's processes", n.output(n.run(pod, "grep -c trap /proc/1/cmdline", debug)), "1")
			shared := newPod(namespaces(&cri.NamespaceOption{Pid: cri.NamespaceMode_POD}))
			equal(t, "the pod's processes", n.output(n.run(shared, "grep -c container-init /proc/1/cmdline")), "1")
			n.wantTerminals(pod)
		})
	}
}

func TestAnUnknownHandlerIsRefused(t *testing.T) {
	n := newNode(t)
	_, err := n.RunPodSandbox(n.ctx, &cri.RunPodSandboxRequest{Config: n.podConfig(), RuntimeHandler: "kata"})
	wantError(t, err, `no runtime handler "kata"; this node has proa`)
	pod := must(n.RunPodSandbox(n.ctx, &cri.RunPodSandboxRequest{Config: n.podConfig(), RuntimeHandler: "proa"})).PodSandboxId
	equal(t, "by its name", n.output(n.run(pod, "echo built in")), "built in")
}
