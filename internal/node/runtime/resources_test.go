package runtime_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"cluster.local/proa/internal/daemon"
	"cluster.local/proa/internal/node/cgroup"
	"cluster.local/proa/internal/node/keeper"
	"cluster.local/proa/internal/node/runtime"
)

type resources = cri.LinuxContainerResources

const showLimits = `cd /sys/fs/cgroup; cat memory.max cpu.max memory/memory.limit_in_bytes cpu/cpu.cfs_quota_us 2>/dev/null | cut -d' ' -f1 | xargs`

func limited(r *resources) edit { return func(c *cri.ContainerConfig) { c.Linux.Resources = r } }

// reconfigure restarts the runtime with other settings.
func (n *node) reconfigure(change func(*runtime.Config)) {
	n.stop()
	change(&n.cfg)
	n.start()
}

func (n *node) resize(id string, r *resources) error {
	_, err := n.UpdateContainerResources(n.ctx, &cri.UpdateContainerResourcesRequest{ContainerId: id, Linux: r})
	return err
}

func (n *node) podLimits(pod string) string {
	var values []string
	for _, file := range []string{"memory.max", "memory.limit_in_bytes", "cpu.max", "cpu.cfs_quota_us"} {
		for _, dir := range must(cgroup.Base()).Child(n.cfg.CgroupName).Child(pod).Dirs {
			if text, err := os.ReadFile(filepath.Join(dir.Path, file)); err == nil {
				values = append(values, strings.Fields(string(text))[0])
			}
		}
	}
	return strings.Join(values, " ")
}

func TestResize(t *testing.T) {
	n := newNode(t)
	small, large := &resources{MemoryLimitInBytes: 32 << 20, CpuQuota: 50000}, &resources{MemoryLimitInBytes: 64 << 20, CpuQuota: 90000}
	pod := n.pod(func(c *cri.PodSandboxConfig) {
		c.Linux.Resources, c.Linux.Overhead = small, &resources{MemoryLimitInBytes: 1 << 20}
	})
	equal(t, "the pod, with its overhead", n.podLimits(pod), "34603008 50000")
	resizePod := func(r *resources) {
		must(n.UpdatePodSandboxResources(n.ctx, &cri.UpdatePodSandboxResourcesRequest{PodSandboxId: pod, Resources: r}))
	}
	c := n.run(pod, idle, limited(small))

	resizePod(large)
	n.check(n.resize(c, large))
	equal(t, "grown", n.exec(c, showLimits), "67108864 90000")
	n.wait(n.run(pod, "true", limited(large))) // must not keep the pod from shrinking

	n.check(n.resize(c, &resources{CpuQuota: 50000}))
	n.exec(c, "head -c 20000000 /dev/zero >/dev/shm/held")
	wantError(t, n.resize(c, &resources{MemoryLimitInBytes: 8 << 20, CpuQuota: 10000}), "are in use")
	equal(t, "after a refusal", n.exec(c, showLimits), "67108864 50000")
	n.check(n.resize(c, small))
	resizePod(small)
	equal(t, "shrunk", n.exec(c, showLimits)+" "+n.podLimits(pod), "33554432 50000 33554432 50000")

	n.reconfigure(func(*runtime.Config) {})
	set := n.status(c).Resources.Linux
	equal(t, "reported after a restart", fmt.Sprint(set.MemoryLimitInBytes, set.CpuQuota), "33554432 50000")
	resizePod(nil)
	n.check(n.resize(c, &resources{MemoryLimitInBytes: -1, CpuQuota: -1}))
	equal(t, "lifted", n.exec(c, "head -c 40000000 /dev/zero >/dev/shm/more && echo fits"), "fits")
}

func TestAPodHasOnlySoManyProcesses(t *testing.T) {
	n := newNode(t)
	n.reconfigure(func(c *runtime.Config) { c.PodMaxPIDs = 20 })
	got := n.output(n.run(n.pod(), "for i in $(seq 30); do sleep 1000 & done; echo all"))
	equal(t, got, strings.Contains(got, "can't fork") && !strings.Contains(got, "all"), true)
}

