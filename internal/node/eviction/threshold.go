package eviction

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// A signal is something that a node can run out of.
type signal struct {
	resource  corev1.ResourceName
	condition corev1.NodeConditionType
	// pace is how much of it a busy machine uses up in a second.
	pace float64
}

const (
	inodes corev1.ResourceName = "inodes"
	pids   corev1.ResourceName = "pids"
)

var signals = map[string]signal{
	"memory.available":   {corev1.ResourceMemory, corev1.NodeMemoryPressure, 256 << 20},
	"nodefs.available":   {corev1.ResourceEphemeralStorage, corev1.NodeDiskPressure, diskPace},
	"imagefs.available":  {corev1.ResourceEphemeralStorage, corev1.NodeDiskPressure, diskPace},
	"nodefs.inodesFree":  {inodes, corev1.NodeDiskPressure, 10_000},
	"imagefs.inodesFree": {inodes, corev1.NodeDiskPressure, 10_000},
	"pid.available":      {pids, corev1.NodePIDPressure, 1000},
}

const (
	diskPace     = 128 << 20
	shortestWait = 2 * time.Second
	longestWait  = time.Minute
)

// safeFor returns how long some headroom is sure enough to last.
func safeFor(headroom int64, pace float64) time.Duration {
	return time.Duration(min(max(float64(headroom)/pace, shortestWait.Seconds()), longestWait.Seconds()) * float64(time.Second))
}

// A Threshold is the least that a node must have left of something.
type Threshold struct {
	signal  string
	amount  int64
	percent float64
}

// ParseThreshold reads text such as memory.available<100Mi or nodefs.available<10%.
func ParseThreshold(text string) (t Threshold, err error) {
	name, value, _ := strings.Cut(text, "<")
	if t.signal = name; signals[name].pace == 0 {
		return t, fmt.Errorf("%q is not SIGNAL<AMOUNT, with one of the signals %s", text, strings.Join(slices.Sorted(maps.Keys(signals)), ", "))
	}
	if number, ok := strings.CutSuffix(value, "%"); ok {
		if t.percent, err = strconv.ParseFloat(number, 64); err == nil && t.percent >= 0 && t.percent < 100 {
			return t, nil
		}
	} else if amount, err := resource.ParseQuantity(value); err == nil && amount.Sign() >= 0 {
		t.amount = amount.Value()
		return t, nil
	}
	return t, fmt.Errorf("%q is not an amount such as 100Mi, or a share below 100%%", value)
}

func (t Threshold) of(capacity int64) int64 { return t.amount + int64(t.percent/100*float64(capacity)) }

// Reserved returns the part of a node's capacity that pods cannot use without being evicted.
func Reserved(thresholds []Threshold, capacity corev1.ResourceList) corev1.ResourceList {
	reserved := corev1.ResourceList{}
	for _, t := range thresholds {
		if t.signal == "memory.available" || t.signal == "nodefs.available" {
			name := signals[t.signal].resource
			all := capacity[name]
			reserved[name] = *resource.NewQuantity(min(t.of(all.Value()), all.Value()), resource.BinarySI)
		}
	}
	return reserved
}
