// Package eviction ends pods before a node runs out of memory, disk or process
// IDs, and pods that pass their own limits on disk.
//
// It looks again only when the headroom that it last saw could be used up. Under
// pressure it evicts one pod at a time, and looks again once that pod is gone.
package eviction

import (
	"context"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/node/stats"
	"cluster.local/proa/internal/podstate"
)

const (
	// cleanUp is how long an evicted pod may take to free what it has.
	cleanUp = 30 * time.Second
	// imageSlack is how many percent below its ceiling a collection takes the images' disk.
	imageSlack = 5
)

// A Monitor watches one node.
type Monitor struct {
	Thresholds []Threshold
	// Transition is how long a node stays under pressure after its cause is gone.
	Transition time.Duration
	// ImageCeiling is how full, in percent, the images' disk may get before unused ones go.
	ImageCeiling uint8
	Stats        *stats.Collector
	// Evict ends a pod, and returns a channel that is closed when it holds nothing.
	Evict func(pod *corev1.Pod, message string, forPressure bool) <-chan struct{}
	// RemoveImages removes unused images until it has freed so many bytes, and tells if there were any.
	RemoveImages func(ctx context.Context, bytes uint64, urgent bool) bool
	// Changed is called when Pressures has a new answer.
	Changed func()
	// Wake ends a wait. It is for when a pod has come that is Limited.
	Wake <-chan struct{}
	Log  *slog.Logger

	imageDir string
	mu       sync.Mutex
	lastMet  map[corev1.NodeConditionType]time.Time
}

// Pressures returns the conditions that hold.
func (m *Monitor) Pressures() (conditions []corev1.NodeConditionType) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for condition := range m.lastMet {
		conditions = append(conditions, condition)
	}
	slices.Sort(conditions)
	return conditions
}

// Run watches until ctx is cancelled.
func (m *Monitor) Run(ctx context.Context) {
	for ctx.Err() == nil {
		wait, gone := m.relieve(ctx)
		wake := m.Wake
		if gone == nil {
			wait = min(wait, m.enforceLimits(ctx))
			m.collectImages(ctx)
		} else {
			wake = nil
		}
		select {
		case <-time.After(wait):
		case <-gone:
		case <-wake:
		case <-ctx.Done():
		}
	}
}

// relieve updates the conditions, and takes one step against the first threshold that is met.
func (m *Monitor) relieve(ctx context.Context) (wait time.Duration, gone <-chan struct{}) {
	wait = longestWait
	var met []corev1.NodeConditionType
	var lacking corev1.ResourceName
	var message string
	for _, t := range m.Thresholds {
		s := signals[t.signal]
		available, capacity, err := m.observe(ctx, t.signal)
		if err != nil {
			m.Log.Warn("node not measured", "signal", t.signal, "error", err)
		}
		if capacity == 0 { // as with inodes on some file systems
			continue
		}
		least := t.of(capacity)
		if wait = min(wait, safeFor(available-least, s.pace)); available >= least {
			continue
		}
		if met = append(met, s.condition); lacking == "" || s.resource == corev1.ResourceMemory {
			lacking, message = s.resource, fmt.Sprintf("The node was low on resource: %s. Threshold quantity: %s, available: %s. ",
				s.resource, resource.NewQuantity(least, resource.BinarySI), resource.NewQuantity(available, resource.BinarySI))
		}
	}
	wait = min(wait, m.note(met, time.Now()))
	if lacking == "" {
		return wait, nil
	}
	if onDisk := lacking == corev1.ResourceEphemeralStorage || lacking == inodes; onDisk && m.RemoveImages(ctx, math.MaxUint64, true) {
		return 0, nil
	}
	if pod := victim(m.users(ctx, lacking), lacking); pod != nil {
		return cleanUp, m.Evict(pod, message, true)
	}
	return wait, nil
}

