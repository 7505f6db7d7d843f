package e2e

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/google/nftables"
	"github.com/rogpeppe/go-internal/testscript"
	"github.com/vishvananda/netlink"
	"k8s.io/apimachinery/pkg/util/rand"

	"cluster.local/proa/internal/netns"
)

// Machines stand in for real ones: each has its own network, host name, /run,
// /var/lib and /var/log. A process that does nothing holds its namespaces.

// onMachine is the program `on MACHINE PROGRAM ARG...`.
const onMachine = `#!/bin/sh
machine=$1; shift
exec nsenter --target "$(cat "$WORK/.machines/$machine/pid")" --net --mount --uts --wd="$WORK" "$@"
`

// hold starts a process in new namespaces, until the script ends.
func hold(ts *testscript.TestScript, name string) (pid int, dir string) {
	cmd := exec.Command("sleep", "infinity")
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWUTS, Unshareflags: syscall.CLONE_NEWNS}
	ts.Check(cmd.Start())
	ts.Defer(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	dir = ts.MkAbs(filepath.Join(".machines", name))
	ts.Check(errors.Join(os.MkdirAll(dir, 0o700), os.WriteFile(dir+"/pid", []byte(strconv.Itoa(cmd.Process.Pid)), 0o600)))
	return cmd.Process.Pid, dir
}

func inMachine(ts *testscript.TestScript, name string, do func() error) {
	ns, err := os.Open("/proc/" + ts.ReadFile(filepath.Join(".machines", name, "pid")) + "/ns/net")
	ts.Check(err)
	defer ns.Close()
	ts.Check(netns.DoFile(ns, do))
}

func raise(name string) error {
	link, err := netlink.LinkByName(name)
	if err == nil {
		err = netlink.LinkSetUp(link)
	}
	return err
}

// machines NAME... makes machines on one network, with the addresses 192.0.2.1 and
// up. They share the cgroups, so each gets a name for its own as $CGROUP_NAME.
func machines(ts *testscript.TestScript, _ bool, args []string) {
	ts.Check(run("sh", "-c", `printf %s "$1" >"$0" && chmod +x "$0"`, ts.MkAbs(".bin/on"), onMachine))
	hold(ts, "switch")
	bridge := &netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: "bridge", Flags: net.FlagUp, TxQLen: -1}}
	inMachine(ts, "switch", func() error { return netlink.LinkAdd(bridge) })
	ts.Setenv("ID", rand.String(10))
	for i, name := range args {
		pid, dir := hold(ts, name)
		ts.Setenv("CGROUP_"+name, "proa-"+ts.Getenv("ID")+"-"+name)
		inMachine(ts, "switch", func() error {
			port := netlink.NewVeth(netlink.NewLinkAttrs())
			port.Name, port.MasterIndex, port.PeerName, port.PeerNamespace = "to-"+name, bridge.Index, "eth0", netlink.NsPid(pid)
			return errors.Join(netlink.LinkAdd(port), raise(port.Name))
		})
		inMachine(ts, name, func() error {
			_ = os.WriteFile("/proc/sys/net/ipv6/conf/eth0/disable_ipv6", []byte("1"), 0) // Its routes would come when they please.
			return errors.Join(raise("lo"), raise("eth0"))
		})
		ts.Check(ts.Exec("on", name, "sh", "-ec", `mkdir "$0/lib" "$0/log"
			mount --bind "$0/lib" /var/lib; mount --bind "$0/log" /var/log; mount -t tmpfs tmpfs /run; mount --make-rshared /
			busybox hostname "$1"; busybox ip address add "$2" dev eth0`, dir, name, fmt.Sprintf("192.0.2.%d/24", i+1)))
		ts.Defer(func() {
			_ = run("nsenter", "--target", strconv.Itoa(pid), "--net", "--mount", shared.proa(), "down", "--purge", "--grace", "0s")
		})
	}
}

// kernel MACHINE prints its links, addresses, routes, nftables tables, and any mounts and processes of proa's.
func kernel(ts *testscript.TestScript, _ bool, args []string) {
	ts.Check(ts.Exec("on", args[0], "sh", "-ec", `for what in link address rule "route show table all" "-6 route show table all"; do busybox ip $what; done
		grep -E ' /(run/proa|var/lib/proa/|var/lib/kubelet)' /proc/mounts || true; ls -A /run`))
	report := ts.ReadFile("stdout")
	inMachine(ts, args[0], func() error {
		tables, err := new(nftables.Conn).ListTables()
		for _, table := range tables {
			report += "table " + table.Name + "\n"
		}
		return err
	})
	own, err := os.Readlink("/proc/" + ts.ReadFile(filepath.Join(".machines", args[0], "pid")) + "/ns/net")
	ts.Check(err)
	processes, _ := filepath.Glob("/proc/[0-9]*")
	for _, process := range processes {
		if theirs, _ := os.Readlink(process + "/ns/net"); theirs == own {
			if name, _ := os.ReadFile(process + "/comm"); strings.HasPrefix(string(name), "proa") {
				report += "process " + string(name)
			}
		}
	}
	fmt.Fprint(ts.Stdout(), report)
}
