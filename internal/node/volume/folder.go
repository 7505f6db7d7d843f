package volume

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	resourcehelper "k8s.io/component-helpers/resource"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/node/podspec"
	"cluster.local/proa/internal/rootless"
)

func (s *Set) prepareEmptyDir(dir string, pod *corev1.Pod, source *corev1.EmptyDirVolumeSource) error {
	if err := os.MkdirAll(filepath.Dir(dir), 0o750); err != nil {
		return err
	}
	err := os.Mkdir(dir, 0o700)
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	fresh := err == nil
	if source.Medium != "" && !isMountPoint(dir) {
		kind, options, err := s.mediumOf(pod, source)
		if err != nil {
			return err
		}
		if err := unix.Mount(kind, dir, kind, unix.MS_NOSUID|unix.MS_NODEV, options); err != nil {
			return fmt.Errorf("mount %s: %w", kind, err)
		}
		fresh = true
	}
	if !fresh {
		return nil // it is the pod's now, owner and mode included
	}
	mode, group := uint32(0o777), fsGroup(pod)
	if group != noGroup {
		mode |= unix.S_ISGID
	}
	return errors.Join(rootless.Chowned(os.Chown(dir, -1, group)), unix.Chmod(dir, mode))
}

// mediumOf returns how to mount an emptyDir that is not on disk. One in memory
// can hold no more than the pod may use.
func (s *Set) mediumOf(pod *corev1.Pod, source *corev1.EmptyDirVolumeSource) (kind, options string, err error) {
	if source.Medium == corev1.StorageMediumMemory {
		size := s.node.Allocatable.Memory().Value()
		for _, limit := range []int64{podspec.PodCgroup(pod).MemoryLimitInBytes, cmp.Or(source.SizeLimit, &resource.Quantity{}).Value()} {
			if limit > 0 {
				size = min(size, limit)
			}
		}
		return "tmpfs", fmt.Sprintf("size=%d", size), nil
	}
	named, _ := strings.CutPrefix(string(source.Medium), string(corev1.StorageMediumHugePagesPrefix))
	wanted, unnamed := resource.ParseQuantity(named)
	var sizes []int64
	for name := range resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{}) {
		text, huge := strings.CutPrefix(string(name), corev1.ResourceHugePagesPrefix)
		if size, err := resource.ParseQuantity(text); huge && err == nil && (unnamed != nil || size.Equal(wanted)) {
			sizes = append(sizes, size.Value())
		}
	}
	if len(sizes) != 1 {
		return "", "", fmt.Errorf("the medium %s must match one size of huge pages that the pod requests, and matches %d", source.Medium, len(sizes))
	}
	return "hugetlbfs", fmt.Sprintf("pagesize=%d", sizes[0]), nil
}

// ReadFile returns a small file from one of the pod's emptyDir volumes.
func (s *Set) ReadFile(pod *corev1.Pod, volume, path string) ([]byte, error) {
	const largest = 1 << 20
	at := slices.IndexFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == volume && v.EmptyDir != nil })
	if at < 0 {
		return nil, errors.New("the pod has no such emptyDir")
	}
	root, err := os.OpenRoot(s.path(pod.Spec.Volumes[at]))
	if err != nil {
		return nil, err
	}
	defer root.Close()
	// The pod could have left a device or a pipe there, which must not be opened.
	place, err := root.OpenFile(path, unix.O_PATH, 0)
	if err != nil {
		return nil, err
	}
	defer place.Close()
	if info, err := place.Stat(); err != nil || !info.Mode().IsRegular() || info.Size() > largest {
		return nil, errors.New("it is not a regular file of at most 1 MiB")
	}
	file, err := os.Open(descriptorPath(place))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, largest))
}

func prepareHostPath(source *corev1.HostPathVolumeSource) error {
	kind := ptr.Deref(source.Type, corev1.HostPathUnset)
	info, err := os.Stat(source.Path)
	if errors.Is(err, fs.ErrNotExist) {
		switch kind {
		case corev1.HostPathUnset, corev1.HostPathDirectoryOrCreate:
			return os.MkdirAll(source.Path, 0o755)
		case corev1.HostPathFileOrCreate:
			return os.WriteFile(source.Path, nil, 0o644)
		}
	}
	if err != nil {
		return fmt.Errorf("hostPath type check failed: %w", err)
	}
	want, checked := map[corev1.HostPathType]fs.FileMode{
		corev1.HostPathDirectory: fs.ModeDir, corev1.HostPathDirectoryOrCreate: fs.ModeDir,
		corev1.HostPathFile: 0, corev1.HostPathFileOrCreate: 0, corev1.HostPathSocket: fs.ModeSocket,
		corev1.HostPathBlockDev: fs.ModeDevice, corev1.HostPathCharDev: fs.ModeDevice | fs.ModeCharDevice,
	}[kind]
	if checked && info.Mode().Type() != want {
		return fmt.Errorf("hostPath type check failed: %s is not of type %s", source.Path, kind)
	}
	return nil
}
