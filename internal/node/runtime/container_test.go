package runtime_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

type sc = cri.LinuxContainerSecurityContext

func id(n int64) *cri.Int64Value { return &cri.Int64Value{Value: n} }

func TestWhatAContainerSees(t *testing.T) {
	n := newNode(t)
	pod := n.pod()
	volume := t.TempDir()
	n.check(os.WriteFile(filepath.Join(volume, "file"), []byte("content\n"), 0o644))
	leaked := must(unix.Open("/", unix.O_RDONLY, 0)) // as if inherited from a shell
	defer unix.Close(leaked)
	const field = `f() { awk "/^$1:/ {print \$2}" /proc/self/status; }; `
	runtimeDefault := &cri.SecurityProfile{ProfileType: cri.SecurityProfile_RuntimeDefault}

	for _, test := range []struct {
		name, script string
		edit         edit
		want         string
	}{
		{"process 1", `echo $$ $(hostname) $(cat /etc/hostname) $HOSTNAME $HOME $(umask) $PWD`, nil, "1 pod pod pod /root 0022 /"},
		{"resolver", `cat /etc/resolv.conf`, nil, "search a.local b.local\nnameserver 10.96.0.10\noptions ndots:5"},
		{"own network", `ls /sys/class/net | grep -c -e '^lo$' -e eth`, nil, "1"},
		{"no descriptor but its streams", `ls /proc/1/fd; true`, nil, "0\n1\n2"},
		{"no signal ignored or blocked", `grep -E 'Sig(Ign|Blk)' /proc/self/status | cut -f2`, func(c *cri.ContainerConfig) {
			c.Command = []string{"awk", "/^Sig(Ign|Blk)/ {print $2}", "/proc/self/status"}
		}, "0000000000000000\n0000000000000000"},
		{"its own null", `[ $(stat -Lc %d /proc/1/fd/0) = $(stat -c %d /dev/null) ] && echo same`, nil, "same"},
		{"environment and folder", `echo "$A $PATH $PWD"; printf %s "$B" | od -An -tx1`, func(c *cri.ContainerConfig) {
			c.WorkingDir = "/new/dir"
			c.Envs = []*cri.KeyValue{{Key: "A", Value: []byte("1")}, {Key: "A", Value: []byte("2")}, {Key: "PATH", Value: []byte("/bin")}, {Key: "B", Value: []byte("\xff\n")}}
		}, "2 /bin /new/dir\n ff 0a"},
		{"default capabilities", field + `f CapEff; f CapBnd; f CapInh; f NoNewPrivs; f Seccomp`, nil, "00000000a80425fb\n00000000a80425fb\n0000000000000000\n0\n0"},
		{"changed capabilities", field + `f CapEff; f NoNewPrivs`, security(&sc{
			NoNewPrivs: true, Capabilities: &cri.Capability{DropCapabilities: []string{"ALL"}, AddCapabilities: []string{"NET_ADMIN"}},
		}), "0000000000001000\n1"},
		{"user by number", field + `id -u; id -G; f CapEff; echo $HOME >/dev/stdout`, security(&sc{RunAsUser: id(1000), RunAsGroup: id(7), SupplementalGroups: []int64{9}}), "1000\n7 9\n0000000000000000\n/"},
		{"user by name", `id`, security(&sc{RunAsUsername: "nobody"}), "uid=65534(nobody) gid=65534(nogroup) groups=65534(nogroup)"},
		{"ambient capabilities", field + `f CapEff`, security(&sc{RunAsUser: id(1), Capabilities: &cri.Capability{AddAmbientCapabilities: []string{"KILL"}}}), "0000000000000020"},
		{"seccomp", field + `f Seccomp; unshare -U true 2>&1 | grep -c 'not permitted'; linux32 uname -s`, security(&sc{Seccomp: runtimeDefault}), "2\n1\nLinux"},
		{"no seccomp", `unshare -U echo unshared`, nil, "unshared"},
		{"writable root", `echo a >/bin/new; rm /bin/ls; cat /bin/new`, nil, "a"},
		{"which others do not see", `ls /bin/ls /bin/new 2>/dev/null`, nil, "/bin/ls"},
		{"read-only root", `for f in /x /etc/resolv.conf /dev/shm/x; do touch $f 2>/dev/null && echo $f; done`, security(&sc{ReadonlyRootfs: true}), "/dev/shm/x"},
		{"protected kernel files", `wc -c </proc/keys; ls /sys/firmware; grep -E ' /(proc/sys|sys|sys/fs/cgroup[^ ]*) ' /proc/mounts | cut -d' ' -f4 | cut -c1-2 | uniq`, security(&sc{MaskedPaths: []string{"/proc/keys", "/sys/firmware"}, ReadonlyPaths: []string{"/proc/sys"}}), "0\nro"},
		{"an unmasked /proc", `grep -c ' /proc' /proc/mounts`, nil, "1"},
		{"given masks", `wc -c </etc/passwd; touch /tmp/x 2>&1`, security(&sc{MaskedPaths: []string{"/etc/passwd", "/absent"}, ReadonlyPaths: []string{"/tmp"}}), "0\ntouch: /tmp/x: Read-only file system"},
		{"cgroup namespace", `cut -d: -f3 /proc/self/cgroup | uniq`, nil, "/"},
		{"devices denied", `mknod /dev/k c 1 11; (: >/dev/k) 2>&1 | grep -c 'not permitted'; head -c3 /dev/zero | wc -c`, nil, "1\n3"},
		{"a device given", `(: </dev/k) && echo read; (: >/dev/k) 2>/dev/null || echo no write`, func(c *cri.ContainerConfig) {
			c.Devices = []*cri.Device{{HostPath: "/dev/kmsg", ContainerPath: "/dev/k", Permissions: "r"}}
			c.Linux.SecurityContext.Capabilities = &cri.Capability{AddCapabilities: []string{"SYSLOG"}}
		}, "read\nno write"},
		{"privileged", `mount -t tmpfs x /tmp && : </dev/kmsg && grep ' /sys ' /proc/mounts | cut -d' ' -f4 | cut -c1-2`, security(&sc{Privileged: true}), "rw"},
		{"limits", `cd /sys/fs/cgroup; cat memory.max cpu.max pids.max memory/memory.limit_in_bytes cpu/cpu.cfs_quota_us pids/pids.max /proc/1/oom_score_adj 2>/dev/null | cut -d' ' -f1`, func(c *cri.ContainerConfig) {
			c.Linux.Resources = &cri.LinuxContainerResources{MemoryLimitInBytes: 64 << 20, CpuQuota: 50000, CpuShares: 512, OomScoreAdj: 999, Unified: map[string]string{"pids.max": "40"}}
		}, "67108864\n50000\n40\n999"},
		{"volumes", `cat /a/file /a/b/c/one; touch /a/made; touch /ro/x 2>&1`, mount(
			&cri.Mount{HostPath: filepath.Join(volume, "file"), ContainerPath: "/a/b/c/one"},
			&cri.Mount{HostPath: volume, ContainerPath: "/a"},
			&cri.Mount{HostPath: volume, ContainerPath: "/ro", Readonly: true},
		), "content\ncontent\ntouch: /ro/x: Read-only file system"},
		{"a destination through a link", `cat /run/secrets/file`, mount(&cri.Mount{HostPath: volume, ContainerPath: "/var/run/secrets"}), "content"},
		{"long and unfinished lines", `head -c 40000 /dev/zero | tr '\0' x; echo; printf end`, nil, strings.Repeat("x", 40000) + "\nend"},
		{"a terminal", `tty; echo $TERM`, func(c *cri.ContainerConfig) { c.Tty = true }, "/dev/pts/0\r\nxterm"},
	} {
		equal(t, test.name, n.output(n.run(pod, test.script, test.edit)), test.want)
	}
	if _, err := os.Stat(filepath.Join(volume, "made")); err != nil {
		t.Errorf("a write to a volume did not reach the host: %v", err)
	}
}

