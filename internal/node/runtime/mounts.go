package runtime

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"cluster.local/proa/internal/node/image"
	"cluster.local/proa/internal/node/launch"
)

// renderMounts adds the sandbox's files to the volumes, and puts parents before their children.
func (r *Runtime) renderMounts(s *sandbox, volumes []*cri.Mount, images map[string]image.Image, readOnlyRoot bool) ([]launch.Mount, error) {
	shm := s.path("shm")
	if s.hostIPC() {
		shm = "/dev/shm"
	}
	mounts := []launch.Mount{
		{Source: s.path("hostname"), Destination: "/etc/hostname", ReadOnly: readOnlyRoot, Propagation: unix.MS_PRIVATE},
		{Source: s.path("resolv.conf"), Destination: "/etc/resolv.conf", ReadOnly: readOnlyRoot, Propagation: unix.MS_PRIVATE},
		{Source: shm, Destination: "/dev/shm", Propagation: unix.MS_PRIVATE},
	}
	var given []launch.Mount
	for _, v := range volumes {
		m, err := r.renderMount(v, images)
		if err != nil {
			return nil, fmt.Errorf("mount at %s: %w", m.Destination, err)
		}
		// A volume displaces the sandbox's files at and below it.
		mounts = slices.DeleteFunc(mounts, func(d launch.Mount) bool { return strings.HasPrefix(d.Destination+"/", m.Destination+"/") })
		given = append(given, m)
	}
	mounts = append(mounts, given...)
	slices.SortStableFunc(mounts, func(a, b launch.Mount) int {
		return strings.Count(a.Destination, "/") - strings.Count(b.Destination, "/")
	})
	return mounts, nil
}

func mountOptions() map[string]uint64 {
	return map[string]uint64{"noexec": unix.MOUNT_ATTR_NOEXEC, "nodev": unix.MOUNT_ATTR_NODEV, "nosuid": unix.MOUNT_ATTR_NOSUID}
}

func (r *Runtime) renderMount(v *cri.Mount, images map[string]image.Image) (m launch.Mount, err error) {
	m = launch.Mount{
		Source: v.GetHostPath(), Destination: filepath.Join("/", v.GetContainerPath()),
		ReadOnly: v.GetReadonly(), Recursive: v.GetRecursiveReadOnly(), Mapped: mapped(v), Propagation: unix.MS_PRIVATE,
	}
	switch v.GetPropagation() {
	case cri.MountPropagation_PROPAGATION_HOST_TO_CONTAINER:
		m.Propagation = unix.MS_SLAVE
	case cri.MountPropagation_PROPAGATION_BIDIRECTIONAL:
		m.Propagation = unix.MS_SHARED
	}
	if m.Recursive && (!m.ReadOnly || m.Propagation != unix.MS_PRIVATE) {
		return m, errors.New("a recursive read-only mount must be read-only, and without propagation")
	}
	for _, option := range v.GetMountOptions() {
		attribute, ok := mountOptions()[option]
		if !ok {
			return m, fmt.Errorf("the option %q is not one of noexec, nodev and nosuid", option)
		}
		m.Attributes |= attribute
	}
	if name := v.GetImage().GetImage(); name != "" {
		if m.Source != "" || !m.ReadOnly {
			return m, errors.New("an image volume must be read-only, and have no host path")
		}
		m.FromImage, m.Layers, m.Source = true, r.cfg.Images.Folders(images[name]), cmp.Or(v.GetImageSubPath(), ".")
		if !filepath.IsLocal(m.Source) {
			return m, fmt.Errorf("the sub-path %q must be relative, and stay inside the image", m.Source)
		}
		return m, nil
	}
	if _, err := os.Stat(m.Source); err != nil || m.Propagation == unix.MS_PRIVATE {
		return m, err
	}
	return m, requirePropagation(m)
}

// requirePropagation refuses a source whose mount could not carry what is asked, which the kernel would allow in silence.
func requirePropagation(m launch.Mount) error {
	var stat unix.Statx_t
	if err := unix.Statx(unix.AT_FDCWD, m.Source, 0, unix.STATX_MNT_ID, &stat); err != nil {
		return err
	}
	table, err := os.ReadFile("/proc/self/mountinfo")
	if err != nil {
		return err
	}
	_, line, _ := strings.Cut("\n"+string(table), fmt.Sprintf("\n%d ", stat.Mnt_id))
	line, _, _ = strings.Cut(line, " - ")
	if strings.Contains(line, " shared:") || m.Propagation == unix.MS_SLAVE && strings.Contains(line, " master:") {
		return nil
	}
	return fmt.Errorf("mounts cannot propagate, because %s is not on a shared mount; on the node, run `mount --make-rshared /`", m.Source)
}
