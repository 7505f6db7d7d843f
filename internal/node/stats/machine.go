package stats

import (
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	statsapi "k8s.io/kubelet/pkg/apis/stats/v1alpha1"
	"k8s.io/utils/ptr"
)

// Memory returns how many bytes the machine has, and how many it could hand out
// without swapping.
func Memory() (total, available uint64, err error) {
	text, err := os.ReadFile("/proc/meminfo")
	if err != nil {
		return 0, 0, err
	}
	var free uint64
	words := strings.Fields(string(text))
	if _, err := fmt.Sscanf(strings.Join(words[:min(len(words), 9)], " "), "MemTotal: %d kB MemFree: %d kB MemAvailable: %d", &total, &free, &available); err != nil {
		return 0, 0, fmt.Errorf("read /proc/meminfo: %w", err)
	}
	return total << 10, available << 10, nil
}

// PIDs returns how many threads the machine may have, and how many it has.
func PIDs() (limit, used int64, err error) {
	load, err := os.ReadFile("/proc/loadavg")
	if err != nil {
		return 0, 0, err
	}
	_, after, _ := strings.Cut(string(load), "/")
	if _, err := fmt.Sscan(after, &used); err != nil {
		return 0, 0, fmt.Errorf("read /proc/loadavg: %w", err)
	}
	for i, name := range []string{"pid_max", "threads-max"} {
		text, _ := os.ReadFile("/proc/sys/kernel/" + name) // then it does not parse
		n, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
		if err != nil {
			return 0, 0, fmt.Errorf("read the sysctl kernel.%s: %w", name, err)
		}
		if i == 0 || n < limit {
			limit = n
		}
	}
	return limit, used, nil
}

// Filesystem describes the file system that holds a path.
func Filesystem(path string) (*statsapi.FsStats, error) {
	var s unix.Statfs_t
	if err := unix.Statfs(path, &s); err != nil {
		return nil, &fs.PathError{Op: "statfs", Path: path, Err: err}
	}
	block := uint64(s.Frsize)
	return &statsapi.FsStats{
		Time: metav1.Now(), CapacityBytes: ptr.To(s.Blocks * block), AvailableBytes: ptr.To(s.Bavail * block), UsedBytes: ptr.To((s.Blocks - s.Bfree) * block),
		Inodes: &s.Files, InodesFree: &s.Ffree, InodesUsed: ptr.To(s.Files - s.Ffree),
	}, nil
}

// machineCPU returns the nanoseconds that all processors have been busy, and when the machine started.
func machineCPU() (busy uint64, booted time.Time, err error) {
	const tick = 10_000_000 // nanoseconds; /proc counts in hundredths on every architecture
	text, err := os.ReadFile("/proc/stat")
	if err != nil {
		return 0, booted, err
	}
	var user, nice, system, idle, waiting, irq, softIRQ uint64
	var seconds int64
	_, rest, _ := strings.Cut(string(text), "\nbtime ")
	if _, err = fmt.Sscanf(string(text), "cpu %d %d %d %d %d %d %d", &user, &nice, &system, &idle, &waiting, &irq, &softIRQ); err == nil {
		_, err = fmt.Sscan(rest, &seconds)
	}
	if err != nil {
		return 0, booted, fmt.Errorf("read /proc/stat: %w", err)
	}
	return (user + nice + system + irq + softIRQ) * tick, time.Unix(seconds, 0), nil
}
