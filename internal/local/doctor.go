package local

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/google/nftables"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"cluster.local/proa/internal/netns"
	"cluster.local/proa/internal/network/nft"
	"cluster.local/proa/internal/node/cgroup"
	"cluster.local/proa/internal/node/runtime"
	"cluster.local/proa/internal/rootless"
)

// How a check came out.
const (
	Passed = "ok"
	Warned = "warning"
	Failed = "failed"
)

// A Finding is the outcome of one check.
type Finding struct {
	Check  string `json:"check"`
	Result string `json:"result"`
	Detail string `json:"detail"`
}

type check struct {
	name    string
	failure string // Warned or Failed
	run     func() (detail string, err error)
}

// Examine tries what the cluster, or with server set a server on this machine itself, would need. It changes nothing.
func (c *Cluster) Examine(server bool) (findings []Finding) {
	checks := []check{
		{"privileges", Failed, describePrivileges},
		{"kernel", Failed, checkKernel},
		{"cgroups", Failed, checkCgroups},
		{"network", Failed, func() (string, error) { return "namespaces, veth, bridges and nftables", inNewNetwork(checkLinks) }},
		{"several nodes", Warned, func() (string, error) { return "VXLAN", inNewNetwork(checkVXLAN) }},
		{"disk", Warned, c.checkDisk},
		{"inotify", Warned, checkInotify},
		{"address ranges", Warned, checkRanges},
	}
	if server {
		checks = append(checks, check{"ports", Failed, checkServerPorts})
	} else {
		checks = append(checks, check{"subnet", Failed, c.checkFreeSubnet}, check{"ports", Warned, c.checkAPIPort})
	}
	for _, check := range checks {
		if detail, err := check.run(); err != nil {
			findings = append(findings, Finding{check.name, check.failure, strings.ReplaceAll(err.Error(), "\n", "; ")})
		} else {
			findings = append(findings, Finding{check.name, Passed, detail})
		}
	}
	return findings
}

func describePrivileges() (string, error) {
	if rootless.Active() {
		return "a user namespace; " + strings.Join(rootlessLimits(), "; "), checkPrivileges()
	}
	return "root", checkPrivileges()
}

func checkKernel() (string, error) {
	var name unix.Utsname
	err := errors.Join(unix.Uname(&name), runtime.Check())
	return "Linux " + unix.ByteSliceToString(name.Release[:]) + ", with overlayfs", err
}

func checkCgroups() (string, error) {
	if rootless.Active() {
		return "not used without root", nil
	}
	base, err := cgroup.Base()
	if err != nil {
		return "", err
	}
	for _, controller := range []string{"cpu", "memory", "pids"} {
		if !base.Has(controller) {
			return "", fmt.Errorf("the %s controller is missing, so its limits cannot be enforced; add cgroup_enable=%[1]s to the kernel's command line", controller)
		}
	}
	if base.V2 {
		return "v2", nil
	}
	return "v1", nil
}

func inNewNetwork(f func() error) error {
	return netns.OnSpareThread(func() error {
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return fmt.Errorf("make a network namespace: %w", err)
		}
		return f()
	})
}

func lacking(module string, err error) error {
	if err != nil {
		return fmt.Errorf("%w; load the module with `modprobe %s`", err, module)
	}
	return nil
}

func checkLinks() error {
	return errors.Join(
		lacking("veth", netlink.LinkAdd(&netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: "one"}, PeerName: "other"})),
		lacking("bridge", netlink.LinkAdd(&netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: bridgeName}})),
		lacking("-a nf_tables nft_chain_nat nft_redir", nft.Write(func(table *nft.Table) {
			table.Create()
			table.SetChain(nft.Chain{
				Name: "trial", Type: nftables.ChainTypeNAT, Hook: nftables.ChainHookOutput, Priority: nftables.ChainPriorityNATDest,
				Rules: []nft.Rule{nft.All(nft.TCP(), nft.Redirect(1))},
			})
		})))
}

func checkVXLAN() error {
	return lacking("vxlan", netlink.LinkAdd(&netlink.Vxlan{LinkAttrs: netlink.LinkAttrs{Name: "overlay"}, VxlanId: 1}))
}

func (c *Cluster) checkDisk() (string, error) {
	const enough = 2 << 30
	dir := c.Dir
	for !exists(dir) {
		dir = filepath.Dir(dir)
	}
	var disk unix.Statfs_t
	if err := unix.Statfs(dir, &disk); err != nil {
		return "", err
	}
	free := disk.Bavail * uint64(disk.Bsize)
	detail := fmt.Sprintf("%.1f GiB free in %s", float64(free)/(1<<30), dir)
	switch {
	case disk.Flags&unix.ST_RDONLY != 0:
		return "", fmt.Errorf("%s is read-only; choose another --data-dir", dir)
	case disk.Type == unix.OVERLAYFS_SUPER_MAGIC, disk.Type == unix.NFS_SUPER_MAGIC:
		return "", fmt.Errorf("%s is on overlayfs or NFS, where containers cannot write; give --data-dir a volume or a local disk", dir)
	case free < enough:
		return "", fmt.Errorf("only %s; pods are evicted when the disk runs low", detail)
	}
	return detail, nil
}

func checkInotify() (string, error) {
	const setting, enough = "/proc/sys/fs/inotify/max_user_instances", 128
	text, err := os.ReadFile(setting)
	limit, _ := strconv.Atoi(strings.TrimSpace(string(text)))
	if err == nil && limit < enough {
		err = fmt.Errorf("only %d watchers for all pods; raise it with `sysctl fs.inotify.max_user_instances=1024`", limit)
	}
	return fmt.Sprint(limit, " watchers"), err
}

// checkRanges looks for what pods could not reach, since they take it for one of their own.
func checkRanges() (string, error) {
	taken, err := claims()
	for _, theirs := range taken {
		for _, ours := range ownClaims {
			if theirs != ours && ours.prefix.Overlaps(theirs.prefix) && !strings.HasPrefix(theirs.owner, "the host's link proa") {
				return "", fmt.Errorf("%s has %s, which overlaps %s (%s); pods cannot reach it", theirs.owner, theirs.prefix, ours.owner, ours.prefix)
			}
		}
	}
	return fmt.Sprintf("%s for pods and %s for Services", podCIDR, serviceCIDR), err
}

func (c *Cluster) checkFreeSubnet() (string, error) {
	if c.hostLink() != nil {
		return "the cluster has " + c.Subnet.String(), nil
	}
	taken, err := claims()
	if err != nil {
		return "", err
	}
	for subnet := range subnets(c.Subnet) {
		if checkSubnet(subnet, taken) == nil {
			return subnet.String() + " is free", nil
		}
	}
	return "", errors.New("the host's routes cover every range that proa tries; give `proa up` a free /24 with --subnet")
}

func checkPort(address string) error {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	return listener.Close()
}

func (c *Cluster) checkAPIPort() (string, error) {
	if c.APIPort == 0 {
		return "the API takes any free one on 127.0.0.1", nil
	} else if c.runDir() == "" && checkPort(c.apiAddress()) != nil {
		return "", fmt.Errorf("the API's %s is in use, so it will move, and copies of the kubeconfig go stale", c.apiAddress())
	}
	return "the API is on " + c.apiAddress(), nil
}

func checkServerPorts() (_ string, err error) {
	for _, port := range []uint16{6443, 2380} {
		err = errors.Join(err, checkPort(netip.AddrPortFrom(netip.IPv4Unspecified(), port).String()))
	}
	if err != nil {
		return "", fmt.Errorf("%w; stop what has it", err)
	}
	return "6443 and 2380 are free", nil
}
