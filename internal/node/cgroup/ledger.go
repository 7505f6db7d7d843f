package cgroup

import (
	"bytes"
	"fmt"
	"os"
	"path"
	"strconv"
	"strings"
)

// Where a user may make no cgroups, a ledger stands in for them. It limits nothing.
// It is a tree of ordinary folders, each listing the processes that entered it.
// Their descendants count as members, and an orphan ends with its PID namespace.

const ledgerFile = "members"

// Ledger returns a base group that is kept in a folder.
func Ledger(dir string) Group { return Group{Ledger: true, Dirs: []Dir{{Path: dir}}} }

// Fields of /proc/PID/stat, counted from the state.
const (
	stateField = 0
	timeFields = 11 // user and system, of itself and then of its dead children
	birthField = 19
	rssField   = 21
)

// status returns nil for a process that has ended.
func status(pid int) []string {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:])); len(fields) > rssField && fields[stateField] != "Z" {
		return fields
	}
	return nil
}

func (g Group) sign() error {
	self, err := os.Readlink("/proc/self") // its number outside its own PID namespace
	if err != nil {
		return err
	}
	pid, _ := strconv.Atoi(self)
	file, err := os.OpenFile(path.Join(g.Dirs[0].Path, ledgerFile), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = fmt.Fprintln(file, pid, status(pid)[birthField])
	return err
}

func signatories(dir string) (pids []int) {
	list, _ := os.ReadFile(path.Join(dir, ledgerFile)) // Nobody may have entered.
	for line := range strings.Lines(string(list)) {
		var pid int
		var birth string
		if _, err := fmt.Sscan(line, &pid, &birth); err != nil {
			continue
		} else if fields := status(pid); fields != nil && fields[birthField] == birth {
			pids = append(pids, family(pid)...)
		}
	}
	return pids
}

// threadFiles does without path/filepath, which would delay the start of every container.
func threadFiles(pid int, name string) (paths []string) {
	dir := fmt.Sprintf("/proc/%d/task/", pid)
	threads, _ := os.ReadDir(dir) // It may have ended.
	for _, thread := range threads {
		paths = append(paths, dir+thread.Name()+"/"+name)
	}
	return paths
}

func family(pid int) []int {
	pids := []int{pid}
	for _, thread := range threadFiles(pid, "children") {
		list, _ := os.ReadFile(thread) // It may have ended.
		for field := range strings.FieldsSeq(string(list)) {
			if child, err := strconv.Atoi(field); err == nil && status(child) != nil {
				pids = append(pids, family(child)...)
			}
		}
	}
	return pids
}

// estimate adds up the members' own figures, in which shared pages count for each.
func (g Group) estimate() (u Usage) {
	const tick = 10_000_000 // nanoseconds
	for _, pid := range g.Processes() {
		fields := status(pid)
		if fields == nil {
			continue
		}
		for _, field := range fields[timeFields : timeFields+4] {
			u.CPU += counters(field).get("") * tick
		}
		u.RSS += counters(fields[rssField]).get("") * uint64(os.Getpagesize())
	}
	u.Memory, u.WorkingSet = u.RSS, u.RSS
	return u
}
