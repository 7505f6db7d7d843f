package eviction

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	resourcehelper "k8s.io/component-helpers/resource"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"

	"cluster.local/proa/internal/node/podspec"
	"cluster.local/proa/internal/node/stats"
)

// A user is a pod, and how much it has of what the node lacks.
type user struct {
	pod  *corev1.Pod
	uses int64
}

func (u user) excess(name corev1.ResourceName) int64 {
	request := resourcehelper.PodRequests(u.pod, resourcehelper.PodResourcesOptions{})[name]
	return u.uses - request.Value()
}

// victim returns the pod to go first: one that uses more than it asked for, then
// one of low priority, then the one furthest beyond its request. It returns nil
// if all are critical.
func victim(users []user, name corev1.ResourceName) *corev1.Pod {
	users = slices.DeleteFunc(slices.Clone(users), func(u user) bool { return podspec.Critical(u.pod) })
	if len(users) == 0 {
		return nil
	}
	modest := func(u user) int {
		if name != pids && name != inodes && u.excess(name) <= 0 { // those two cannot be requested
			return 1
		}
		return 0
	}
	return slices.MinFunc(users, func(a, b user) int {
		return cmp.Or(
			cmp.Compare(modest(a), modest(b)),
			cmp.Compare(corev1helpers.PodPriority(a.pod), corev1helpers.PodPriority(b.pod)),
			cmp.Compare(b.excess(name), a.excess(name)),
		)
	}).pod
}

// Limited tells whether a pod has a limit on what it writes to disk.
func Limited(pod *corev1.Pod) bool {
	headroom, _ := checkLimits(pod, stats.Disk{})
	return headroom < math.MaxInt64 && !podspec.Critical(pod)
}

// checkLimits returns how far a pod is from the nearest of its limits on disk,
// and what to tell it if it is past one.
func checkLimits(pod *corev1.Pod, disk stats.Disk) (headroom int64, message string) {
	headroom = math.MaxInt64
	check := func(limit *resource.Quantity, used uint64, say func() string) {
		if limit == nil || limit.Sign() <= 0 {
			return
		}
		if headroom = min(headroom, limit.Value()-int64(used)); headroom < 0 && message == "" {
			message = say()
		}
	}
	for _, v := range pod.Spec.Volumes {
		if v.EmptyDir != nil && v.EmptyDir.Medium == "" {
			check(v.EmptyDir.SizeLimit, disk.Volumes[v.Name].Bytes, func() string {
				return fmt.Sprintf("Usage of EmptyDir volume %q exceeds the limit %q. ", v.Name, v.EmptyDir.SizeLimit)
			})
		}
	}
	total := resourcehelper.PodLimits(pod, resourcehelper.PodResourcesOptions{})
	check(total.StorageEphemeral(), disk.Total.Bytes, func() string {
		return fmt.Sprintf("Pod ephemeral local storage usage exceeds the total limit of containers %s. ", total.StorageEphemeral())
	})
	for c := range podspec.Containers(&pod.Spec) {
		limit := c.Resources.Limits.StorageEphemeral()
		check(limit, disk.Roots[c.Name].Bytes+disk.Logs[c.Name].Bytes, func() string {
			return fmt.Sprintf("Container %s exceeded its local ephemeral storage limit %q. ", c.Name, limit)
		})
	}
	return headroom, message
}
