package chaos

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

// errNoTarget reports that an earlier fault has taken what this one would hit.
var errNoTarget = errors.New("nothing to hit")

// A nemesis injects faults, and undoes them as a service manager and an operator would.
type nemesis struct {
	*cluster
	paused []*os.Process
	full   []node
	downed []node // whose main process may be gone
}

func (n *nemesis) inject(f fault) error {
	switch f.kind {
	case kill:
		if f.role == "relay" {
			n.wire.detach()
		} else if f.role == f.node.role() {
			n.downed = append(n.downed, f.node)
		}
		return killAll(n.target(f))
	case pause:
		pid := n.target(f)
		if pid == 0 {
			return errNoTarget
		}
		process, _ := os.FindProcess(pid) // never fails on Unix
		n.paused = append(n.paused, process)
		return process.Signal(unix.SIGSTOP)
	case reboot:
		n.downed = append(n.downed, f.node)
		return killAll(n.processes(f.node)...)
	case everything:
		pids := []int{n.pid(0, "relay")}
		for _, each := range allNodes {
			pids = append(pids, n.processes(each)...)
		}
		n.downed = slices.Clone(allNodes)
		n.wire.detach()
		return killAll(pids...)
	case fill:
		n.full, n.downed = append(n.full, f.node), append(n.downed, f.node)
		return fillDisk(n.disk(f.node))
	}
	return n.wire.damage(f.paths(), f.damage)
}

func (n *nemesis) target(f fault) int {
	if f.role != "container" {
		return n.pid(f.node, f.role)
	} else if pids := n.containers(f.node); len(pids) > 0 {
		return pids[0]
	}
	return 0
}

func (c *cluster) processes(n node) []int {
	return append([]int{c.pid(n, n.role()), c.pid(n, "keeper"), c.pid(n, "proxy")}, c.containers(n)...)
}

func (c *cluster) containers(n node) (pids []int) {
	for _, pid := range c.holders("pod-" + n.String() + "-") {
		pids = append(pids, pid)
	}
	slices.Sort(pids)
	return pids
}

func killAll(pids ...int) error { return end(unix.SIGKILL, pids...) }

// end signals processes side by side, and waits until they are gone.
func end(signal unix.Signal, pids ...int) error {
	var ending []unix.PollFd
	for _, pid := range pids {
		if fd, err := unix.PidfdOpen(pid, 0); err == nil {
			defer unix.Close(fd)
			ending = append(ending, unix.PollFd{Fd: int32(fd), Events: unix.POLLIN})
			_ = unix.PidfdSendSignal(fd, signal, nil, 0) // It may have just ended.
		}
	}
	if len(ending) == 0 {
		return errNoTarget
	}
	for i := range ending {
		gone, err := 0, error(unix.EINTR)
		for errors.Is(err, unix.EINTR) {
			gone, err = unix.Poll(ending[i:i+1], int(patience.Milliseconds()))
		}
		if gone == 0 {
			return fmt.Errorf("a process outlived %s by %s", signal, *patience)
		}
	}
	return nil
}

// fillDisk shrinks a disk to what it holds.
func fillDisk(path string) error {
	return eventually(func() error { // It may grow between the two calls.
		used, err := diskUsed(path)
		return errors.Join(err, unix.Mount("", path, "", unix.MS_REMOUNT, fmt.Sprint("size=", used)))
	})
}

func diskUsed(path string) (int64, error) {
	var stat unix.Statfs_t
	err := unix.Statfs(path, &stat)
	return int64(stat.Blocks-stat.Bfree) * stat.Bsize, err
}

// release undoes all faults that last.
func (n *nemesis) release() error {
	err := n.wire.mend()
	for _, process := range n.paused {
		_ = process.Signal(unix.SIGCONT) // It may have been killed since.
		_ = process.Release()
	}
	for _, full := range n.full {
		err = errors.Join(err, unix.Mount("", n.disk(full), "", unix.MS_REMOUNT, diskSize))
	}
	n.paused, n.full = nil, nil
	return err
}

// mend also starts the main processes that faults have ended. It restarts none that
// runs, which would hide one that is stuck.
func (n *nemesis) mend() error {
	if err := n.release(); err != nil {
		return err
	}
	start := []string{"node", "start"}
	for _, each := range allNodes {
		if n.pid(each, each.role()) != 0 {
			continue
		} else if !slices.Contains(n.downed, each) {
			return fmt.Errorf("the %s of %s has ended by itself", each.role(), each)
		}
		start = append(start, each.String())
	}
	n.downed = nil
	if n.pid(0, "relay") == 0 {
		start = []string{"up"}
	} else if len(start) == 2 {
		return nil
	}
	if err := n.command(start...); err != nil {
		return err
	}
	return n.wire.attach(n.pid(0, "relay"))
}

// holders returns the processes that hold the witnesses' claims, by what follows the prefix.
func (c *cluster) holders(prefix string) map[string]int {
	found := map[string]int{}
	paths, _ := filepath.Glob(c.witness("held", prefix+"*"))
	for _, path := range paths {
		lock := unix.Flock_t{Type: unix.F_WRLCK}
		if file, err := os.Open(path); err == nil {
			if unix.FcntlFlock(file.Fd(), unix.F_GETLK, &lock) == nil && lock.Type != unix.F_UNLCK {
				found[filepath.Base(path)[len(prefix):]] = int(lock.Pid)
			}
			file.Close()
		}
	}
	return found
}
