package job

import (
	"slices"
	"strconv"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cluster.local/proa/internal/control/workload"
)

const (
	indexKey      = batchv1.JobCompletionIndexAnnotation // a label too
	indexVariable = "JOB_COMPLETION_INDEX"
	// longestPrefix is how much of generateName the API keeps.
	longestPrefix = 58
)

func (r *run) newPod() *corev1.Pod {
	pod := workload.NewPod(r, kind, &r.Spec.Template)
	if !Tracked(pod) {
		pod.Finalizers = append(pod.Finalizers, batchv1.JobTrackingFinalizer)
	}
	return pod
}

func (r *run) newIndexedPod(index int) *corev1.Pod {
	pod, number := r.newPod(), strconv.Itoa(index)
	suffix := "-" + number + "-"
	pod.GenerateName = r.Name[:min(len(r.Name), longestPrefix-len(suffix))] + suffix
	pod.Spec.Hostname = r.Name + "-" + number
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, indexKey, number)
	metav1.SetMetaDataLabel(&pod.ObjectMeta, indexKey, number)
	for _, containers := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range containers {
			exposeIndex(&containers[i])
		}
	}
	if r.perIndex() {
		r.inherit(pod, r.failures[index])
	}
	return pod
}

func exposeIndex(c *corev1.Container) {
	if !slices.ContainsFunc(c.Env, func(v corev1.EnvVar) bool { return v.Name == indexVariable }) {
		c.Env = append(c.Env, corev1.EnvVar{Name: indexVariable, ValueFrom: &corev1.EnvVarSource{
			FieldRef: &corev1.ObjectFieldSelector{FieldPath: "metadata.labels['" + indexKey + "']"},
		}})
	}
}

// inherit gives a pod the failures of its index, the last of which may be nil.
func (r *run) inherit(pod, last *corev1.Pod) {
	var counted, ignored int
	if last != nil {
		counted, ignored = earlierFailures(last)
		if r.actionOn(last) == batchv1.PodFailurePolicyActionIgnore {
			ignored++
		} else {
			counted++
		}
	}
	pod.Annotations[batchv1.JobIndexFailureCountAnnotation] = strconv.Itoa(counted)
	if ignored > 0 {
		pod.Annotations[batchv1.JobIndexIgnoredFailureCountAnnotation] = strconv.Itoa(ignored)
	}
}

// openIndex returns a pod's index, and whether that is one of the Job's which
// has neither completed nor failed.
func (r *run) openIndex(pod *corev1.Pod) (index int, open bool) {
	if !r.indexed() {
		return 0, false
	}
	index, err := strconv.Atoi(pod.Annotations[indexKey])
	return index, err == nil && index >= 0 && index < r.completions() && !r.completed.has(index) && !r.failed.has(index)
}