func TestLinksInVolumesStayInsideTheRoot(t *testing.T) {
	n := newNode(t)
	volume, outside := t.TempDir(), t.TempDir()
	n.check(os.Symlink(outside, filepath.Join(volume, "absolute")))
	n.check(os.Symlink("../../../../../../.."+outside, filepath.Join(volume, "relative")))
	got := n.output(n.run(n.pod(), "ls "+outside, mount(
		&cri.Mount{HostPath: volume, ContainerPath: "/v"},
		&cri.Mount{HostPath: volume, ContainerPath: "/v/absolute/a"},
		&cri.Mount{HostPath: volume, ContainerPath: "/v/relative/b"},
	)))
	equal(t, "inside", got, "a\nb")
	equal(t, "entries outside", len(must(os.ReadDir(outside))), 0)
}

func TestMountPropagation(t *testing.T) {
	n := newNode(t)
	volume := t.TempDir()
	n.check(unix.Mount("tmpfs", volume, "tmpfs", 0, ""))
	defer func() { n.check(unix.Unmount(volume, unix.MNT_DETACH)) }()
	n.check(unix.Mount("", volume, "", unix.MS_SHARED, ""))
	pod := n.pod()
	with := func(p cri.MountPropagation) edit {
		return mount(&cri.Mount{HostPath: volume, ContainerPath: "/v", Propagation: p})
	}
	private := n.run(pod, idle, with(cri.MountPropagation_PROPAGATION_PRIVATE))
	follower := n.run(pod, idle, with(cri.MountPropagation_PROPAGATION_HOST_TO_CONTAINER))
	n.wait(n.run(pod, "mkdir /v/sub; mount -t tmpfs x /v/sub; touch /v/sub/file", with(cri.MountPropagation_PROPAGATION_BIDIRECTIONAL), security(&sc{Privileged: true})))
	equal(t, "on the host", len(must(os.ReadDir(filepath.Join(volume, "sub")))), 1)
	equal(t, "from the host", n.exec(follower, "ls /v/sub"), "file")
	equal(t, "private", n.exec(private, "ls /v/sub"), "")
}

