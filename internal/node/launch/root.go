package launch

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const inert = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC

// rootFS is a container's file system under construction.
//
// All that it needs from the host is copied into detached mounts first. They are
// attached after pivot_root, when no path, whatever its links, can leave the root.
// Every mount is in the container's namespace alone, and ends with it.
type rootFS struct {
	spec    Spec
	users   *openUsers // nil without a user namespace
	dir     string
	volumes []tree
	cgroups []tree         // on v1
	early   map[string]int // mounts of the kernel's file systems, by kind
}

func prepareRoot(spec Spec, users *openUsers) (*rootFS, error) {
	r := &rootFS{spec: spec, users: users, dir: spec.Scratch, volumes: make([]tree, len(spec.Mounts))}
	for i, m := range spec.Mounts {
		if m.FromImage {
			continue
		}
		var err error
		if r.volumes[i], err = detach(m); err == nil && m.Mapped {
			err = users.mapOwners(r.volumes[i])
		}
		if err != nil {
			return nil, err
		}
	}
	for _, d := range spec.Cgroup.Dirs {
		if spec.Cgroup.V2 || spec.Cgroup.Ledger {
			break
		}
		t, err := detach(Mount{
			Source: d.Path, Destination: "/sys/fs/cgroup/" + strings.Join(d.Controllers, ","),
			ReadOnly: !spec.Privileged, Propagation: unix.MS_PRIVATE,
		})
		if err != nil {
			return nil, err
		}
		r.cgroups = append(r.cgroups, t)
	}
	if err := r.makeEarly(); err != nil {
		return nil, err
	}
	// Only now, so that a shared volume stays a peer of the host's mount.
	if err := isolateMounts(); err != nil {
		return nil, err
	}
	return r, errors.Join(labelStreams(spec.MountLabel), r.mountImages())
}

// makeEarly makes proc and sysfs, which in a user namespace can be done only while the host's are in sight.
func (r *rootFS) makeEarly() error {
	if !r.spec.Rootless {
		return nil
	}
	r.early = map[string]int{}
	for kind, flags := range map[string]uintptr{"proc": inert, "sysfs": r.sysFlags()} {
		context, err := unix.Fsopen(kind, unix.FSOPEN_CLOEXEC)
		if err == nil {
			defer unix.Close(context)
			err = unix.FsconfigCreate(context)
		}
		if err == nil { // These flags have the same values as attributes.
			r.early[kind], err = unix.Fsmount(context, unix.FSMOUNT_CLOEXEC, int(flags))
		}
		if err != nil {
			return fmt.Errorf("mount %s, which without root needs all of the host's to be visible: %w", kind, err)
		}
	}
	return nil
}

func isolateMounts() error {
	return os.NewSyscallError("isolate mounts", unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""))
}

// pivot makes dir the root, and drops every other mount.
func pivot(dir string) error {
	if err := os.Chdir(dir); err != nil {
		return err
	}
	if err := unix.PivotRoot(".", "."); err != nil {
		return fmt.Errorf("pivot_root: %w", err)
	}
	if err := unix.Unmount(".", unix.MNT_DETACH); err != nil {
		return fmt.Errorf("drop the host's mounts: %w", err)
	}
	return os.Chdir("/")
}

// enter moves into the root and furnishes it. What remains is to restrict it.
func (r *rootFS) enter(bundle string) error {
	if len(r.spec.Hooks) > 0 {
		return r.enterAfterHooks(bundle)
	}
	if err := pivot(r.dir); err != nil {
		return err
	}
	return r.furnish()
}

