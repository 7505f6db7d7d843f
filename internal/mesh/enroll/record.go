package enroll

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"

	"cluster.local/proa/internal/atomicfile"
	"cluster.local/proa/internal/mesh/zds"
	"cluster.local/proa/internal/network/podnet"
)

// A stage is how far a pod is into the mesh.
type stage string

const (
	outside stage = ""
	moving  stage = "moving" // anything between; a join or a leave must be run to its end
	inside  stage = "inside"
)

// A record is what survives a restart.
type record struct {
	podnet.Pod     // never changes
	ServiceAccount string
	Stage          stage
	Gateway        bool
}

func (r record) handover() zds.Pod {
	return zds.Pod{NetNS: r.NetNS, Workload: zds.Workload{UID: r.PodUID, Namespace: r.Namespace, Name: r.Name, ServiceAccount: r.ServiceAccount}}
}

// A sandbox is an attached pod.
type sandbox struct {
	dropped atomic.Bool // a new proxy has refused it
	suspect atomic.Bool // its rules may have been changed

	mu sync.Mutex // held through each move
	record
	gone     bool
	failures int // in a row
	unwatch  func()
	direct   []netip.Addr // what a gateway was last told; nil if nothing
}

// records is a folder with a file for each pod. It shares the fate of the
// kernel's state, so nothing is synced to disk.
type records string

const recordSuffix = ".json"

func (dir records) path(uid string) string {
	return filepath.Join(string(dir), url.PathEscape(uid)+recordSuffix)
}

func (dir records) load() ([]record, error) {
	if err := os.MkdirAll(string(dir), 0o700); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(string(dir))
	if err != nil {
		return nil, err
	}
	var all []record
	for _, entry := range entries {
		if !strings.HasSuffix(entry.Name(), recordSuffix) {
			continue
		}
		path := filepath.Join(string(dir), entry.Name())
		var r record
		data, err := os.ReadFile(path)
		if err == nil {
			err = json.Unmarshal(data, &r)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		all = append(all, r)
	}
	return all, nil
}

func (dir records) save(r record) error {
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return atomicfile.Replace(dir.path(r.PodUID), data, 0o600)
}

func (dir records) remove(uid string) error {
	if err := os.Remove(dir.path(uid)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
