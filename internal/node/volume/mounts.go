package volume

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/node/podspec"
	"cluster.local/proa/internal/storage"
)

// A Run is one start of a container, with what its mounts depend on.
type Run struct {
	Container *corev1.Container
	Attempt   int32
	Env       podspec.Env
	Images    map[string]string // the IDs of its image volumes, by name
	Features  podspec.Features
	Users     podspec.Users
}

const subPathFolder = "volume-subpaths"

var propagations = map[corev1.MountPropagationMode]cri.MountPropagation{
	corev1.MountPropagationHostToContainer: cri.MountPropagation_PROPAGATION_HOST_TO_CONTAINER,
	corev1.MountPropagationBidirectional:   cri.MountPropagation_PROPAGATION_BIDIRECTIONAL,
}

// Mounts returns all that a run mounts: its volumes, /etc/hosts and its
// termination message. Prepare must have succeeded.
func (s *Set) Mounts(pod *corev1.Pod, run Run) (mounts []*cri.Mount, err error) {
	c, attempt := run.Container, run.Attempt
	for i := range c.VolumeMounts {
		mount, err := s.mount(pod, run, i)
		if err != nil {
			return nil, err
		}
		mounts = append(mounts, mount)
	}
	// These two are on disk because a container can make them grow.
	for _, own := range []struct {
		inside, outside string
		data            []byte
		mode            fs.FileMode
	}{
		{"/etc/hosts", filepath.Join(s.disk, "containers", c.Name, "hosts"), podspec.Hosts(pod, s.node), 0o644},
		{c.TerminationMessagePath, s.messagePath(c.Name, attempt), nil, 0o666},
	} {
		if own.inside == "" || slices.ContainsFunc(mounts, func(m *cri.Mount) bool { return m.ContainerPath == own.inside }) {
			continue
		}
		if err := os.MkdirAll(filepath.Dir(own.outside), 0o750); err != nil {
			return nil, err
		}
		if err := errors.Join(os.WriteFile(own.outside, own.data, own.mode), os.Chmod(own.outside, own.mode)); err != nil {
			return nil, err
		}
		mounts = append(mounts, &cri.Mount{HostPath: own.outside, ContainerPath: own.inside, SelinuxRelabel: true})
	}
	for _, mount := range mounts {
		mount.UidMappings, mount.GidMappings = run.Users.Mapping(), run.Users.Mapping()
	}
	return mounts, nil
}

func (s *Set) mount(pod *corev1.Pod, run Run, i int) (*cri.Mount, error) {
	m := run.Container.VolumeMounts[i]
	at := slices.IndexFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == m.Name })
	if at < 0 {
		return nil, fmt.Errorf("the pod has no volume %q", m.Name)
	}
	v := pod.Spec.Volumes[at]
	sub := m.SubPath + run.Env.Expand(m.SubPathExpr) // at most one of them is set
	if sub != "" && !filepath.IsLocal(sub) || slices.Contains(strings.Split(sub, "/"), "..") || sub == "" && m.SubPathExpr != "" {
		return nil, fmt.Errorf("subPath %q of volume %q must be a relative path inside the volume", sub, v.Name)
	}
	mount := &cri.Mount{ContainerPath: filepath.Join("/", m.MountPath), Readonly: m.ReadOnly || v.EmptyDir == nil && v.HostPath == nil}
	if v.Image != nil {
		mount.Image, mount.ImageSubPath = &cri.ImageSpec{Image: run.Images[v.Name], UserSpecifiedImage: v.Image.Reference}, sub
		return mount, nil
	}
	mount.HostPath, mount.SelinuxRelabel, mount.Propagation = s.path(v), v.HostPath == nil, propagations[ptr.Deref(m.MountPropagation, "")]
	if storage.External(&v) {
		p, err := s.placement(v.Name)
		if err != nil {
			s.changed() // so that it is mounted again
			return nil, err
		} else if p.Block {
			return nil, fmt.Errorf("the volume %q has volumeMode Block, so it belongs in volumeDevices", v.Name)
		}
		mount.HostPath, mount.SelinuxRelabel, mount.Readonly = p.Path, p.Relabel, m.ReadOnly || p.ReadOnly
	}
	mount.RecursiveReadOnly = run.Features.RecursiveReadOnly && ptr.Deref(m.RecursiveReadOnly, corev1.RecursiveReadOnlyDisabled) != corev1.RecursiveReadOnlyDisabled
	if sub != "" {
		pinned := filepath.Join(s.disk, subPathFolder, run.Container.Name, strconv.Itoa(i))
		if err := pinSubPath(mount.HostPath, sub, pinned); err != nil {
			return nil, fmt.Errorf("subPath %q of volume %q: %w", sub, v.Name, err)
		}
		mount.HostPath = pinned
	}
	return mount, nil
}

// messagePath alternates between two files: only the last two runs are reported.
func (s *Set) messagePath(container string, attempt int32) string {
	return filepath.Join(s.disk, "containers", container, fmt.Sprintf("message-%d", attempt%2))
}

// TerminationMessage returns what a run of a container left as its last words.
func (s *Set) TerminationMessage(container string, attempt int32, limit int64) string {
	file, err := os.Open(s.messagePath(container, attempt))
	if err != nil {
		return ""
	}
	defer file.Close()
	message, _ := io.ReadAll(io.LimitReader(file, limit))
	return string(message)
}

// pinSubPath mounts a part of a volume at target. It works from a descriptor,
// because a running container could swap any part of the path for a link.
func pinSubPath(volume, sub, target string) error {
	part, err := openOrMake(volume, sub)
	if err != nil {
		return err
	}
	defer part.Close()
	info, err := part.Stat()
	if err != nil {
		return err
	}
	if err := errors.Join(unmount(target), os.MkdirAll(filepath.Dir(target), 0o750)); err != nil {
		return err
	}
	os.Remove(target) // an earlier run's may be of the other type
	if info.IsDir() {
		err = os.Mkdir(target, 0o750)
	} else {
		err = os.WriteFile(target, nil, 0o640)
	}
	if err != nil {
		return err
	}
	return unix.Mount(descriptorPath(part), target, "", unix.MS_BIND, "")
}

// openOrMake opens a path beneath volume. One that is missing is made, as a
// folder with the volume's own mode.
func openOrMake(volume, sub string) (*os.File, error) {
	root, err := os.OpenRoot(volume)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	top, err := root.Open(".")
	if err != nil {
		return nil, err
	}
	defer top.Close()
	_, err = root.Lstat(sub)
	missing := errors.Is(err, fs.ErrNotExist)
	if missing {
		if err := root.MkdirAll(sub, 0o755); err != nil {
			return nil, err
		}
	}
	fd, err := unix.Openat2(int(top.Fd()), sub, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_BENEATH})
	if errors.Is(err, unix.EXDEV) {
		return nil, errors.New("a link in it leads out of the volume")
	} else if err != nil {
		return nil, err
	}
	part := os.NewFile(uintptr(fd), sub)
	if info, err := top.Stat(); missing && err == nil {
		if err := os.Chmod(descriptorPath(part), info.Mode()); err != nil {
			part.Close()
			return nil, err
		}
	}
	return part, nil
}

func descriptorPath(file *os.File) string { return fmt.Sprintf("/proc/self/fd/%d", file.Fd()) }