func TestHowContainersEnd(t *testing.T) {
	n := newNode(t)
	pod := n.pod()
	for _, test := range []struct {
		script string
		edit   edit
		code   int32
		reason string
	}{
		{"true", nil, 0, "Completed"},
		{"exit 3", nil, 3, "Error"},
		{"exec dd if=/dev/zero of=/dev/null bs=200M count=1", func(c *cri.ContainerConfig) { c.Linux.Resources.MemoryLimitInBytes = 16 << 20 }, 137, "OOMKilled"},
	} {
		s := n.wait(n.run(pod, test.script, test.edit))
		equal(t, test.script, s.ExitCode, test.code)
		equal(t, test.script, s.Reason, test.reason)
		equal(t, "times in order", s.CreatedAt <= s.StartedAt && s.StartedAt <= s.FinishedAt, true)
	}
	for message, edit := range map[string]edit{
		`"absent": executable file not found`: func(c *cri.ContainerConfig) { c.Command = []string{"absent"} },
		"exec /etc/passwd: permission denied": func(c *cri.ContainerConfig) { c.Command = []string{"/etc/passwd"} },
		`user "stranger" is neither`:          security(&sc{RunAsUsername: "stranger"}),
		`user "-1" is neither`:                security(&sc{RunAsUser: id(-1)}),
		"both files or both folders":          mount(&cri.Mount{HostPath: n.dir, ContainerPath: "/etc/passwd"}),
		"any part of /proc":                   mount(&cri.Mount{HostPath: n.dir, ContainerPath: "/proc/sys"}),
	} {
		c, err := n.tryRun(pod, "true", edit)
		wantError(t, err, message)
		s := n.status(c)
		equal(t, message, s.Reason == "StartError" && s.ExitCode == 128 && strings.Contains(s.Message, message), true)
	}
}

