// Package scheduler gives each waiting pod a node.
//
// One plan places all waiting pods, and the loop sees its bindings before it
// plans again, so a node's resources are never promised twice.
package scheduler

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"

	"cluster.local/proa/internal/control/loop"
)

const waitingIndex = "waiting"

// New returns the scheduler.
func New(shared informers.SharedInformerFactory) (loop.Controller, error) {
	pods, nodes := shared.Core().V1().Pods(), shared.Core().V1().Nodes()
	podInformer, podLister, nodeLister := pods.Informer(), pods.Lister(), nodes.Lister()
	everything := []loop.Key{{Name: "pods"}}
	err := podInformer.AddIndexers(cache.Indexers{waitingIndex: func(obj any) ([]string, error) {
		if waiting(obj.(*corev1.Pod)) {
			return []string{waitingIndex}, nil
		}
		return nil, nil
	}})
	return loop.Controller{
		Name: corev1.DefaultSchedulerName,
		Watches: []loop.Watch{
			loop.On(podInformer, func(*corev1.Pod) []loop.Key { return everything }),
			loop.On(nodes.Informer(), func(*corev1.Node) []loop.Key { return everything }),
		},
		Plan: func(_ context.Context, pass loop.Pass) ([]loop.Action, error) {
			if keys, err := podInformer.GetIndexer().IndexKeys(waitingIndex, waitingIndex); len(keys) == 0 {
				return nil, err
			}
			allPods, err := podLister.List(labels.Everything())
			if err != nil {
				return nil, err
			}
			allNodes, err := nodeLister.List(labels.Everything())
			return plan(allPods, allNodes, pass.Now), err
		},
	}, err
}

func waiting(pod *corev1.Pod) bool {
	return pod.Spec.NodeName == "" && pod.DeletionTimestamp == nil &&
		pod.Spec.SchedulerName == corev1.DefaultSchedulerName && len(pod.Spec.SchedulingGates) == 0
}

// Warnings names the fields of a pod that scheduling does not act on.
func Warnings(spec *corev1.PodSpec) (warnings []string) {
	ignore := func(field string, set bool) {
		if set {
			warnings = append(warnings, field+": not supported by proa's scheduler, and ignored")
		}
	}
	if affinity := spec.Affinity; affinity != nil {
		ignore("affinity.podAffinity", affinity.PodAffinity != nil)
		ignore("affinity.podAntiAffinity", affinity.PodAntiAffinity != nil)
	}
	ignore("topologySpreadConstraints", len(spec.TopologySpreadConstraints) > 0)
	ignore("priorityClassName", spec.PriorityClassName != "")
	ignore("resourceClaims", len(spec.ResourceClaims) > 0)
	return warnings
}

// NodeWarnings says what a node's taints do not do.
func NodeWarnings(node *corev1.Node) []string {
	for _, taint := range node.Spec.Taints {
		if taint.Effect == corev1.TaintEffectNoExecute {
			return []string{"spec.taints: in proa a NoExecute taint keeps new pods off, but evicts none"}
		}
	}
	return nil
}
