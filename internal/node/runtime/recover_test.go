package runtime_test

import (
	"bufio"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"cluster.local/proa/internal/daemon"
	"cluster.local/proa/internal/node/keeper"
	"cluster.local/proa/internal/node/launch"
	"cluster.local/proa/internal/node/runtime"
)

func (n *node) process(container string) *launch.Handle {
	started, _ := keeper.ReadStarted(filepath.Join(n.cfg.RunDir, "containers", container))
	process := must(started.Process.Open())
	n.t.Cleanup(func() { process.Close() })
	return process
}

func (n *node) killKeeper() {
	pidfd := must(unix.PidfdOpen(must(daemon.Find(n.cfg.RunDir, keeper.Role)), 0))
	defer unix.Close(pidfd)
	n.check(unix.PidfdSendSignal(pidfd, unix.SIGKILL, nil, 0))
	for err := error(unix.EINTR); errors.Is(err, unix.EINTR); {
		_, err = unix.Poll([]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}, -1)
	}
}

func TestANewRuntimeFindsWhatHappenedMeanwhile(t *testing.T) {
	n := newNode(t)
	gate, withGate := n.gate()
	pod := n.pod()
	staying, leaving, unstarted := n.run(pod, idle), n.run(pod, "read x </gate; echo meanwhile; exit 9", withGate), must(n.tryCreate(pod, "echo late"))
	before := n.status(staying).String()

	n.stop()
	process := n.process(leaving)
	gate.open()
	n.check(process.Await())
	n.start()

	equal(t, "status", n.status(staying).String(), before)
	equal(t, "exec", n.exec(staying, "hostname"), "pod")
	equal(t, "exit code", n.wait(leaving).ExitCode, 9)
	equal(t, "output", n.output(leaving), "meanwhile")
	equal(t, "address", must(n.PodSandboxStatus(n.ctx, &cri.PodSandboxStatusRequest{PodSandboxId: pod})).Status.Network.Ip, "10.1.2.3")
	must(n.StartContainer(n.ctx, &cri.StartContainerRequest{ContainerId: unstarted}))
	equal(t, "output", n.output(unstarted), "late")
	n.remove(pod)
	n.wantNothingLeft()
}

// churn is the server that TestAKilledServerLeaksNothing kills. It prints a line before each step.
func churn(n *node) {
	n.start()
	for {
		fmt.Println("sandbox")
		pod := n.pod()
		fmt.Println("create")
		c := must(n.tryCreate(pod, idle))
		fmt.Println("start")
		must(n.StartContainer(n.ctx, &cri.StartContainerRequest{ContainerId: c}))
		fmt.Println("remove")
		n.remove(pod)
	}
}

func TestAKilledServerLeaksNothing(t *testing.T) {
	if dir := os.Getenv("PROA_TEST_NODE"); dir != "" {
		churn(openNode(t.Context(), t, dir, os.Getenv("PROA_TEST_CGROUP")))
	}
	n := newNode(t)
	healthy := n.run(n.pod(), idle)
	before := n.status(healthy).String()
	for steps := range 8 {
		n.stop()
		server := exec.Command("/proc/self/exe", "-test.run=^"+t.Name()+"$", "-test.timeout=1m")
		server.Env = append(os.Environ(), "PROA_TEST_NODE="+n.dir, "PROA_TEST_CGROUP="+n.cfg.CgroupName)
		lines := bufio.NewReader(must(server.StdoutPipe()))
		n.check(server.Start())
		for range steps + 1 {
			must(lines.ReadString('\n'))
		}
		n.check(server.Process.Kill())
		wantError(t, server.Wait(), "killed")
		n.start()
		equal(t, "the healthy container", n.status(healthy).String(), before)
	}
	for _, pod := range n.pods() {
		n.remove(pod.Id)
	}
	n.awaitSweep()
	n.wantNothingLeft()
}

func TestContainersOutliveTheirKeeper(t *testing.T) {
	// Orphans come to us and stay zombies, as they may under any init, so that their codes can be read on any kernel.
	must(0, unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0))
	defer func() { must(0, unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)) }()
	n := newNode(t)
	first, withGate := n.gate()
	second, _ := n.gate()
	c := n.run(n.pod(), "read x </gate; echo unkept; read x </second; echo adopted; read x </gate; exit 6", withGate, mount(&cri.Mount{HostPath: string(second), ContainerPath: "/second"}))
	lost := n.run(n.pod(), idle)

	n.stop()
	n.killKeeper()
	first.open()
	second.open()
	process := n.process(lost)
	n.check(process.Signal(unix.SIGKILL))
	must(process.Reap())
	n.start()

	equal(t, "exit code of one that ended unseen", n.wait(lost).ExitCode, 255)
	first.open()
	equal(t, "output", n.output(c), "unkept\nadopted")
	equal(t, "exit code", n.status(c).ExitCode, 6)
	must(n.process(c).Reap())

	c = n.run(n.pod(), "read x </gate; echo again; exit 7", withGate)
	n.killKeeper() // this time under a running runtime
	first.open()
	equal(t, "output", n.output(c), "again")
	equal(t, "exit code", n.status(c).ExitCode, 7)
	must(n.process(c).Reap())
}

func TestShutdown(t *testing.T) {
	for _, keeperDead := range []bool{false, true} {
		n := newNode(t)
		gate, withGate := n.gate()
		polite := n.run(n.pod(), `trap 'echo bye; exit 0' TERM; read x </gate; sleep 1000 & wait`, withGate)
		gate.open()
		grace, processes := time.Hour, []*launch.Handle{n.process(polite)}
		if keeperDead {
			grace, processes = 0, append(processes, n.process(n.run(n.pod(), "exec sleep 1000")))
		}
		n.stop()
		if keeperDead {
			n.killKeeper()
		}
		n.check(runtime.Shutdown(n.ctx, n.cfg.RunDir, grace))
		for _, process := range processes {
			n.check(process.Await())
		}
		equal(t, "keeper", must(daemon.Find(n.cfg.RunDir, keeper.Role)), 0)
		for _, dir := range n.cgroups() {
			if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
				t.Errorf("%s is left", dir)
			}
		}

		n.start()
		if !keeperDead {
			equal(t, "last words", n.output(polite), "bye")
		}
		for _, pod := range n.pods() {
			equal(t, "state", pod.State, cri.PodSandboxState_SANDBOX_NOTREADY)
			n.remove(pod.Id)
		}
		n.wantNothingLeft()
	}
}

func TestLeftoversAreSweptAfterAReboot(t *testing.T) {
	n := newNode(t)
	n.wait(n.run(n.pod(), "touch /written"))
	n.stop()
	n.check(runtime.Shutdown(n.ctx, n.cfg.RunDir, 0))
	n.check(unix.Unmount(n.cfg.RunDir, unix.MNT_DETACH))
	n.check(unix.Mount("tmpfs", n.cfg.RunDir, "tmpfs", 0, ""))
	clear(n.network.attached)
	n.start()
	n.awaitSweep()
	n.wantNothingLeft()
}

// awaitSweep waits until no image is held, which is the last thing that a sweep sees to.
func (n *node) awaitSweep() {
	watch := must(unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK))
	deletions := os.NewFile(uintptr(watch), "inotify")
	defer deletions.Close()
	must(unix.InotifyAddWatch(watch, filepath.Join(n.dir, "images", "holds", n.cfg.CgroupName), unix.IN_DELETE))
	n.check(deletions.SetReadDeadline(time.Now().Add(patience)))
	for len(must(n.cfg.Images.Holds(n.cfg.CgroupName))) > 0 {
		must(deletions.Read(make([]byte, 4096)))
	}
}
