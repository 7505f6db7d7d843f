package cgroup

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
)

const defaultPeriod = 100_000 // microseconds

// None lifts the limit, as a quota or an amount of memory.
const None = -1

// Limits are a group's resources. Zero leaves one as it is.
type Limits struct {
	CPUShares           int64
	CPUQuota, CPUPeriod int64             // microseconds
	Memory              int64             // bytes
	MemoryAndSwap       int64             // bytes; zero allows no swap
	HugePages           map[string]uint64 // bytes, by a size such as 2MB; here zero allows none
	// Files are v2 control files and their values. On v1, only pids.max is known.
	Files map[string]string
}

type setting struct {
	file, value string
	optional    bool // the kernel may be built without it
}

// Limit applies limits to a new group.
func (g Group) Limit(l Limits) error {
	if g.Ledger {
		return nil
	}
	settings := l.v1()
	if g.V2 {
		settings = l.v2()
	}
	for _, file := range slices.Sorted(maps.Keys(l.Files)) {
		settings = append(settings, setting{file: file, value: l.Files[file]})
	}
	for _, s := range settings {
		if strings.Contains(s.file, "/") || strings.HasPrefix(s.file, "cgroup.") {
			return fmt.Errorf("%q is not a cgroup limit", s.file)
		}
		if _, named := l.Files[s.file]; named && !g.V2 && s.file != "pids.max" {
			return fmt.Errorf("the limit %s needs cgroup v2, and this machine has v1", s.file)
		}
	}
	for _, s := range settings {
		controller, _, _ := strings.Cut(s.file, ".")
		if err := write(g.dir(controller), s.file, s.value); err != nil && (!s.optional || !errors.Is(err, fs.ErrNotExist)) {
			return err
		}
	}
	return nil
}

// Resize changes the limits of a group in use. It refuses less memory than the
// group is using, which v2 would reach by killing.
func (g Group) Resize(l Limits) error {
	if usage, err := g.Usage(); err != nil {
		return err
	} else if l.Memory > 0 && usage.WorkingSet > uint64(l.Memory) {
		return fmt.Errorf("cannot lower the memory limit to %d bytes while %d are in use", l.Memory, usage.WorkingSet)
	}
	if !g.V2 && !g.Ledger && l.Memory != 0 {
		// The limit on both may never be the lower: this succeeds if it is rising, and Limit sees to it otherwise.
		both := l.memoryAndSwapV1()
		_ = write(g.dir("memory"), both.file, both.value)
	}
	return g.Limit(l)
}

func number(file string, n int64) setting {
	return setting{file: file, value: strconv.FormatInt(n, 10)}
}

func (l Limits) memoryAndSwapV1() setting {
	both := number("memory.memsw.limit_in_bytes", cmp.Or(l.MemoryAndSwap, l.Memory))
	if both.optional = true; l.Memory == None {
		both.value = "-1"
	}
	return both
}

func (l Limits) v1() (settings []setting) {
	if l.CPUShares > 0 {
		settings = append(settings, number("cpu.shares", l.CPUShares))
	}
	if l.CPUQuota > 0 {
		settings = append(settings, number("cpu.cfs_period_us", cmp.Or(l.CPUPeriod, defaultPeriod)))
	}
	if l.CPUQuota != 0 {
		settings = append(settings, number("cpu.cfs_quota_us", l.CPUQuota))
	}
	if l.Memory != 0 {
		settings = append(settings, number("memory.limit_in_bytes", l.Memory), l.memoryAndSwapV1())
	}
	return append(settings, l.hugePages("limit_in_bytes")...)
}

func (l Limits) v2() (settings []setting) {
	amount := func(n int64) string {
		if n < 0 {
			return "max"
		}
		return strconv.FormatInt(n, 10)
	}
	if l.CPUShares > 0 {
		settings = append(settings, number("cpu.weight", weight(l.CPUShares)))
	}
	if l.CPUQuota != 0 {
		settings = append(settings, setting{file: "cpu.max", value: amount(l.CPUQuota) + " " + amount(cmp.Or(l.CPUPeriod, defaultPeriod))})
	}
	if l.Memory != 0 {
		swap := max(l.MemoryAndSwap-l.Memory, 0)
		if l.Memory < 0 || l.MemoryAndSwap < 0 {
			swap = None
		}
		settings = append(settings, setting{file: "memory.max", value: amount(l.Memory)}, setting{"memory.swap.max", amount(swap), true})
	}
	return append(settings, l.hugePages("max")...)
}

// hugePages limits reservations too, so that a program fails at mmap and not by SIGBUS.
func (l Limits) hugePages(suffix string) (settings []setting) {
	for _, size := range slices.Sorted(maps.Keys(l.HugePages)) {
		bytes := l.HugePages[size]
		value := strconv.FormatUint(bytes, 10)
		settings = append(settings, setting{"hugetlb." + size + "." + suffix, value, bytes == 0}, setting{"hugetlb." + size + ".rsvd." + suffix, value, true})
	}
	return settings
}

// weight converts v1 shares in proportion, so that the two defaults, 1024 and 100, agree.
func weight(shares int64) int64 {
	return int64(min(max(math.Round(float64(shares)*100/1024), 1), 10_000))
}