func (r *rootFS) furnish() error {
	writable := func() error { return r.keepWritable("/") }
	for _, step := range []func() error{r.users.ownNewFiles, writable, r.mountKernel, r.mountCgroup, r.makeDevices, r.mountVolumes} {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

// sysFlags are the mount flags of /sys and what is below it.
func (r *rootFS) sysFlags() uintptr {
	if r.spec.Privileged {
		return inert
	}
	return inert | unix.MS_RDONLY
}

func (r *rootFS) mountKernel() error {
	terminals := 5 // the group tty
	if r.users != nil {
		terminals += r.users.RootGID
	} else if r.spec.Process.Feigning != nil {
		terminals = 0
	}
	for _, m := range []struct {
		kind, dir string
		flags     uintptr
		options   string
	}{
		{"proc", "/proc", inert, ""},
		{"sysfs", "/sys", r.sysFlags(), ""},
		{"tmpfs", "/dev", unix.MS_NOSUID, r.labelled("mode=755,size=65536k")},
		{"devpts", "/dev/pts", unix.MS_NOSUID | unix.MS_NOEXEC, r.labelled("newinstance,ptmxmode=0666,mode=0620,gid=" + strconv.Itoa(terminals))},
		{"mqueue", "/dev/mqueue", inert, ""},
	} {
		if info, err := os.Lstat(m.dir); errors.Is(err, fs.ErrNotExist) {
			if err := os.Mkdir(m.dir, 0o755); err != nil {
				return err
			}
		} else if err != nil || !info.IsDir() {
			return fmt.Errorf("%s in the image must be a folder", m.dir)
		}
		if m.kind == "proc" && r.users != nil {
			continue // only a process in the PID namespace can mount it
		}
		var err error
		if fd, made := r.early[m.kind]; made {
			err = errors.Join(unix.MoveMount(fd, "", unix.AT_FDCWD, m.dir, unix.MOVE_MOUNT_F_EMPTY_PATH), unix.Close(fd))
		} else {
			err = unix.Mount(m.kind, m.dir, m.kind, m.flags, m.options)
		}
		if err != nil {
			return fmt.Errorf("mount %s: %w", m.dir, err)
		}
	}
	return nil
}

func (r *rootFS) mountCgroup() error {
	const dir = "/sys/fs/cgroup"
	if r.spec.Cgroup.V2 {
		return os.NewSyscallError("mount "+dir, unix.Mount("cgroup", dir, "cgroup2", r.sysFlags(), ""))
	}
	if err := unix.Mount("tmpfs", dir, "tmpfs", inert, "mode=755"); err != nil {
		return fmt.Errorf("mount %s: %w", dir, err)
	}
	for _, t := range r.cgroups {
		if err := t.attach(); err != nil {
			return err
		}
		if name := path.Base(t.Destination); strings.Contains(name, ",") {
			for controller := range strings.SplitSeq(name, ",") {
				if err := os.Symlink(name, path.Join(dir, controller)); err != nil {
					return err
				}
			}
		}
	}
	if r.spec.Privileged {
		return nil
	}
	return makeReadOnly(dir, 0)
}

func (r *rootFS) makeDevices() error {
	for _, link := range [][2]string{
		{"/proc/self/fd", "/dev/fd"}, {"/proc/self/fd/0", "/dev/stdin"}, {"/proc/self/fd/1", "/dev/stdout"},
		{"/proc/self/fd/2", "/dev/stderr"}, {"pts/ptmx", "/dev/ptmx"},
	} {
		if err := os.Symlink(link[0], link[1]); err != nil {
			return err
		}
	}
	if r.spec.Process.TTY { // Its terminal will be the first of its own devpts.
		if err := os.Symlink("pts/0", "/dev/console"); err != nil {
			return err
		}
	}
	for _, d := range r.spec.Devices {
		if err := d.make(); err != nil && !errors.Is(err, fs.ErrExist) {
			return fmt.Errorf("make device %s: %w", d.Path, err)
		}
	}
	return nil
}

func (d Device) make() error {
	if dir := path.Dir(d.Path); dir != "/dev" {
		if err := makeDir(dir); err != nil {
			return err
		}
	}
	if err := unix.Mknod(d.Path, d.Mode, int(d.Number)); err != nil {
		return err
	}
	// Its owner is the host's, even in a user namespace.
	return os.Lchown(d.Path, int(d.UID), int(d.GID))
}

func (r *rootFS) mountVolumes() error {
	for _, t := range r.volumes {
		if err := t.attach(); err != nil {
			return err
		}
	}
	return os.NewSyscallError("make working directory "+r.spec.Process.Dir, makeDir(r.spec.Process.Dir))
}

func (r *rootFS) restrict() error {
	for _, file := range r.spec.ReadOnlyPaths {
		err := unix.Mount(file, file, "", unix.MS_BIND|unix.MS_REC, "")
		if err == nil {
			err = makeReadOnly(file, unix.AT_RECURSIVE)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("protect %s: %w", file, err)
		}
	}
	if err := mask(r.spec.MaskedPaths); err != nil || !r.spec.ReadOnlyRoot {
		return err
	}
	return makeReadOnly("/", 0)
}

// mask covers files with /dev/null, and folders with an empty one.
func mask(paths []string) error {
	var null unix.Stat_t
	if len(paths) > 0 && (unix.Lstat(os.DevNull, &null) != nil || null.Mode&unix.S_IFMT != unix.S_IFCHR || null.Rdev != unix.Mkdev(1, 3)) {
		return errors.New("a volume hides /dev/null, which is needed to mask paths")
	}
	for _, file := range paths {
		info, err := os.Stat(file)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			continue
		case err == nil && info.IsDir():
			err = unix.Mount("tmpfs", file, "tmpfs", unix.MS_RDONLY, "")
		case err == nil:
			err = unix.Mount(os.DevNull, file, "", unix.MS_BIND, "")
		}
		if err != nil {
			return fmt.Errorf("mask %s: %w", file, err)
		}
	}
	return nil
}

func makeReadOnly(file string, flags uint) error {
	return os.NewSyscallError("make "+file+" read-only", unix.MountSetattr(unix.AT_FDCWD, file, flags, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}))
}
