package agent

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"cluster.local/proa/internal/node/stats"
)

// measureCapacity returns all that the machine has.
func measureCapacity(cfg Config) (corev1.ResourceList, error) {
	if err := os.MkdirAll(cfg.RootDir, 0o750); err != nil {
		return nil, err
	}
	memory, _, err := stats.Memory()
	if err != nil {
		return nil, err
	}
	disk, err := stats.Filesystem(cfg.RootDir)
	if err != nil {
		return nil, err
	}
	capacity := corev1.ResourceList{
		corev1.ResourceCPU:              *resource.NewQuantity(int64(runtime.NumCPU()), resource.DecimalSI),
		corev1.ResourceMemory:           *resource.NewQuantity(int64(memory), resource.BinarySI),
		corev1.ResourceEphemeralStorage: *resource.NewQuantity(int64(*disk.CapacityBytes), resource.BinarySI),
		corev1.ResourcePods:             *resource.NewQuantity(int64(cfg.MaxPods), resource.DecimalSI),
	}
	pools, _ := filepath.Glob("/sys/kernel/mm/hugepages/hugepages-*kB")
	for _, pool := range pools {
		var kibibytes int64
		_, err := fmt.Sscanf(filepath.Base(pool), "hugepages-%dkB", &kibibytes)
		if pages, _ := strconv.ParseInt(readLine(pool+"/nr_hugepages", ""), 10, 64); err == nil {
			name := corev1.ResourceHugePagesPrefix + resource.NewQuantity(kibibytes<<10, resource.BinarySI).String()
			capacity[corev1.ResourceName(name)] = *resource.NewQuantity(pages*kibibytes<<10, resource.BinarySI)
		}
	}
	return capacity, nil
}

// allocatable is what is left for pods. Huge pages are not to be had as memory.
func allocatable(capacity corev1.ResourceList, reserved ...corev1.ResourceList) (corev1.ResourceList, error) {
	left := capacity.DeepCopy()
	for name, amount := range capacity {
		if strings.HasPrefix(string(name), corev1.ResourceHugePagesPrefix) {
			reserved = append(reserved, corev1.ResourceList{corev1.ResourceMemory: amount})
		}
	}
	for _, list := range reserved {
		for name, amount := range list {
			rest := left[name]
			if rest.Sub(amount); rest.Sign() < 0 {
				has := capacity[name]
				return nil, fmt.Errorf("more %s is set aside than the machine's %s; lower --system-reserved or --eviction-hard", name, &has)
			}
			left[name] = rest
		}
	}
	return left, nil
}

func describeSystem(version string) corev1.NodeSystemInfo {
	return corev1.NodeSystemInfo{
		MachineID: readLine("/etc/machine-id", ""), BootID: readLine("/proc/sys/kernel/random/boot_id", ""),
		KernelVersion: readLine("/proc/sys/kernel/osrelease", ""), OSImage: readLine("/etc/os-release", "PRETTY_NAME="),
		OperatingSystem: runtime.GOOS, Architecture: runtime.GOARCH, KubeletVersion: version,
	}
}

// readLine returns the rest of the first line with the prefix, or "" if the
// machine has no such thing.
func readLine(path, prefix string) string {
	data, _ := os.ReadFile(path)
	for line := range strings.Lines(string(data)) {
		if rest, ok := strings.CutPrefix(line, prefix); ok {
			return strings.Trim(rest, "\"\r\n")
		}
	}
	return ""
}