func TestRefusedConfigurations(t *testing.T) {
	n := newNode(t)
	pod := n.pod()
	localhost := &cri.SecurityProfile{ProfileType: cri.SecurityProfile_Localhost, LocalhostRef: "mine"}
	for message, edit := range map[string]edit{
		"seccomp profile":      security(&sc{Seccomp: localhost}),
		"AppArmor":             security(&sc{Apparmor: localhost}),
		"pod's user namespace": security(&sc{NamespaceOptions: &cri.NamespaceOption{Pid: cri.NamespaceMode_CONTAINER, UsernsOptions: &cri.UserNamespace{Mode: cri.NamespaceMode_POD}}}),
		`no capability "FLY"`:  security(&sc{Capabilities: &cri.Capability{DropCapabilities: []string{"FLY"}}}),
		"sandbox has none":     security(&sc{NamespaceOptions: &cri.NamespaceOption{Pid: cri.NamespaceMode_POD}}),
		"no such file":         mount(&cri.Mount{HostPath: "/absent", ContainerPath: "/a"}),
		"NUL":                  func(c *cri.ContainerConfig) { c.Envs = []*cri.KeyValue{{Key: "A", Value: []byte{0}}} },
		"not a cgroup limit":   func(c *cri.ContainerConfig) { c.Linux.Resources.Unified = map[string]string{"../pids.max": "1"} },
		"NotFound":             func(c *cri.ContainerConfig) { c.Image.Image = "absent" },
	} {
		_, err := n.tryCreate(pod, "true", edit)
		wantError(t, err, message)
	}
	equal(t, "holds left", len(must(n.cfg.Images.Holds(n.cfg.CgroupName))), 0)
	_, err := n.ContainerStatus(n.ctx, &cri.ContainerStatusRequest{ContainerId: "absent"})
	equal(t, "code", status.Code(err), codes.NotFound)
}

func TestStopping(t *testing.T) {
	n := newNode(t)
	pod := n.pod()
	stop := func(id string, timeout int64) error {
		_, err := n.StopContainer(n.ctx, &cri.StopContainerRequest{ContainerId: id, Timeout: timeout})
		return err
	}
	gate, withGate := n.gate()

	polite := n.run(pod, `trap 'echo bye; exit 7' USR1; read x </gate; sleep 1000 & wait`, withGate, func(c *cri.ContainerConfig) { c.StopSignal = cri.Signal_SIGNAL_SIGUSR1 })
	gate.open()
	n.check(stop(polite, 1000))
	equal(t, "exit code", n.status(polite).ExitCode, 7)
	equal(t, "last words", n.output(polite), "bye")
	n.check(stop(polite, 1000))

	stubborn := n.run(pod, `trap 'read x </gate' TERM; read x </gate; while :; do sleep 1000 & wait; done`, withGate)
	gate.open()
	patient := make(chan error)
	go func() { patient <- stop(stubborn, 1000) }()
	n.check(stop(stubborn, 1))
	n.check(<-patient)
	equal(t, "exit code", n.status(stubborn).ExitCode, 137)
}

func TestAnImageOutlivesItsRemovalForItsContainers(t *testing.T) {
	n := newNode(t)
	described := must(n.ImageStatus(n.ctx, &cri.ImageStatusRequest{Image: &cri.ImageSpec{Image: busybox}})).Image
	equal(t, "pinned", described.Pinned, true)
	c := must(n.tryCreate(n.pod(), "echo here"))
	must(n.RemoveImage(n.ctx, &cri.RemoveImageRequest{Image: &cri.ImageSpec{Image: described.Id}}))
	equal(t, "images", len(must(n.ListImages(n.ctx, &cri.ListImagesRequest{})).Images), 0)
	must(n.StartContainer(n.ctx, &cri.StartContainerRequest{ContainerId: c}))
	equal(t, "output", n.output(c), "here")
	must(n.RemoveContainer(n.ctx, &cri.RemoveContainerRequest{ContainerId: c}))
	equal(t, "layers", len(must(os.ReadDir(filepath.Join(n.dir, "images", "layers")))), 0)
}

func TestLogRotation(t *testing.T) {
	n := newNode(t)
	gate, withGate := n.gate()
	c := n.run(n.pod(), "read x </gate; echo after >&2", withGate)
	path := n.status(c).LogPath
	n.check(os.Rename(path, path+".old"))
	must(n.ReopenContainerLog(n.ctx, &cri.ReopenContainerLogRequest{ContainerId: c}))
	gate.open()
	n.wait(c)
	_, record, _ := strings.Cut(string(must(os.ReadFile(path))), " ")
	equal(t, "record", record, "stderr F after\n")
}
