package runtime_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

func onNode(name string) *cri.SecurityProfile {
	return &cri.SecurityProfile{ProfileType: cri.SecurityProfile_Localhost, LocalhostRef: name}
}

func TestSeccompProfilesOnTheNode(t *testing.T) {
	n := newNode(t)
	file := filepath.Join(t.TempDir(), "profile.json")
	// The last three are what proa itself needs before the program starts, but for no_new_privs.
	n.check(os.WriteFile(file, []byte(`{"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [
		{"names": ["mkdir", "mkdirat", "capset", "setgroups", "sendmsg"], "action": "SCMP_ACT_ERRNO", "errnoRet": 28}]}`), 0o600))
	const script, want = "mkdir /x 2>&1", "mkdir: can't create directory '/x': No space left on device"
	pod, confined := n.pod(), security(&sc{Seccomp: onNode(file), NoNewPrivs: true})
	equal(t, "the container", n.output(n.run(pod, script, confined)), want)
	equal(t, "a command", n.exec(n.run(pod, idle, confined), script), want)
	for path, message := range map[string]string{"/absent": "no such file", n.dir: "regular file", "/etc/passwd": "invalid character"} {
		_, err := n.tryCreate(pod, "true", security(&sc{Seccomp: onNode(path)}))
		wantError(t, err, message)
	}
}

// TestAppArmor shows enforcement under `make test-cgroup2`, whose kernel has AppArmor.
func TestAppArmor(t *testing.T) {
	n := newNode(t)
	if enabled, _ := os.ReadFile("/sys/module/apparmor/parameters/enabled"); string(enabled) != "Y\n" {
		_, err := n.tryCreate(n.pod(), "true", security(&sc{Apparmor: &cri.SecurityProfile{}}))
		wantError(t, err, "AppArmor is not enabled on the node")
		return
	}
	load := func(action string) {
		parser := exec.Command("apparmor_parser", action, "--skip-cache")
		parser.Stdin = strings.NewReader("profile proa-test flags=(attach_disconnected) { file, signal, deny /tmp/** w, }")
		must(parser.Output())
	}
	load("--replace")
	defer load("--remove")
	const script = "cat /proc/self/attr/current; touch /tmp/x 2>&1"
	for _, pod := range []string{n.pod(), n.pod(ownUsers(cri.NamespaceMode_CONTAINER))} {
		for profile, want := range map[*cri.SecurityProfile]string{
			nil: "proa-default (enforce)", {}: "proa-default (enforce)", {ProfileType: cri.SecurityProfile_Unconfined}: "unconfined",
			onNode("proa-test"): "proa-test (enforce)\ntouch: /tmp/x: Permission denied",
		} {
			equal(t, "the container", n.output(n.run(pod, script, security(&sc{Apparmor: profile}))), want)
			equal(t, "a command", n.exec(n.run(pod, idle, security(&sc{Apparmor: profile})), script), want)
		}
		_, err := n.tryCreate(pod, "true", security(&sc{Apparmor: onNode("absent")}))
		wantError(t, err, "is not loaded")
	}
	admin := security(&sc{Capabilities: &cri.Capability{AddCapabilities: []string{"SYS_ADMIN"}}})
	equal(t, "the default", n.output(n.run(n.pod(), "mount -t tmpfs x /tmp 2>/dev/null || echo denied", admin)), "denied")
}

// TestSELinux shows labels under `make test-cgroup2`, which also boots a kernel with SELinux.
func TestSELinux(t *testing.T) {
	n := newNode(t)
	pod, volume := n.pod(), t.TempDir()
	with := func(o *cri.SELinuxOption) edit { return security(&sc{SelinuxOptions: o}) }
	if _, err := os.Stat("/sys/fs/selinux/enforce"); err != nil {
		equal(t, "without SELinux", n.output(n.run(pod, "echo ran", with(&cri.SELinuxOption{Type: "absent_t"}))), "ran")
		return
	}
	_, err := n.tryCreate(pod, "true", with(&cri.SELinuxOption{Type: "absent_t"}))
	wantError(t, err, "policy has no label")

	const process, file = "system_u:system_r:container_t:s0:c1,c3", "system_u:object_r:container_file_t:s0:c1,c3"
	outside := filepath.Join(t.TempDir(), "outside")
	n.check(errors.Join(os.WriteFile(outside, nil, 0o644), os.WriteFile(volume+"/inside", nil, 0o644), os.Symlink(outside, volume+"/link")))
	c := n.run(pod, idle, with(&cri.SELinuxOption{Level: "s0:c1,c3"}), mount(&cri.Mount{HostPath: volume, ContainerPath: "/v", SelinuxRelabel: true}))
	equal(t, "the container and a command", n.exec(c, `cat /proc/1/attr/current /proc/self/attr/current | tr '\0' '\n'`), process+"\n"+process)
	root := fmt.Sprintf("/proc/%d/root", n.process(c).ID.PID)
	for path, want := range map[string]bool{root + "/bin/busybox": true, root + "/dev/null": true, root + "/proc/1/fd/1": true, root + "/etc/hostname": true, volume + "/inside": true, outside: false} {
		label := make([]byte, 256)
		must(unix.Getxattr(path, "security.selinux", label))
		equal(t, "labelled "+path, strings.HasPrefix(string(label), file), want)
	}
	level := func(pod string) string {
		return n.output(n.run(pod, "cat /proc/self/attr/current", with(&cri.SELinuxOption{Type: "container_t"})))
	}
	first := level(pod)
	equal(t, "a pod's own categories", level(pod) == first && level(n.pod()) != first, true)
}
