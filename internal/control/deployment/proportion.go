package deployment

import (
	"cmp"
	"math"
	"slices"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// A ReplicaSet that has pods records the Deployment's size for which it was
// last sized, without and with the surge.
const (
	desiredAnnotation = "deployment.kubernetes.io/desired-replicas"
	maxAnnotation     = "deployment.kubernetes.io/max-replicas"
)

func (r rollout) stampScale(set *appsv1.ReplicaSet) {
	metav1.SetMetaDataAnnotation(&set.ObjectMeta, desiredAnnotation, strconv.Itoa(int(*r.Spec.Replicas)))
	metav1.SetMetaDataAnnotation(&set.ObjectMeta, maxAnnotation, strconv.Itoa(int(r.ceiling())))
}

// rescaled tells whether spec.replicas has changed while several ReplicaSets
// share the pods.
func (r rollout) rescaled() bool {
	used, outdated := 0, false
	for _, set := range r.all() {
		if *set.Spec.Replicas > 0 {
			desired, recorded := set.Annotations[desiredAnnotation]
			outdated = outdated || recorded && desired != strconv.Itoa(int(*r.Spec.Replicas))
			used++
		}
	}
	return used > 1 && outdated
}

// spread resizes the ReplicaSets in proportion, so that scaling neither hurries
// nor undoes a rollout. Each is scaled from its own record, which makes it safe
// to repeat after only some were written.
func (r rollout) spread(sizes []int32) {
	if *r.Spec.Replicas == 0 {
		clear(sizes)
		return
	}
	sets, used, total := r.all(), inUse(sizes), sum(sizes)
	slices.SortFunc(used, func(a, b int) int { return cmp.Or(cmp.Compare(sizes[b], sizes[a]), cmp.Compare(b, a)) })
	left := r.ceiling()
	for _, i := range used {
		was, _ := strconv.Atoi(sets[i].Annotations[maxAnnotation])
		if was <= 0 {
			was = int(total)
		}
		share := math.Round(float64(sizes[i]) * float64(r.ceiling()) / float64(was))
		sizes[i] = int32(min(share, float64(left)))
		left -= sizes[i]
	}
	sizes[used[0]] += left // what rounding left over goes to the largest
}

// inUse returns the positions of the sizes that are not zero.
func inUse(sizes []int32) (positions []int) {
	for i, size := range sizes {
		if size > 0 {
			positions = append(positions, i)
		}
	}
	return positions
}
