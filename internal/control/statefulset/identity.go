package statefulset

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"cluster.local/proa/internal/control/history"
	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/control/workload"
)

func (r roster) podName(ordinal int) string { return r.Name + "-" + strconv.Itoa(ordinal) }

// splitOrdinal undoes podName.
func splitOrdinal(name string) (prefix string, ordinal int, ok bool) {
	dash := strings.LastIndexByte(name, '-')
	if dash < 0 {
		return "", 0, false
	}
	ordinal, err := strconv.Atoi(name[dash+1:])
	return name[:dash], ordinal, err == nil && strconv.Itoa(ordinal) == name[dash+1:]
}

// identity is the labels by which a Service can select one pod.
func (r roster) identity(ordinal int) labels.Set {
	return labels.Set{appsv1.StatefulSetPodNameLabel: r.podName(ordinal), appsv1.PodIndexLabel: strconv.Itoa(ordinal)}
}

// relabel gives pods the identity that someone took off them, or that they were adopted without.
func (r roster) relabel() (actions []loop.Action) {
	for _, ordinal := range slices.Sorted(maps.Keys(r.members)) {
		pod := r.members[ordinal]
		if want := r.identity(ordinal); pod.DeletionTimestamp == nil && !want.AsSelectorPreValidated().Matches(labels.Set(pod.Labels)) {
			changed := pod.DeepCopy()
			changed.Labels = labels.Merge(pod.Labels, want)
			actions = append(actions, loop.Update(changed))
		}
	}
	return actions
}

// newPod returns the pod of an ordinal, with its name in DNS and its claims.
func (r roster) newPod(ordinal int) *corev1.Pod {
	revision, template := r.update, &r.Spec.Template
	if r.heldBack(ordinal) && r.current != r.update {
		revision, template = r.current, history.Template(r.current)
	}
	pod := workload.NewPod(r, kind, template)
	pod.Name = r.podName(ordinal)
	pod.Spec.Hostname, pod.Spec.Subdomain = pod.Name, r.Spec.ServiceName
	pod.Labels = labels.Merge(pod.Labels, r.identity(ordinal))
	pod.Labels[appsv1.StatefulSetRevisionLabel] = revision.Name
	var volumes []corev1.Volume
	for i := range r.Spec.VolumeClaimTemplates {
		claim := &r.Spec.VolumeClaimTemplates[i]
		pod.Spec.Volumes = slices.DeleteFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == claim.Name })
		volumes = append(volumes, corev1.Volume{Name: claim.Name, VolumeSource: corev1.VolumeSource{
			PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: r.claimName(claim, ordinal)},
		}})
	}
	pod.Spec.Volumes = append(volumes, pod.Spec.Volumes...)
	return pod
}
