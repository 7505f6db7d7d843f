// Package cgroup makes, limits, enters and removes control groups, v1 and v2.
//
// A Group is only a list of paths, so it can be saved, and used by a process
// that is itself in another cgroup or mount namespace.
package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

const mountPoint = "/sys/fs/cgroup"

// Group is one cgroup: a folder on v2, or a folder in each hierarchy on v1.
type Group struct {
	V2     bool
	Ledger bool `json:",omitzero"` // it is no cgroup at all
	Dirs   []Dir
}

// Dir is a group's folder in one hierarchy.
type Dir struct {
	Path        string
	Controllers []string // v1 only
}

// Base returns the group below which this process may make its own. On v1 that
// is the one that it is in. On v2 it is the root, because any other group that
// has processes cannot have children with limits.
func Base() (Group, error) {
	var stat unix.Statfs_t
	if unix.Statfs(mountPoint, &stat) == nil && stat.Type == unix.CGROUP2_SUPER_MAGIC {
		return Group{V2: true, Dirs: []Dir{{Path: mountPoint}}}, nil
	}
	membership, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return Group{}, err
	}
	mounts, err := os.ReadFile("/proc/self/mountinfo")
	if err != nil {
		return Group{}, err
	}
	return baseV1(string(membership), string(mounts))
}

func baseV1(membership, mounts string) (Group, error) {
	var g Group
	for _, controller := range []string{"pids", "memory", "cpu", "cpuacct", "devices"} {
		if g.dir(controller) != "" {
			continue // mounted together with an earlier one
		}
		dir, ok := locateV1(controller, membership, mounts)
		if !ok {
			return Group{}, fmt.Errorf("the %s cgroup controller is not mounted; mount cgroup2 at %s", controller, mountPoint)
		}
		g.Dirs = append(g.Dirs, dir)
	}
	for _, controller := range []string{"hugetlb", "freezer"} { // optional
		if dir, ok := locateV1(controller, membership, mounts); ok && g.dir(controller) == "" {
			g.Dirs = append(g.Dirs, dir)
		}
	}
	return g, nil
}

func locateV1(controller, membership, mounts string) (Dir, bool) {
	for line := range strings.Lines(membership) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(fields) < 3 || !slices.Contains(strings.Split(fields[1], ","), controller) {
			continue
		}
		for mount := range strings.Lines(mounts) {
			before, after, _ := strings.Cut(mount, " - ")
			place, kind := strings.Fields(before), strings.Fields(after)
			if len(place) < 5 || len(kind) < 3 || kind[0] != "cgroup" || !slices.Contains(strings.Split(kind[2], ","), controller) {
				continue
			}
			if below, ok := strings.CutPrefix(fields[2]+"/", strings.TrimSuffix(place[3], "/")+"/"); ok && !strings.HasPrefix(below, "../") {
				return Dir{Path: path.Join(place[4], below), Controllers: strings.Split(fields[1], ",")}, true
			}
		}
	}
	return Dir{}, false
}

// dir returns the folder with a controller's files.
func (g Group) dir(controller string) string {
	for _, d := range g.Dirs {
		if g.V2 || slices.Contains(d.Controllers, controller) {
			return d.Path
		}
	}
	return ""
}

// Has reports whether the group can be limited by a controller.
func (g Group) Has(controller string) bool {
	if !g.V2 {
		return g.dir(controller) != ""
	}
	available, _ := os.ReadFile(path.Join(g.Dirs[0].Path, "cgroup.controllers"))
	return slices.Contains(strings.Fields(string(available)), controller)
}

// Child names a group below g, without making it.
func (g Group) Child(name string) Group {
	child := Group{V2: g.V2, Ledger: g.Ledger, Dirs: slices.Clone(g.Dirs)}
	for i, d := range g.Dirs {
		child.Dirs[i].Path = path.Join(d.Path, name)
	}
	return child
}

// Without leaves out a v1 hierarchy that has only the given controller.
func (g Group) Without(controller string) Group {
	g.Dirs = slices.DeleteFunc(slices.Clone(g.Dirs), func(d Dir) bool { return slices.Equal(d.Controllers, []string{controller}) })
	return g
}

// Parent names the group above g.
func (g Group) Parent() Group { return g.Child("..") }

// Create makes the group, if it does not exist.
func (g Group) Create() error {
	for _, d := range g.Dirs {
		if err := os.Mkdir(d.Path, 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
			return fmt.Errorf("make cgroup: %w", err)
		}
	}
	return nil
}

// Delegate lets the group's children have limits. It can then hold no process itself.
func (g Group) Delegate() error {
	if !g.V2 {
		return nil
	}
	available, err := os.ReadFile(path.Join(g.Dirs[0].Path, "cgroup.controllers"))
	if err != nil {
		return err
	}
	var enable []string
	for controller := range strings.FieldsSeq(string(available)) {
		if slices.Contains([]string{"cpu", "cpuset", "memory", "pids", "hugetlb"}, controller) {
			enable = append(enable, "+"+controller)
		}
	}
	err = write(g.Dirs[0].Path, "cgroup.subtree_control", strings.Join(enable, " "))
	if errors.Is(err, unix.EBUSY) {
		return fmt.Errorf("%w; move the processes in %s to a cgroup below it", err, g.Dirs[0].Path)
	}
	return err
}

// OpenForClone opens a v2 group, for a child to be born in. It returns nil on
// v1, where the child calls Enter.
func (g Group) OpenForClone() (*os.File, error) {
	if !g.V2 {
		return nil, nil
	}
	return os.Open(g.Dirs[0].Path)
}

// Enter moves the calling thread into a v1 group. Unlike moving a process, that
// takes no kernel-wide lock. It does nothing on v2.
func (g Group) Enter() error {
	if g.V2 {
		return nil
	} else if g.Ledger {
		return g.sign()
	}
	for _, d := range g.Dirs {
		if err := write(d.Path, "tasks", "0"); err != nil {
			return err
		}
	}
	return nil
}

// OOMKilled reports whether the kernel has killed a process of the group for want of memory.
func (g Group) OOMKilled() bool {
	file := "memory.oom_control"
	if g.V2 {
		file = "memory.events"
	}
	events, _ := os.ReadFile(path.Join(g.dir("memory"), file))
	return counters(events).get("oom_kill ") > 0
}

// write sends each value to a control file in a call of its own.
func write(dir, name string, values ...string) error {
	file := path.Join(dir, name)
	fd, err := unix.Open(file, unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("open %s: %w", file, err)
	}
	defer unix.Close(fd)
	for _, value := range values {
		_, err := unix.Write(fd, []byte(value))
		for errors.Is(err, unix.EINTR) {
			_, err = unix.Write(fd, []byte(value))
		}
		if err != nil {
			return fmt.Errorf("write %q to %s: %w", value, file, err)
		}
	}
	return nil
}
