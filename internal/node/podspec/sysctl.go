package podspec

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// safeSysctls affect nothing outside the pod.
var safeSysctls = []string{
	"kernel.shm_rmid_forced", "net.ipv4.ip_local_port_range", "net.ipv4.ip_local_reserved_ports",
	"net.ipv4.ip_unprivileged_port_start", "net.ipv4.ping_group_range", "net.ipv4.tcp_fin_timeout",
	"net.ipv4.tcp_keepalive_intvl", "net.ipv4.tcp_keepalive_probes", "net.ipv4.tcp_keepalive_time",
	"net.ipv4.tcp_notsent_lowat", "net.ipv4.tcp_rmem", "net.ipv4.tcp_slow_start_after_idle", "net.ipv4.tcp_syncookies", "net.ipv4.tcp_wmem",
}

// dotted returns a sysctl's name as sysctl(8) prints it. In either spelling, the
// other separator stands for a dot within one part.
func dotted(name string) string {
	if i := strings.IndexAny(name, "./"); i >= 0 && name[i] == '/' {
		return strings.NewReplacer(".", "/", "/", ".").Replace(name)
	}
	return name
}

// SysctlNamespace returns "net" or "ipc" for a name or a pattern whose settings
// are each pod's own, and otherwise "".
func SysctlNamespace(name string) string {
	starts := func(prefix string) bool { return strings.HasPrefix(dotted(name), prefix) }
	switch {
	case starts("net."):
		return "net"
	case slices.ContainsFunc([]string{"kernel.shm", "kernel.msg", "kernel.sem", "fs.mqueue."}, starts):
		return "ipc"
	}
	return ""
}

// CheckSysctls allows the safe ones, and those that match a name or a prefix ending in *.
func CheckSysctls(pod *corev1.Pod, unsafe []string) error {
	for _, sysctl := range podSecurity(pod).Sysctls {
		name := dotted(sysctl.Name)
		allowed := slices.Contains(safeSysctls, name) || slices.ContainsFunc(unsafe, func(pattern string) bool {
			prefix, open := strings.CutSuffix(dotted(pattern), "*")
			return name == prefix || open && strings.HasPrefix(name, prefix)
		})
		switch namespace := SysctlNamespace(name); {
		case !allowed:
			return fmt.Errorf("forbidden sysctl: %q not allowlisted; see the node's --allowed-unsafe-sysctls", sysctl.Name)
		case namespace == "net" && pod.Spec.HostNetwork, namespace == "ipc" && pod.Spec.HostIPC:
			return fmt.Errorf("forbidden sysctl: %q not allowed with host %s enabled", sysctl.Name, namespace)
		}
	}
	return nil
}
