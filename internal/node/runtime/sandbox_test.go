package runtime_test

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"cluster.local/proa/internal/daemon"
	"cluster.local/proa/internal/node/cgroup"
	"cluster.local/proa/internal/node/runtime"
)

func namespaces(options *cri.NamespaceOption) func(*cri.PodSandboxConfig) {
	return func(c *cri.PodSandboxConfig) { c.Linux.SecurityContext.NamespaceOptions = options }
}

func sysctl(name, value string) func(*cri.PodSandboxConfig) {
	return func(c *cri.PodSandboxConfig) { c.Linux.Sysctls = map[string]string{name: value} }
}

func (n *node) pods() []*cri.PodSandbox {
	return must(n.ListPodSandbox(n.ctx, &cri.ListPodSandboxRequest{})).Items
}

func (n *node) remove(pod string) {
	n.t.Helper()
	_, err := n.RemovePodSandbox(n.ctx, &cri.RemovePodSandboxRequest{PodSandboxId: pod})
	n.check(err)
}

func (n *node) cgroups() (dirs []string) {
	for _, d := range must(cgroup.Base()).Child(n.cfg.CgroupName).Dirs {
		dirs = append(dirs, d.Path)
	}
	return dirs
}

// wantNothingLeft checks every place where a pod leaves a mark.
func (n *node) wantNothingLeft() {
	n.t.Helper()
	equal(n.t, "pods", len(n.pods()), 0)
	equal(n.t, "attachments", len(n.network.attached), 0)
	equal(n.t, "mounts", strings.Count(string(must(os.ReadFile("/proc/self/mountinfo"))), n.cfg.RunDir+"/"), 0)
	equal(n.t, "holds", len(must(n.cfg.Images.Holds(n.cfg.CgroupName))), 0)
	for _, dir := range append(n.cgroups(), n.cfg.RunDir+"/sandboxes", n.cfg.RunDir+"/containers", n.cfg.StateDir+"/containers") {
		for _, entry := range must(os.ReadDir(dir)) {
			if entry.IsDir() {
				n.t.Errorf("%s is left", filepath.Join(dir, entry.Name()))
			}
		}
	}
}

func TestNamespaceModes(t *testing.T) {
	n := newNode(t)
	const script = `for ns in net uts ipc pid mnt; do readlink /proc/self/ns/$ns; done`
	var ours []string
	for _, name := range []string{"net", "uts", "ipc", "pid", "mnt"} {
		ours = append(ours, must(os.Readlink("/proc/self/ns/"+name)))
	}
	for want, options := range map[string]*cri.NamespaceOption{
		"pod pod pod own own":     {Pid: cri.NamespaceMode_CONTAINER},
		"pod pod pod pod own":     {Pid: cri.NamespaceMode_POD},
		"node node node node own": {Pid: cri.NamespaceMode_NODE, Network: cri.NamespaceMode_NODE, Ipc: cri.NamespaceMode_NODE},
	} {
		pod := n.pod(namespaces(options))
		first, second := strings.Fields(n.exec(n.run(pod, idle), script)), strings.Fields(n.output(n.run(pod, script)))
		var got []string
		for i := range ours {
			switch first[i] {
			case ours[i]:
				got = append(got, "node")
			case second[i]:
				got = append(got, "pod")
			default:
				got = append(got, "own")
			}
		}
		equal(t, "namespaces", strings.Join(got, " "), want)
		n.remove(pod)
	}
	n.wantNothingLeft()
}

func TestSharedPIDNamespace(t *testing.T) {
	n := newNode(t)
	pod := n.pod(namespaces(&cri.NamespaceOption{Pid: cri.NamespaceMode_POD}))
	n.wait(n.run(pod, "sleep 1000 &"))
	// Process 1 shrugs off signals, and shows even a privileged container nothing of the host.
	got := n.output(n.run(pod, `kill 1; kill -INT 1; ls -A /proc/1/root/; awk '/^(Uid|CapEff)/ {print $2}' /proc/1/task/*/status | sort -u; cat /proc/[0-9]*/cmdline | grep -c 'sleep.100[0]'`, security(&sc{Privileged: true})))
	equal(t, "process 1, and what the first container left", got, "0000000000000000\n65535\n0")

	events := n.subscribe(n.ctx)
	n.check(must(cgroup.Base()).Child(n.cfg.CgroupName).Child(pod).Child("init").Kill())
	event := <-events
	equal(t, "event", event.ContainerId, pod)
	equal(t, "state", event.PodSandboxStatus.State, cri.PodSandboxState_SANDBOX_NOTREADY)
}

func TestTargetPIDNamespace(t *testing.T) {
	n := newNode(t)
	pod := n.pod()
	target := n.run(pod, "", func(c *cri.ContainerConfig) { c.Command = []string{"sleep", "1000"} })
	debug := security(&sc{NamespaceOptions: &cri.NamespaceOption{Pid: cri.NamespaceMode_TARGET, TargetId: target}})
	equal(t, "process 1", n.output(n.run(pod, "cat /proc/1/comm", debug)), "sleep")
	_, err := n.tryCreate(n.pod(), "true", debug)
	wantError(t, err, "another pod")
}

