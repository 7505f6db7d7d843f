package cgroup

import (
	"os"
	"path"
	"strconv"
	"strings"
)

// Usage returns the nanoseconds of CPU that the group has used, and its working
// set: the bytes of memory that it holds, less the file cache that it has not
// touched lately.
func (g Group) Usage() (cpu, memory uint64, err error) {
	read := func(controller, file, key string) uint64 {
		data, readErr := os.ReadFile(path.Join(g.dir(controller), file))
		if readErr != nil {
			err = readErr
		}
		for line := range strings.Lines(string(data)) {
			if text, ok := strings.CutPrefix(line, key); ok {
				n, _ := strconv.ParseUint(strings.TrimSpace(text), 10, 64)
				return n
			}
		}
		return 0
	}
	var idle uint64
	if g.V2 {
		cpu, memory, idle = 1000*read("", "cpu.stat", "usage_usec "), read("", "memory.current", ""), read("", "memory.stat", "inactive_file ")
	} else {
		cpu, memory, idle = read("cpuacct", "cpuacct.usage", ""), read("memory", "memory.usage_in_bytes", ""), read("memory", "memory.stat", "total_inactive_file ")
	}
	return cpu, memory - min(idle, memory), err
}
