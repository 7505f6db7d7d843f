package runtime_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"cluster.local/proa/internal/daemon"
	"cluster.local/proa/internal/node/runtime"
)

func idRange() []*cri.IDMapping { return []*cri.IDMapping{{HostId: 131072, Length: 65536}} }

func ownUsers(pid cri.NamespaceMode) func(*cri.PodSandboxConfig) {
	return namespaces(&cri.NamespaceOption{Pid: pid, UsernsOptions: &cri.UserNamespace{Uids: idRange(), Gids: idRange()}})
}

func TestUserNamespaces(t *testing.T) {
	n := newNode(t)
	pod := n.pod(ownUsers(cri.NamespaceMode_CONTAINER), func(c *cri.PodSandboxConfig) {
		c.Linux.Sysctls = map[string]string{"kernel.shm_rmid_forced": "1", "net.ipv4.ip_default_ttl": "77"}
	})
	volume := t.TempDir()
	n.check(os.Chmod(volume, 0o755))
	mapped := func(readOnly bool) edit {
		return mount(&cri.Mount{HostPath: volume, ContainerPath: "/a/b", Readonly: readOnly, UidMappings: idRange(), GidMappings: idRange()})
	}
	n.importImage("data", []string{"file"})
	for _, test := range []struct {
		name, script string
		edits        []edit
		want         string
	}{
		{"mappings", `echo $$ $(id -u) $(cat /proc/self/uid_map /proc/self/gid_map) $(hostname)`, nil, "1 0 0 131072 65536 0 131072 65536 pod"},
		{"owners", `touch /new; stat -c %u:%g / /bin/sh /new /dev /dev/shm /etc/resolv.conf /a /a/b /v/file | uniq`, []edit{mapped(false), imageVolume("data", "")}, "0:0"},
		{"the image can be changed", `echo x >>/etc/passwd && chown 7 /etc/passwd && stat -c %u /etc/passwd`, nil, "7"},
		{"sysctls", `cd /proc/sys; cat kernel/shm_rmid_forced net/ipv4/ip_default_ttl net/ipv4/ping_group_range | xargs`, nil, "1 77 0 65535"},
		{"a volume", `touch /a/b/made && chown 5:6 /a/b/made`, []edit{mapped(false)}, ""},
		{"another user", `id -u >/dev/stdout; grep CapEff /proc/self/status`, []edit{security(&sc{RunAsUser: id(1000)})}, "1000\nCapEff:\t0000000000000000"},
		{"restrictions", `wc -c </proc/keys; touch /x 2>&1`, []edit{security(&sc{MaskedPaths: []string{"/proc/keys"}, ReadonlyRootfs: true})}, "0\ntouch: /x: Read-only file system"},
		{"nothing inherited", `ls /proc/1/fd; true`, nil, "0\n1\n2"},
		{"no signal blocked", "", []edit{func(c *cri.ContainerConfig) { c.Command = []string{"awk", "/^SigBlk/ {print $2}", "/proc/self/status"} }}, "0000000000000000"},
		{"privileged only over its own", `mount -t tmpfs x /tmp && ip link set lo mtu 2000 && echo own
			mount -o remount,bind,rw /a/b 2>/dev/null || echo locked; (: >/dev/kmsg) 2>/dev/null || echo denied`,
			[]edit{mapped(true), security(&sc{Privileged: true})}, "own\nlocked\ndenied"},
	} {
		equal(t, test.name, n.output(n.run(pod, test.script, test.edits...)), test.want)
	}
	var made unix.Stat_t
	n.check(unix.Stat(filepath.Join(volume, "made"), &made))
	equal(t, "the owner on disk", [2]uint32{made.Uid, made.Gid}, [2]uint32{5, 6})

	_, err := n.tryRun(pod, "", func(c *cri.ContainerConfig) { c.Command = []string{"absent"} })
	wantError(t, err, "executable file not found")
	equal(t, "exit code", n.wait(n.run(pod, "exit 3")).ExitCode, 3)
	n.wantCommandsConfined(pod)
	n.wantTerminals(pod)
	n.remove(pod)

	shared := n.pod(ownUsers(cri.NamespaceMode_POD))
	n.run(shared, "", func(c *cri.ContainerConfig) { c.Command = []string{"sleep", "1000"} })
	equal(t, "a shared PID namespace", n.output(n.run(shared, "killall sleep && echo killed")), "killed")
	n.remove(shared)
	n.wantNothingLeft()
	equal(t, "children left to the keeper", strings.Join(childrenOf(must(daemon.Find(n.cfg.RunDir, "keeper"))), " "), "")
}

func TestRefusedUserNamespaces(t *testing.T) {
	n := newNode(t)
	n.reconfigure(func(c *runtime.Config) { c.OCIRuntimes = map[string]string{"other": "/bin/false"} })
	users := &cri.UserNamespace{Uids: idRange(), Gids: idRange()}
	for message, options := range map[string]*cri.NamespaceOption{
		"one range":        {UsernsOptions: &cri.UserNamespace{Uids: idRange()}},
		"from above 0":     {UsernsOptions: &cri.UserNamespace{Uids: idRange(), Gids: []*cri.IDMapping{{Length: 1}}}},
		"not TARGET":       {UsernsOptions: &cri.UserNamespace{Mode: cri.NamespaceMode_TARGET}},
		"cannot share the": {UsernsOptions: users, Network: cri.NamespaceMode_NODE},
	} {
		_, err := n.RunPodSandbox(n.ctx, &cri.RunPodSandboxRequest{Config: n.podConfig(namespaces(options))})
		wantError(t, err, message)
	}
	_, err := n.RunPodSandbox(n.ctx, &cri.RunPodSandboxRequest{Config: n.podConfig(ownUsers(cri.NamespaceMode_CONTAINER)), RuntimeHandler: "other"})
	wantError(t, err, "has no user namespaces")
	_, err = n.tryCreate(n.pod(), "true", mount(&cri.Mount{HostPath: n.dir, ContainerPath: "/v", UidMappings: idRange()}))
	wantError(t, err, "must be those of the pod")
}
