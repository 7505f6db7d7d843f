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

// Limits are a group's resources. Zero leaves one as it is.
type Limits struct {
	CPUShares           int64
	CPUQuota, CPUPeriod int64 // microseconds
	Memory              int64 // bytes
	MemoryAndSwap       int64 // bytes; zero allows no swap, and -1 any
	// Files are v2 control files and their values. On v1, only pids.max is known.
	Files map[string]string
}

type setting struct {
	file, value string
	optional    bool // the kernel may be built without it
}

// Limit applies limits to the group.
func (g Group) Limit(l Limits) error {
	settings := l.v1()
	if g.V2 {
		settings = l.v2()
	}
	for _, file := range slices.Sorted(maps.Keys(l.Files)) {
		if strings.Contains(file, "/") || strings.HasPrefix(file, "cgroup.") {
			return fmt.Errorf("%q is not a cgroup limit", file)
		}
		if !g.V2 && file != "pids.max" {
			return fmt.Errorf("the limit %s needs cgroup v2, and this machine has v1", file)
		}
		settings = append(settings, setting{file: file, value: l.Files[file]})
	}
	for _, s := range settings {
		controller, _, _ := strings.Cut(s.file, ".")
		if err := write(g.dir(controller), s.file, s.value); err != nil && (!s.optional || !errors.Is(err, fs.ErrNotExist)) {
			return err
		}
	}
	return nil
}

func number(file string, n int64) setting {
	return setting{file: file, value: strconv.FormatInt(n, 10)}
}

func (l Limits) v1() (settings []setting) {
	if l.CPUShares > 0 {
		settings = append(settings, number("cpu.shares", l.CPUShares))
	}
	if l.CPUQuota > 0 {
		settings = append(settings, number("cpu.cfs_period_us", cmp.Or(l.CPUPeriod, defaultPeriod)), number("cpu.cfs_quota_us", l.CPUQuota))
	}
	if l.Memory > 0 {
		swap := number("memory.memsw.limit_in_bytes", cmp.Or(l.MemoryAndSwap, l.Memory))
		swap.optional = true
		settings = append(settings, number("memory.limit_in_bytes", l.Memory), swap)
	}
	return settings
}

func (l Limits) v2() (settings []setting) {
	if l.CPUShares > 0 {
		settings = append(settings, number("cpu.weight", weight(l.CPUShares)))
	}
	if l.CPUQuota > 0 {
		settings = append(settings, setting{file: "cpu.max", value: fmt.Sprint(l.CPUQuota, cmp.Or(l.CPUPeriod, defaultPeriod))})
	}
	if l.Memory > 0 {
		settings = append(settings, number("memory.max", l.Memory))
	}
	if l.Memory > 0 && l.MemoryAndSwap >= 0 {
		swap := number("memory.swap.max", max(l.MemoryAndSwap-l.Memory, 0))
		swap.optional = true
		settings = append(settings, swap)
	}
	return settings
}

// weight converts v1 shares in proportion, so that the two defaults, 1024 and 100, agree.
func weight(shares int64) int64 {
	return int64(min(max(math.Round(float64(shares)*100/1024), 1), 10_000))
}
