// Package podgc deals with the pods that their node will not or cannot: it
// evicts those that do not tolerate a NoExecute taint, marks those of a lost node
// as not ready, removes those of a node that is gone, and bounds the number of
// finished ones.
package podgc

import (
	"context"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/informers"

	"cluster.local/proa/internal/control/bynode"
	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/podstate"
	"cluster.local/proa/internal/semantic"
)

const (
	mostFinished = 12500
	countEvery   = 20 * time.Second
)

// allFinished is the key under which finished pods are counted. No pod has it.
var allFinished = loop.Key{Name: "finished pods"}

// New returns the controller.
func New(shared informers.SharedInformerFactory) (loop.Controller, error) {
	pods, nodes := shared.Core().V1().Pods(), shared.Core().V1().Nodes()
	podLister, nodeLister := pods.Lister(), nodes.Lister()
	var orphaned sync.Map // a pod's UID to when its node was first missed
	return loop.Controller{
		Name: "pod-garbage-collector",
		Watches: []loop.Watch{
			loop.OnEach(pods.Informer(), func(before, pod *corev1.Pod) []loop.Key {
				switch {
				case pod == nil:
					orphaned.Delete(before.UID)
				case podstate.Finished(pod):
					return append(loop.Self(pod), allFinished)
				case pod.Spec.NodeName != "":
					return loop.Self(pod)
				}
				return nil
			}),
			loop.OnChange(nodes.Informer(), func(before, after *corev1.Node) bool {
				return podstate.NodeReady(before) != podstate.NodeReady(after) || !semantic.Equal(before.Spec.Taints, after.Spec.Taints)
			}, bynode.Keys(pods.Informer())),
		},
		Plan: func(_ context.Context, pass loop.Pass) ([]loop.Action, error) {
			if pass.Key == allFinished {
				all, err := podLister.List(labels.Everything())
				return append(planFinished(all), loop.RestUntil(pass.Now.Add(countEvery))), err
			}
			pod, err := podLister.Pods(pass.Key.Namespace).Get(pass.Key.Name)
			if err != nil || pod.Spec.NodeName == "" {
				return nil, nil
			}
			node, err := nodeLister.Get(pod.Spec.NodeName)
			if err != nil {
				since, _ := orphaned.LoadOrStore(pod.UID, pass.Now)
				return planOrphan(pod, since.(time.Time), pass.Now), nil
			}
			orphaned.Delete(pod.UID)
			return plan(pod, node, pass.Now), nil
		},
	}, bynode.Index(pods.Informer())
}

func planFinished(pods []*corev1.Pod) (actions []loop.Action) {
	finished := slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return !podstate.Finished(pod) || pod.DeletionTimestamp != nil })
	slices.SortFunc(finished, func(a, b *corev1.Pod) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	for _, pod := range finished[:max(len(finished)-mostFinished, 0)] {
		actions = append(actions, loop.Delete(pod))
	}
	return actions
}
