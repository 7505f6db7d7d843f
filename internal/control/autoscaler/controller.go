// Package autoscaler scales workloads by their HorizontalPodAutoscalers.
//
// Metrics cannot be watched, so each autoscaler is planned every 15 seconds.
// What it has recommended and done lately is kept in memory: after a restart,
// the present size counts as the last recommendation, and so nothing shrinks
// before a whole window has passed.
package autoscaler

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/rest"

	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/control/scale"
	"cluster.local/proa/internal/semantic"
)

const period = 15 * time.Second

type autoscaler = autoscalingv2.HorizontalPodAutoscaler

// An observation is what a plan needs to know of the target.
type observation struct {
	scale    scale.Scale
	scaleErr error
	// selectorErr means that the target's pods cannot be told.
	selectorErr error
	selector    labels.Selector
	pods        []*corev1.Pod
	rivals      []string  // the other autoscalers of those pods
	readings    []reading // one for each of the spec's metrics
}

// New returns the controller. api reaches the metrics APIs by their paths.
func New(shared informers.SharedInformerFactory, scales scale.Reader, api rest.Interface) loop.Controller {
	all, pods := shared.Autoscaling().V2().HorizontalPodAutoscalers(), shared.Core().V1().Pods()
	lister, podLister := all.Lister(), pods.Lister()
	var mu sync.Mutex
	histories, selectors := map[types.UID]history{}, map[types.UID]claim{}
	return loop.Controller{
		Name: "horizontal-pod-autoscaler",
		Watches: []loop.Watch{
			loop.OnEach(all.Informer(), func(before, after *autoscaler) []loop.Key {
				if after == nil {
					mu.Lock()
					defer mu.Unlock()
					delete(histories, before.UID)
					delete(selectors, before.UID)
				} else if before == nil || before.UID != after.UID || !semantic.Equal(before.Spec, after.Spec) {
					return loop.Self(after)
				}
				return nil
			}),
			loop.OnEach(pods.Informer(), func(_, _ *corev1.Pod) []loop.Key { return nil }), // only so that they have loaded
		},
		Plan: func(ctx context.Context, pass loop.Pass) ([]loop.Action, error) {
			hpa, err := lister.HorizontalPodAutoscalers(pass.Key.Namespace).Get(pass.Key.Name)
			if err != nil {
				return nil, nil
			}
			seen := observe(ctx, hpa, scales, podLister, source{api, scales.Objects})
			mu.Lock()
			defer mu.Unlock()
			selectors[hpa.UID] = claim{pass.Key, seen.selector}
			seen.rivals = rivalsOf(hpa, seen.pods, selectors)
			actions, past := plan(hpa, seen, histories[hpa.UID], pass.Now)
			histories[hpa.UID] = past
			return actions, nil
		},
	}
}

// A claim is the pods that an autoscaler last looked at.
type claim struct {
	by       loop.Key
	selector labels.Selector
}

func rivalsOf(hpa *autoscaler, pods []*corev1.Pod, claims map[types.UID]claim) (rivals []string) {
	for _, c := range claims {
		if c.selector != nil && c.by.Namespace == hpa.Namespace && c.by.Name != hpa.Name &&
			slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return c.selector.Matches(labels.Set(pod.Labels)) }) {
			rivals = append(rivals, c.by.Name)
		}
	}
	slices.Sort(rivals)
	return rivals
}

func observe(ctx context.Context, hpa *autoscaler, scales scale.Reader, pods corelisters.PodLister, metrics source) (seen observation) {
	ctx, cancel := context.WithTimeout(ctx, period)
	defer cancel()
	target := hpa.Spec.ScaleTargetRef
	if seen.scale, seen.scaleErr = scales.Get(ctx, target.APIVersion, target.Kind, hpa.Namespace, target.Name); seen.scaleErr != nil {
		return seen
	}
	selector, err := labels.Parse(seen.scale.Status.Selector)
	if err == nil && selector.Empty() {
		err = errors.New("the target's scale is missing a selector")
	}
	if err == nil {
		seen.selector = selector
		seen.pods, err = pods.Pods(hpa.Namespace).List(selector)
	}
	if seen.selectorErr = err; err == nil {
		for _, metric := range hpa.Spec.Metrics {
			seen.readings = append(seen.readings, metrics.read(ctx, hpa.Namespace, selector, metric))
		}
	}
	return seen
}
