package cgroup

import (
	"os"
	"path"
	"strconv"
	"strings"
)

// Usage is what a group uses, with all below it. Amounts of memory are in bytes.
type Usage struct {
	CPU                 uint64 // nanoseconds
	Memory, RSS, Swap   uint64
	WorkingSet          uint64 // Memory, less the file cache that has not been touched lately
	Faults, MajorFaults uint64
}

// Usage reads the group's counters.
func (g Group) Usage() (u Usage, err error) {
	if g.Ledger {
		return g.estimate(), nil
	}
	read := func(controller, file string) counters {
		data, readErr := os.ReadFile(path.Join(g.dir(controller), file))
		if readErr != nil {
			err = readErr
		}
		return counters(data)
	}
	stat := read("memory", "memory.stat")
	var idle uint64
	if g.V2 {
		swap, _ := os.ReadFile(path.Join(g.dir("memory"), "memory.swap.current")) // absent without swap
		u = Usage{
			CPU: 1000 * read("cpu", "cpu.stat").get("usage_usec "), Memory: read("memory", "memory.current").get(""),
			RSS: stat.get("anon "), Swap: counters(swap).get(""), Faults: stat.get("pgfault "), MajorFaults: stat.get("pgmajfault "),
		}
		idle = stat.get("inactive_file ")
	} else {
		u = Usage{
			CPU: read("cpuacct", "cpuacct.usage").get(""), Memory: read("memory", "memory.usage_in_bytes").get(""),
			RSS: stat.get("total_rss "), Swap: stat.get("total_swap "), Faults: stat.get("total_pgfault "), MajorFaults: stat.get("total_pgmajfault "),
		}
		idle = stat.get("total_inactive_file ")
	}
	u.WorkingSet = u.Memory - min(idle, u.Memory)
	return u, err
}

// counters are the lines of a control file.
type counters string

func (c counters) get(prefix string) uint64 {
	for line := range strings.Lines(string(c)) {
		if text, ok := strings.CutPrefix(line, prefix); ok {
			n, _ := strconv.ParseUint(strings.TrimSpace(text), 10, 64)
			return n
		}
	}
	return 0
}

// Processes lists the processes in the group and below it.
func (g Group) Processes() []int { return processes(g.Dirs[0].Path) }
