package runtime

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// seLinuxLabels returns the labels of a container's processes and files, if it asks for any.
func (r *Runtime) seLinuxLabels(s *sandbox, sc *cri.LinuxContainerSecurityContext) (process, file string, err error) {
	options := sc.GetSelinuxOptions()
	if proto.Size(options) == 0 || sc.GetPrivileged() {
		return "", "", nil
	}
	if !r.host.seLinux {
		r.warnOnce("SELinux options have no effect: this machine does not have SELinux")
		return "", "", nil
	}
	process, file = renderLabels(options, s.id)
	for _, label := range []string{process, file} {
		if err := os.WriteFile("/sys/fs/selinux/context", []byte(label), 0); err != nil || strings.ContainsAny(label, "\"\x00") {
			return "", "", fmt.Errorf("the node's SELinux policy has no label %q", label)
		}
	}
	return process, file, nil
}

// renderLabels fills in the names of the usual container policy, and two categories that follow from the pod.
func renderLabels(o *cri.SELinuxOption, sandboxID string) (process, file string) {
	const categories = 1024
	seed, _ := strconv.ParseUint(sandboxID[:8], 16, 64)
	a := seed % categories
	b := (a + 1 + seed/categories%(categories-1)) % categories
	user, level := cmp.Or(o.User, "system_u"), cmp.Or(o.Level, fmt.Sprintf("s0:c%d,c%d", min(a, b), max(a, b)))
	return strings.Join([]string{user, cmp.Or(o.Role, "system_r"), cmp.Or(o.Type, "container_t"), level}, ":"), user + ":object_r:container_file_t:" + level
}

// relabel gives a container's label to the pod's files, and to the volumes that ask for it.
func relabel(s *sandbox, mounts []*cri.Mount, label string) (err error) {
	if label == "" {
		return nil
	}
	roots := []string{s.path("hostname"), s.path("resolv.conf"), s.path("shm")}
	for _, m := range mounts {
		if m.GetSelinuxRelabel() && m.GetHostPath() != "" {
			roots = append(roots, m.GetHostPath())
		}
	}
	for _, root := range roots {
		err = errors.Join(err, relabelTree(root, label))
	}
	return err
}

// relabelTree works below an open root, so that a link that a container swaps in meanwhile leads nowhere else.
func relabelTree(path, label string) error {
	set := func(file string) error {
		if err := unix.Setxattr(file, "security.selinux", []byte(label), 0); err != nil && !errors.Is(err, unix.ENOTSUP) && !errors.Is(err, unix.ENOENT) {
			return fmt.Errorf("relabel %s: %w", path, err)
		}
		return nil
	}
	root, err := os.OpenRoot(path)
	if err != nil {
		return set(path)
	}
	defer root.Close()
	return fs.WalkDir(root.FS(), ".", func(name string, _ fs.DirEntry, _ error) error {
		file, err := root.OpenFile(name, unix.O_PATH|unix.O_NOFOLLOW, 0)
		if err != nil {
			return nil // it has gone, or is a link that leads out
		}
		defer file.Close()
		return set("/proc/self/fd/" + strconv.Itoa(int(file.Fd())))
	})
}