// note records which conditions are met, and returns when the next may end.
func (m *Monitor) note(met []corev1.NodeConditionType, now time.Time) (wait time.Duration) {
	before := m.Pressures()
	m.mu.Lock()
	wait = longestWait
	if m.lastMet == nil {
		m.lastMet = map[corev1.NodeConditionType]time.Time{}
	}
	for condition, at := range m.lastMet {
		if left := m.Transition - now.Sub(at); left > 0 {
			wait = min(wait, left)
		} else {
			delete(m.lastMet, condition)
		}
	}
	for _, condition := range met {
		m.lastMet[condition] = now
	}
	m.mu.Unlock()
	if after := m.Pressures(); !slices.Equal(before, after) {
		m.Log.Info("node pressure changed", "conditions", after)
		m.Changed()
	}
	return wait
}

func (m *Monitor) observe(ctx context.Context, signal string) (available, capacity int64, err error) {
	dir := m.Stats.RootDir
	switch subject, _, _ := strings.Cut(signal, "."); subject {
	case "memory":
		total, left, err := stats.Memory()
		return int64(left), int64(total), err
	case "pid":
		limit, used, err := stats.PIDs()
		return limit - used, limit, err
	case "imagefs":
		if m.imageDir == "" {
			m.imageDir, _ = m.Stats.Images(ctx)
		}
		if dir = m.imageDir; dir == "" {
			return 0, 0, nil
		}
	}
	disk, err := stats.Filesystem(dir)
	switch {
	case err != nil:
		return 0, 0, err
	case signals[signal].resource == inodes:
		return int64(*disk.InodesFree), int64(*disk.Inodes), nil
	}
	return int64(*disk.AvailableBytes), int64(*disk.CapacityBytes), nil
}

func (m *Monitor) active() []stats.Pod {
	return slices.DeleteFunc(m.Stats.Pods(), func(pod stats.Pod) bool { return podstate.Finished(pod.Pod) || pod.Status.Reason == Reason })
}

// Reason is in the status of an evicted pod.
const Reason = "Evicted"

func (m *Monitor) users(ctx context.Context, name corev1.ResourceName) (users []user) {
	uses := map[string]uint64{} // by UID
	if name == corev1.ResourceMemory || name == pids {
		summary, err := m.Stats.Summary(ctx, false)
		if err != nil {
			m.Log.Warn("pods not measured", "error", err)
			return nil
		}
		for _, pod := range summary.Pods {
			if name == corev1.ResourceMemory {
				uses[pod.PodRef.UID] = *pod.Memory.WorkingSetBytes
			} else if pod.ProcessStats != nil {
				uses[pod.PodRef.UID] = ptr.Deref(pod.ProcessStats.ProcessCount, 0)
			}
		}
	}
	for _, pod := range m.active() {
		used := uses[string(pod.UID)]
		switch name {
		case inodes:
			used = m.Stats.Disk(ctx, pod).Total.Inodes
		case corev1.ResourceEphemeralStorage:
			used = m.Stats.Disk(ctx, pod).Total.Bytes
		}
		users = append(users, user{pod.Pod, int64(used)})
	}
	return users
}

// enforceLimits returns when it is next due. Walking files gets a hundredth of the time at most.
func (m *Monitor) enforceLimits(ctx context.Context) (wait time.Duration) {
	wait, began := longestWait, time.Now()
	for _, pod := range m.active() {
		if !Limited(pod.Pod) {
			continue
		}
		headroom, message := checkLimits(pod.Pod, m.Stats.Disk(ctx, pod))
		if wait = min(wait, safeFor(headroom, diskPace)); message != "" {
			m.Evict(pod.Pod, message, false)
		}
	}
	return max(wait, min(100*time.Since(began), longestWait))
}

func (m *Monitor) collectImages(ctx context.Context) {
	if m.ImageCeiling >= 100 {
		return
	}
	available, capacity, _ := m.observe(ctx, "imagefs.available") // if it cannot be measured, it is not full
	if used, percent := capacity-available, capacity/100; used > percent*int64(m.ImageCeiling) {
		m.RemoveImages(ctx, uint64(used-percent*(int64(m.ImageCeiling)-imageSlack)), false)
	}
}
