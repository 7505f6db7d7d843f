package e2e

import (
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"cluster.local/proa/internal/netns"
)

// A survey is of the sockets that a cluster's proa processes hold.
type survey struct {
	holders    map[string]string // by the socket's inode: the process's folder in /proc
	namespaces map[uint64]string // by their inodes: a path to each
}

// sockets DIR prints what listens in a local cluster, as "TCP 15001 loopback" or "cri.sock private".
// It fails if docs/security.md does not name one of them, or a socket's file is open to others.
func sockets(ts *testscript.TestScript, _ bool, args []string) {
	var status struct {
		Server    string
		Processes []struct{ PID int }
	}
	ts.Check(ts.Exec("proa", "status", "-o", "json", "--data-dir", args[0]))
	ts.Check(json.Unmarshal([]byte(ts.ReadFile("stdout")), &status))
	var cluster struct{ ID string }
	ts.Check(json.Unmarshal([]byte(ts.ReadFile(args[0]+"/cluster.json")), &cluster))
	s := survey{map[string]string{}, map[uint64]string{}}
	for _, p := range status.Processes {
		s.add(fmt.Sprint("/proc/", p.PID))
	}
	processes, _ := filepath.Glob("/proc/[0-9]*")
	for _, process := range processes { // Gateways and sidecars are in pods.
		cgroups, _ := os.ReadFile(process + "/cgroup")
		if program, _ := os.Readlink(process + "/exe"); strings.Contains(string(cgroups), cluster.ID) && filepath.Base(program) == "proa" {
			s.add(process)
		}
	}
	found := map[string]bool{}
	for _, namespace := range s.namespaces {
		_ = netns.Do(namespace, func() error { // A pod may have just gone; the script says what must be found.
			s.list(found)
			return nil
		})
	}
	if published := "TCP " + status.Server[strings.LastIndex(status.Server, ":")+1:] + " loopback"; found[published] {
		delete(found, published)
		found["TCP 6443 published"] = true
	}
	manual, err := os.ReadFile("../docs/security.md")
	ts.Check(err)
	for _, line := range slices.Sorted(maps.Keys(found)) {
		fmt.Fprintln(ts.Stdout(), line)
		words := strings.Fields(line)
		if row := regexp.MustCompile(`(?m)^\|[^|]*\b` + regexp.QuoteMeta(words[len(words)-2]) + `\b`); !row.Match(manual) || words[len(words)-1] == "open" {
			ts.Fatalf("docs/security.md does not tell of %q, among %q", line, slices.Sorted(maps.Keys(found)))
		}
	}
}

func (s survey) add(process string) {
	files, _ := filepath.Glob(process + "/fd/*")
	for _, file := range append(files, process+"/ns/net") {
		var system unix.Statfs_t
		var stat unix.Stat_t
		if unix.Statfs(file, &system) != nil || unix.Stat(file, &stat) != nil {
			continue
		}
		switch system.Type {
		case unix.SOCKFS_MAGIC:
			s.holders[strconv.FormatUint(stat.Ino, 10)] = process
		case unix.NSFS_MAGIC:
			s.namespaces[stat.Ino] = file
		}
	}
}

// list adds the listeners in the calling thread's network namespace.
func (s survey) list(found map[string]bool) {
	const listening, unconnected, accepting = "0A", "07", "00010000"
	links, _ := netlink.LinkList() // The script says what must be found.
	for _, link := range links {
		if tunnel, ok := link.(*netlink.Vxlan); ok {
			found[fmt.Sprint("UDP ", tunnel.Port, " everywhere")] = true
		}
	}
	for _, table := range []string{"tcp", "tcp6", "udp", "udp6", "unix"} {
		text, _ := os.ReadFile("/proc/thread-self/net/" + table) // There may be no IPv6.
		for line := range strings.Lines(string(text)) {
			switch f := strings.Fields(line); {
			case table == "unix" && len(f) == 8 && f[3] == accepting && s.holders[f[6]] != "":
				found[filepath.Base(f[7])+" "+guardOf(s.holders[f[6]], f[7])] = true
			case table[0] == 't' && f[3] == listening && s.holders[f[9]] != "":
				found["TCP "+endOf(f[1])] = true
			case strings.HasPrefix(table, "udp") && f[3] == unconnected && s.holders[f[9]] != "":
				found["UDP "+endOf(f[1])] = true
			}
		}
	}
}

func endOf(text string) string {
	digits, number, _ := strings.Cut(text, ":")
	port, _ := strconv.ParseUint(number, 16, 16)
	bytes, _ := hex.DecodeString(digits)
	for word := range slices.Chunk(bytes, 4) {
		slices.Reverse(word)
	}
	switch address, _ := netip.AddrFromSlice(bytes); {
	case address.IsLoopback():
		return fmt.Sprint(port, " loopback")
	case address.IsUnspecified():
		return fmt.Sprint(port, " everywhere")
	}
	return fmt.Sprint(port, " one-address")
}

// guardOf says whether root alone may connect. A socket that was bound by way of a descriptor is in /run/proa.
func guardOf(process, path string) string {
	if strings.HasPrefix(path, "/proc/") {
		path = "/run/proa/" + filepath.Base(path)
	}
	if filepath.IsAbs(path) {
		path = process + "/root" + path
	} else {
		path = process + "/cwd/" + path
	}
	var stat unix.Stat_t
	if unix.Stat(path, &stat) != nil || stat.Uid != 0 || stat.Mode&0o022 != 0 {
		return "open"
	}
	return "private"
}