func TestHugePagesAreLimited(t *testing.T) {
	n := newNode(t)
	if free, _ := os.ReadFile("/sys/kernel/mm/hugepages/hugepages-2048kB/free_hugepages"); string(free) != "16\n" || !must(cgroup.Base()).Has("hugetlb") {
		t.Skip("this takes the huge pages of the guest in `make test-cgroup2`")
	}
	pages := t.TempDir()
	n.check(unix.Mount("pages", pages, "hugetlbfs", 0, "pagesize=2M"))
	defer func() { n.check(unix.Unmount(pages, unix.MNT_DETACH)) }()
	for limit, want := range map[uint64]string{0: "", 4 << 20: "2 4"} {
		got := n.output(n.run(n.pod(), "for m in 2 4 6; do fallocate -l $((m<<20)) /v/f 2>/dev/null && echo $m; rm /v/f; done | xargs",
			mount(&cri.Mount{HostPath: pages, ContainerPath: "/v"}), limited(&resources{HugepageLimits: []*cri.HugepageLimit{{PageSize: "2MB", Limit: limit}}})))
		equal(t, "MiB that can be had", got, want)
	}
}

func TestOOMScores(t *testing.T) {
	n := newNode(t)
	c := n.run(n.pod(), idle)
	equal(t, "a container, and a command in it", n.exec(c, "cat /proc/1/oom_score_adj /proc/self/oom_score_adj"), "0\n0")
	var sets [2]unix.CapUserData
	n.check(unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0]))
	if sets[0].Effective&(1<<unix.CAP_SYS_RESOURCE) != 0 {
		score := must(os.ReadFile(fmt.Sprintf("/proc/%d/oom_score_adj", must(daemon.Find(n.cfg.RunDir, keeper.Role)))))
		equal(t, "the keeper", string(score), "-999\n")
		equal(t, "a container that would lower its own", n.exec(c, "echo -500 >/proc/self/oom_score_adj 2>/dev/null || echo denied"), "denied")
	}
}

func TestTheKeeperRotatesLogsWhileTheRuntimeIsAway(t *testing.T) {
	n := newNode(t)
	n.reconfigure(func(c *runtime.Config) { c.Rotation = keeper.Rotation{MaxSize: 100 << 10, MaxFiles: 3} })
	gate, withGate := n.gate()
	const last = 100_000
	c := n.run(n.pod(), fmt.Sprint("read x </gate; seq ", last), withGate)
	n.stop()
	process := n.process(c)
	gate.open()
	n.check(process.Await())
	n.start()
	path := n.wait(c).LogPath
	files := append(must(filepath.Glob(path+".2*")), path)
	equal(t, "files", len(files), 3)
	var numbers []string
	for _, file := range files {
		for record := range strings.Lines(string(must(os.ReadFile(file)))) {
			numbers = append(numbers, strings.Fields(record)[3])
		}
	}
	for i, number := range numbers {
		if want := fmt.Sprint(last - len(numbers) + 1 + i); number != want {
			t.Fatalf("line %d of what is kept is %s, and should be %s", i, number, want)
		}
	}
}

func TestStats(t *testing.T) {
	n := newNode(t)
	pod := n.pod()
	gate, withGate := n.gate()
	c := n.run(pod, "head -c 1048576 /dev/urandom >/a; ln /a /b; ln -s /usr /c; head -c 4194304 /dev/zero >/dev/shm/a; exec 3</gate; exec sleep 1000",
		withGate, limited(&resources{MemoryLimitInBytes: 64 << 20}))
	gate.open()
	stats := must(n.ListPodSandboxStats(n.ctx, &cri.ListPodSandboxStatsRequest{})).Stats[0].Linux
	one := stats.Containers[0]
	equal(t, "container", one.Attributes.Id, c)
	equal(t, "processes", stats.Process.ProcessCount.Value, 1)
	written := must(n.ContainerStats(n.ctx, &cri.ContainerStatsRequest{ContainerId: c[:12]})).Stats.WritableLayer.UsedBytes.Value
	equal(t, "MiB written", written>>20, 1)
	equal(t, "memory", one.Memory.WorkingSetBytes.Value >= 4<<20 && stats.Memory.WorkingSetBytes.Value >= 4<<20, true)
	equal(t, "available", one.Memory.AvailableBytes.Value+one.Memory.WorkingSetBytes.Value, 64<<20)
	equal(t, "CPU", one.Cpu.UsageCoreNanoSeconds.Value > 0 && stats.Cpu.UsageCoreNanoSeconds.Value > 0, true)
	disks := must(n.ImageFsInfo(n.ctx, &cri.ImageFsInfoRequest{}))
	equal(t, "images", disks.ImageFilesystems[0].UsedBytes.Value > 500<<10, true)
	equal(t, "containers", disks.ContainerFilesystems[0].UsedBytes.Value, written)
}