func TestSysctls(t *testing.T) {
	n := newNode(t)
	equal(t, "network", n.output(n.run(n.pod(sysctl("net.core.somaxconn", "77")), "cat /proc/sys/net/core/somaxconn")), "77")
	equal(t, "IPC", n.output(n.run(n.pod(sysctl("kernel/shm_rmid_forced", "1")), "cat /proc/sys/kernel/shm_rmid_forced")), "1")
	hostNetwork := namespaces(&cri.NamespaceOption{Network: cri.NamespaceMode_NODE})
	for _, config := range []*cri.PodSandboxConfig{
		n.podConfig(sysctl("vm.absent", "1")), n.podConfig(sysctl("net/../vm/absent", "1")), n.podConfig(sysctl("net.core.somaxconn", "1"), hostNetwork),
	} {
		_, err := n.RunPodSandbox(n.ctx, &cri.RunPodSandboxRequest{Config: config})
		wantError(t, err, "not in a namespace of the pod's own")
	}
}

func TestAFailedAttachIsUndone(t *testing.T) {
	n := newNode(t)
	n.network.refuse = errors.New("no address left")
	_, err := n.RunPodSandbox(n.ctx, &cri.RunPodSandboxRequest{Config: n.podConfig()})
	wantError(t, err, "no address left")
	n.wantNothingLeft()

	n.network.stuck = errors.New("busy")
	_, err = n.RunPodSandbox(n.ctx, &cri.RunPodSandboxRequest{Config: n.podConfig()})
	wantError(t, err, "busy")
	n.stop()
	n.network.stuck = nil
	n.start()
	left := n.pods()[0]
	equal(t, "state", left.State, cri.PodSandboxState_SANDBOX_NOTREADY)
	n.remove(left.Id)
	n.wantNothingLeft()
}

func TestFiltersAndStoppedPods(t *testing.T) {
	n := newNode(t)
	labels := map[string]string{"app": "a"}
	a, b := n.pod(func(c *cri.PodSandboxConfig) { c.Labels = labels }), n.pod()
	inA, inB := n.run(a, idle, func(c *cri.ContainerConfig) { c.Labels = labels }), n.run(b, idle)
	must(n.StopPodSandbox(n.ctx, &cri.StopPodSandboxRequest{PodSandboxId: b}))
	equal(t, "killed with its pod", n.status(inB).ExitCode, 137)
	_, err := n.tryCreate(b, "true")
	wantError(t, err, "not ready")
	for filter, want := range map[*cri.ContainerFilter]string{
		{LabelSelector: labels}: inA, {PodSandboxId: b}: inB, {Id: inA}: inA,
		{State: &cri.ContainerStateValue{State: cri.ContainerState_CONTAINER_EXITED}}: inB,
	} {
		got := must(n.ListContainers(n.ctx, &cri.ListContainersRequest{Filter: filter})).Containers
		equal(t, filter.String(), len(got) == 1 && got[0].Id == want, true)
	}
	for filter, want := range map[*cri.PodSandboxFilter]string{
		{LabelSelector: labels}: a, {Id: b}: b, {State: &cri.PodSandboxStateValue{State: cri.PodSandboxState_SANDBOX_NOTREADY}}: b,
	} {
		got := must(n.ListPodSandbox(n.ctx, &cri.ListPodSandboxRequest{Filter: filter})).Items
		equal(t, filter.String(), len(got) == 1 && got[0].Id == want, true)
	}
}

func TestDialPod(t *testing.T) {
	n := newNode(t)
	pod := n.pod()
	_, err := n.DialPod(n.ctx, pod, 80)
	wantError(t, err, "connection refused")
	n.exec(n.run(pod, idle), "echo hello >/tmp/index.html; httpd -h /tmp") // listens before it detaches
	conn := must(n.DialPod(n.ctx, pod, 80))
	defer conn.Close()
	fmt.Fprint(conn, "GET / HTTP/1.0\r\n\r\n")
	equal(t, "answered", strings.HasSuffix(string(must(io.ReadAll(conn))), "hello\n"), true)
}

func TestManyPodsAtOnceLeaveNothing(t *testing.T) {
	n := newNode(t)
	n.check(runtime.Check())
	const pods = 20
	events := n.subscribe(n.ctx) // unread until the end
	var g errgroup.Group
	for range pods {
		g.Go(func() error {
			pod, err := n.RunPodSandbox(n.ctx, &cri.RunPodSandboxRequest{Config: n.podConfig()})
			if err != nil {
				return err
			}
			_, runErr := n.tryRun(pod.PodSandboxId, idle)
			_, err = n.RemovePodSandbox(n.ctx, &cri.RemovePodSandboxRequest{PodSandboxId: pod.PodSandboxId})
			return errors.Join(runErr, err)
		})
	}
	n.check(g.Wait())
	exited := map[string]bool{}
	for range pods {
		exited[(<-events).GetPodSandboxStatus().GetId()] = true
	}
	equal(t, "pods with an exit event", len(exited), pods)
	n.wantNothingLeft()
	if held := len(must(os.ReadDir(fmt.Sprintf("/proc/%d/fd", must(daemon.Find(n.cfg.RunDir, "keeper")))))); held >= pods {
		t.Errorf("the keeper holds %d descriptors after %d pods", held, pods)
	}
}

// BenchmarkStartPod times a sandbox and one container, up to its program's start.
func BenchmarkStartPod(b *testing.B) {
	n := newNode(b)
	n.remove(n.pod())
	for b.Loop() {
		pod := n.pod()
		n.run(pod, "exec sleep 1000")
		b.StopTimer()
		n.remove(pod)
		b.StartTimer()
	}
}

func BenchmarkExecSync(b *testing.B) {
	n := newNode(b)
	c := n.run(n.pod(), idle)
	for b.Loop() {
		n.exec(c, "true")
	}
}
