package daemonset

import (
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"

	"cluster.local/proa/internal/control/workload"
)

// A fit says how well a node suits a DaemonSet.
type fit int

const (
	unfit     fit = iota // a pod that is there must go
	tolerable            // a pod that is there may stay, but none is started
	eligible
)

// A prototype is a DaemonSet's pod before it is meant for one node.
type prototype struct {
	*corev1.Pod
	affinity nodeaffinity.RequiredNodeAffinity
}

func newPrototype(set *appsv1.DaemonSet, hash string) prototype {
	pod := workload.NewPod(set, kind, &set.Spec.Template)
	pod.Labels = labels.Merge(pod.Labels, labels.Set{appsv1.DefaultDaemonSetUniqueLabelKey: hash})
	// A daemon is often what an ailing node needs in order to recover.
	tolerate(pod, corev1.TaintEffectNoExecute, corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable)
	tolerate(pod, corev1.TaintEffectNoSchedule,
		corev1.TaintNodeDiskPressure, corev1.TaintNodeMemoryPressure, corev1.TaintNodePIDPressure, corev1.TaintNodeUnschedulable)
	if pod.Spec.HostNetwork {
		tolerate(pod, corev1.TaintEffectNoSchedule, corev1.TaintNodeNetworkUnavailable)
	}
	return prototype{pod, nodeaffinity.GetRequiredNodeAffinity(pod)}
}

// tolerate has a pod tolerate some taints for any length of time.
func tolerate(pod *corev1.Pod, effect corev1.TaintEffect, keys ...string) {
	for _, key := range keys {
		toleration := corev1.Toleration{Key: key, Operator: corev1.TolerationOpExists, Effect: effect}
		others := slices.DeleteFunc(pod.Spec.Tolerations, func(t corev1.Toleration) bool { return t.MatchToleration(&toleration) })
		pod.Spec.Tolerations = append(others, toleration)
	}
}

func (p prototype) fitOf(node *corev1.Node) fit {
	if matches, _ := p.affinity.Match(node); !matches || p.Spec.NodeName != "" && p.Spec.NodeName != node.Name {
		return unfit
	}
	result := eligible
	for _, taint := range node.Spec.Taints {
		tolerated := slices.ContainsFunc(p.Spec.Tolerations, func(t corev1.Toleration) bool { return t.ToleratesTaint(klog.Background(), &taint, false) })
		switch {
		case tolerated:
		case taint.Effect == corev1.TaintEffectNoExecute:
			return unfit
		case taint.Effect == corev1.TaintEffectNoSchedule:
			result = tolerable
		}
	}
	return result
}

// podFor returns a pod that the scheduler can put on that node alone.
func (p prototype) podFor(node string) *corev1.Pod {
	pod := p.DeepCopy()
	if pod.Spec.Affinity == nil {
		pod.Spec.Affinity = &corev1.Affinity{}
	}
	if pod.Spec.Affinity.NodeAffinity == nil {
		pod.Spec.Affinity.NodeAffinity = &corev1.NodeAffinity{}
	}
	pod.Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution = &corev1.NodeSelector{
		NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchFields: []corev1.NodeSelectorRequirement{
			{Key: metav1.ObjectNameField, Operator: corev1.NodeSelectorOpIn, Values: []string{node}},
		}}},
	}
	return pod
}

// nodeOf returns the node that a pod is on or is meant for, if there is one.
func nodeOf(pod *corev1.Pod) string {
	affinity := pod.Spec.Affinity
	if pod.Spec.NodeName != "" || affinity == nil || affinity.NodeAffinity == nil ||
		affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution == nil {
		return pod.Spec.NodeName
	}
	for _, term := range affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms {
		for _, field := range term.MatchFields {
			if field.Key == metav1.ObjectNameField && field.Operator == corev1.NodeSelectorOpIn && len(field.Values) == 1 {
				return field.Values[0]
			}
		}
	}
	return ""
}
