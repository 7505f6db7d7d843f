package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// patience is how long killed processes may take to leave.
	patience = 30 * time.Second
	// killBatch bounds the descriptors that one round of killing holds.
	killBatch = 256
)

// Kill ends every process in the group and below it.
func (g Group) Kill() error {
	if len(g.Dirs) == 0 {
		return nil
	}
	dir := g.Dirs[0].Path
	if !g.V2 && !g.Ledger && len(processes(dir)) > 0 {
		_ = write(g.dir("pids"), "pids.max", "0") // so that forks cannot outrun the signals
	}
	return persist(func() error {
		pids := processes(dir)
		if len(pids) == 0 {
			return nil
		}
		if !g.V2 || write(dir, "cgroup.kill", "1") != nil {
			signalListed(dir, pids[:min(len(pids), killBatch)], unix.SIGKILL)
		}
		return fmt.Errorf("%d processes remain in %s: %w", len(pids), dir, unix.EBUSY)
	})
}

// signalListed pins each process and then checks that it is still a member, so
// that a reused number is never signalled.
func signalListed(dir string, pids []int, signal unix.Signal) {
	pinned := map[int]int{}
	for _, pid := range pids {
		if fd, err := unix.PidfdOpen(pid, 0); err == nil {
			pinned[pid] = fd
			defer unix.Close(fd)
		}
	}
	for _, pid := range processes(dir) {
		if fd, ok := pinned[pid]; ok {
			_ = unix.PidfdSendSignal(fd, signal, nil, 0) // the next round tells
		}
	}
}

func processes(dir string) []int {
	var pids []int
	list, err := os.ReadFile(path.Join(dir, "cgroup.procs"))
	if err != nil {
		pids = signatories(dir)
	}
	for field := range strings.FieldsSeq(string(list)) {
		if pid, err := strconv.Atoi(field); err == nil {
			pids = append(pids, pid)
		}
	}
	for _, child := range children(dir) {
		pids = append(pids, processes(child)...)
	}
	slices.Sort(pids)
	return slices.Compact(pids)
}

func children(dir string) (dirs []string) {
	var stat unix.Stat_t
	if unix.Stat(dir, &stat) != nil || stat.Nlink == 2 {
		return nil
	}
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if entry.IsDir() {
			dirs = append(dirs, path.Join(dir, entry.Name()))
		}
	}
	return dirs
}

// Remove kills the group's processes and deletes it, with all below it.
// A group that does not exist is no error.
func (g Group) Remove() error {
	if err := g.Kill(); err != nil {
		return err
	} else if g.Ledger {
		return os.RemoveAll(g.Dirs[0].Path)
	}
	for _, d := range g.Dirs {
		if err := persist(func() error { return removeTree(d.Path) }); err != nil {
			return err
		}
	}
	return nil
}

func removeTree(dir string) error {
	for _, child := range children(dir) {
		if err := removeTree(child); err != nil {
			return err
		}
	}
	if err := unix.Rmdir(dir); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("remove cgroup %s: %w", dir, err)
	}
	return nil
}

// persist repeats a step while it finds the group busy: v1 has no event for a group's emptying.
func persist(step func() error) error {
	deadline := time.Now().Add(patience)
	for pause := 200 * time.Microsecond; ; pause = min(2*pause, 50*time.Millisecond) {
		if err := step(); !errors.Is(err, unix.EBUSY) || time.Now().After(deadline) {
			return err
		}
		time.Sleep(pause)
	}
}
