package cgroup

import (
	"bytes"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// Pause stops every process at or below the group, by a signal, since on v1 most are in no freezer.
// Resume, which is valid even with an error, continues all but those that were stopped already.
func (g Group) Pause() (resume func(), err error) {
	if len(g.Dirs) == 0 {
		return func() {}, nil
	}
	dir := g.Dirs[0].Path
	signal := func(pids []int, signal unix.Signal) {
		for batch := range slices.Chunk(pids, killBatch) {
			signalListed(dir, batch, signal)
		}
	}
	untouched := slices.DeleteFunc(processes(dir), runs)
	resume = func() {
		signal(slices.DeleteFunc(processes(dir), func(pid int) bool { return slices.Contains(untouched, pid) }), unix.SIGCONT)
	}
	return resume, persist(func() error {
		running := slices.DeleteFunc(processes(dir), func(pid int) bool { return !runs(pid) })
		if signal(running, unix.SIGSTOP); len(running) > 0 {
			return fmt.Errorf("%d processes in %s do not pause: %w", len(running), dir, unix.EBUSY)
		}
		return nil
	})
}

// runs tells whether a process has a thread that is neither stopped nor dead.
func runs(pid int) bool {
	return slices.ContainsFunc(threadFiles(pid, "stat"), func(path string) bool {
		stat, _ := os.ReadFile(path) // It may have ended.
		state := stat[bytes.LastIndexByte(stat, ')')+1:]
		return len(state) > 1 && !bytes.ContainsAny(state[1:2], "TtZX")
	})
}
