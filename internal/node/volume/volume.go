// Package volume makes the folders that a pod mounts.
//
// Secrets and tokens are kept in memory and never reach the disk. The files of
// a volume change together or not at all. No path that a pod names leads out
// of its volume. Removing a pod's volumes deletes no file that is kept elsewhere.
package volume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"cluster.local/proa/internal/node/podspec"
	"cluster.local/proa/internal/storage"
)

// A Manager keeps the volumes of a node's pods.
type Manager struct {
	External
	diskDir, memoryDir string
	client             kubernetes.Interface
	node               podspec.Node
	sources            sourceWatches
	choosingUsers      sync.Mutex
	choosingHolder     sync.Mutex
	epoch              atomic.Int64 // tokens of an earlier one are due
}

// OutdateTokens has the next Prepare of each pod renew them.
func (m *Manager) OutdateTokens() { m.epoch.Add(1) }

// NewManager returns a manager that keeps a folder for each pod in diskDir, and
// another in memoryDir, which must be on a tmpfs.
func NewManager(diskDir, memoryDir string, client kubernetes.Interface, node podspec.Node) *Manager {
	return &Manager{diskDir: diskDir, memoryDir: memoryDir, client: client, node: node, sources: sourceWatches{client: client}}
}

// Pods returns the pods that have a folder.
func (m *Manager) Pods() (uids []types.UID) {
	for _, dir := range []string{m.diskDir, m.memoryDir} {
		entries, _ := os.ReadDir(dir) // absent until the first pod
		for _, entry := range entries {
			uids = append(uids, types.UID(entry.Name()))
		}
	}
	return uids
}

// A Set is the volumes of one pod.
type Set struct {
	*Manager
	disk, memory string
	changed      func()

	mu       sync.Mutex
	watched  map[source]bool
	tokens   map[string]token     // by volume and path
	renewals map[string]time.Time // when a driver is to be called again
}

// For returns a pod's volumes. changed is called when Prepare has new work.
func (m *Manager) For(pod types.UID, changed func()) *Set {
	return &Set{
		Manager: m, disk: filepath.Join(m.diskDir, string(pod)), memory: filepath.Join(m.memoryDir, string(pod)),
		changed: changed, watched: map[source]bool{}, tokens: map[string]token{}, renewals: map[string]time.Time{},
	}
}

// Prepare makes the pod's volumes, or brings them up to date. It must be called
// again by the time that it returns, unless that is zero.
func (s *Set) Prepare(ctx context.Context, pod *corev1.Pod) (due time.Time, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, v := range pod.Spec.Volumes {
		// One volume's trouble must not keep another's token from being renewed.
		if failure := s.prepare(ctx, pod, v); failure != nil {
			err = cmp.Or(err, fmt.Errorf("MountVolume.SetUp failed for volume %q : %w", v.Name, failure))
		}
	}
	times := slices.Collect(maps.Values(s.renewals))
	for _, t := range s.tokens {
		times = append(times, t.renew)
	}
	if len(times) > 0 {
		due = slices.MinFunc(times, time.Time.Compare)
	}
	return due, err
}

func (s *Set) prepare(ctx context.Context, pod *corev1.Pod, v corev1.Volume) error {
	switch {
	case v.HostPath != nil:
		return prepareHostPath(v.HostPath)
	case v.EmptyDir != nil:
		return s.prepareEmptyDir(s.path(v), pod, v.EmptyDir)
	case v.Image != nil:
		return nil // the runtime mounts it
	case storage.External(&v):
		return s.prepareExternal(ctx, pod, &v)
	}
	files, err := s.project(ctx, pod, v)
	if err != nil {
		return err
	}
	return publish(s.path(v), files, fsGroup(pod))
}

// path returns where a volume is on the node.
func (s *Set) path(v corev1.Volume) string {
	switch {
	case v.HostPath != nil:
		return v.HostPath.Path
	case v.EmptyDir != nil:
		return filepath.Join(s.disk, "volumes", "kubernetes.io~empty-dir", v.Name)
	case v.ConfigMap != nil:
		return filepath.Join(s.disk, "volumes", "kubernetes.io~configmap", v.Name)
	}
	return filepath.Join(s.memory, "volumes", v.Name)
}

// Folders returns where the volumes are that the node has made, by name.
func (s *Set) Folders(pod *corev1.Pod) map[string]string {
	folders := map[string]string{}
	for _, v := range pod.Spec.Volumes {
		if v.EmptyDir != nil || asProjected(v) != nil {
			folders[v.Name] = s.path(v)
		}
	}
	return folders
}

// Remove deletes the pod's volumes. No container may be using them.
func (s *Set) Remove(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for src := range s.watched {
		s.sources.leave(src, s)
	}
	clear(s.watched)
	if err := unmountBelow(filepath.Join(s.disk, subPathFolder)); err != nil { // They would keep a driver's disk busy.
		return err
	}
	if s.CSI != nil {
		if err := s.CSI.UnmountAll(ctx, s.disk); err != nil {
			return err
		}
	}
	// What is mounted here may be a host path, whose files are not ours to delete.
	if err := unmountBelow(s.disk); err != nil {
		return err
	}
	return errors.Join(os.RemoveAll(s.disk), os.RemoveAll(s.memory))
}

// noGroup leaves a file's group as it is.
const noGroup = -1

func fsGroup(pod *corev1.Pod) int {
	if security := pod.Spec.SecurityContext; security != nil && security.FSGroup != nil {
		return int(*security.FSGroup)
	}
	return noGroup
}
