package repair

import (
	"bytes"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// A Host is a node, as the agent's container sees it.
type Host struct {
	Proc     string // the node's /proc
	NetNSDir string // where the runtime keeps network namespaces
}

// NetNS returns a path of the network namespace of a pod's longest-running
// process, which is its sandbox's, or "" if it has none. Later ones may have
// made namespaces of their own.
func (h Host) NetNS(uid string) string {
	processes, _ := os.ReadDir(h.Proc)
	host, _ := os.Stat(filepath.Join(h.Proc, "1/ns/net"))
	plain, escaped := []byte("pod"+uid), []byte("pod"+strings.ReplaceAll(uid, "-", "_")) // The second is systemd's.
	var found string
	var oldest uint64
	for _, process := range processes {
		dir := filepath.Join(h.Proc, process.Name())
		if cgroups, _ := os.ReadFile(dir + "/cgroup"); !bytes.Contains(cgroups, plain) && !bytes.Contains(cgroups, escaped) {
			continue
		}
		namespace, err := os.Stat(dir + "/ns/net")
		if err != nil || os.SameFile(namespace, host) { // A runtime's monitor may be in the pod's cgroup.
			continue
		}
		if started, ok := startTime(dir); ok && (found == "" || started < oldest) {
			found, oldest = dir+"/ns/net", started
		}
	}
	return h.lasting(found)
}

// lasting returns the runtime's own name for a namespace, if it has one: a process's number is used again.
func (h Host) lasting(path string) string {
	namespace, err := os.Stat(path)
	if err != nil {
		return ""
	}
	names, _ := os.ReadDir(h.NetNSDir)
	for _, name := range names {
		if other, err := os.Stat(filepath.Join(h.NetNSDir, name.Name())); err == nil && os.SameFile(namespace, other) {
			return filepath.Join(h.NetNSDir, name.Name())
		}
	}
	return path
}

func startTime(dir string) (ticks uint64, ok bool) {
	const place = 19 // among the fields after the name, which may hold anything
	stat, _ := os.ReadFile(dir + "/stat")
	fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
	if len(fields) <= place {
		return 0, false
	}
	ticks, err := strconv.ParseUint(string(fields[place]), 10, 64)
	return ticks, err == nil
}
