package runtime

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

const pingGroups = "net.ipv4.ping_group_range"

// sysctlPath returns a sysctl's place below /proc/sys. If its first separator is
// a dot, dots and slashes trade places, as sysctl.d(5) has it.
func sysctlPath(name string) string {
	if i := strings.IndexAny(name, "./"); i >= 0 && name[i] == '.' {
		return strings.NewReplacer(".", "/", "/", ".").Replace(name)
	}
	return name
}

// validateSysctls refuses any that would change the node.
func (s *sandbox) validateSysctls() error {
	for name := range s.Config.GetLinux().GetSysctls() {
		path := sysctlPath(name)
		under := func(prefix string) bool { return strings.HasPrefix(path, prefix) }
		network := under("net/") || path == "kernel/domainname"
		ipc := under("kernel/shm") || under("kernel/msg") || under("kernel/sem") || under("fs/mqueue/")
		if own := network && !s.hostNetwork() || ipc && !s.hostIPC(); !own || !fs.ValidPath(path) {
			return fmt.Errorf("sysctl %q is not in a namespace of the pod's own", name)
		}
	}
	return nil
}

func (s *sandbox) applySysctls() error {
	sysctls := s.Config.GetLinux().GetSysctls()
	if len(sysctls) == 0 {
		return nil
	}
	return s.inside(func() error { return s.setSysctls(sysctls) })
}

// setSysctls acts on the namespaces of the calling thread, which must end afterwards.
func (s *sandbox) setSysctls(sysctls map[string]string) error {
	for _, name := range slices.Sorted(maps.Keys(sysctls)) {
		file, value := "/proc/sys/"+sysctlPath(name), sysctls[name]
		if sysctlPath(name) == sysctlPath(pingGroups) {
			var low, high int64 // the pod's groups, which we must write as the node's
			if _, err := fmt.Sscan(value, &low, &high); err == nil && low >= 0 && high >= 0 {
				first, last := int64(0), lastGroup()
				if users := s.users(); users != nil {
					first, last = int64(users.Gids[0].HostId), int64(users.Gids[0].Length)-1
				}
				value = fmt.Sprint(min(first+low, math.MaxInt32), min(first+min(high, last), math.MaxInt32))
			}
		}
		err := os.WriteFile(file, []byte(value), 0)
		if uid, _ := s.root(); uid != 0 && errors.Is(err, fs.ErrPermission) {
			// Those of IPC can be written by the root of their user namespace alone.
			setEffectiveUser(uid)
			err = os.WriteFile(file, []byte(value), 0)
			setEffectiveUser(0)
		}
		if err != nil {
			return fmt.Errorf("set sysctl %s to %q: %w", name, sysctls[name], err)
		}
	}
	return nil
}

// lastGroup returns the highest ID that the node's own user namespace has.
func lastGroup() (last int64) {
	ranges, err := os.ReadFile("/proc/self/gid_map")
	if err != nil { // The kernel has no user namespaces.
		return math.MaxInt32
	}
	for line := range strings.Lines(string(ranges)) {
		var first, outside, count int64
		if _, err := fmt.Sscan(line, &first, &outside, &count); err == nil {
			last = max(last, first+count-1)
		}
	}
	return last
}

// setEffectiveUser changes the calling thread alone. If it fails, so does the next write.
func setEffectiveUser(uid int) {
	const unchanged = math.MaxUint32
	_, _, _ = unix.RawSyscall(unix.SYS_SETRESUID, unchanged, uintptr(uid), unchanged)
}
