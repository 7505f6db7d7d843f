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
	"sync"
	"time"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/rest"

	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/control/scale"
)

const period = 15 * time.Second

type autoscaler = autoscalingv2.HorizontalPodAutoscaler

// An observation is what a plan needs to know of the target.
type observation struct {
	scale    scale.Scale
	scaleErr error
	// selectorErr means that the target's pods cannot be told.
	selectorErr error
	pods        []*corev1.Pod
	readings    []reading // one for each of the spec's metrics
}

// New returns the controller. api reaches the metrics APIs by their paths.
func New(shared informers.SharedInformerFactory, scales scale.Reader, api rest.Interface) loop.Controller {
	all, pods := shared.Autoscaling().V2().HorizontalPodAutoscalers(), shared.Core().V1().Pods()
	lister, podLister := all.Lister(), pods.Lister()
	var mu sync.Mutex
	histories := map[types.UID]history{}
	return loop.Controller{
		Name: "horizontal-pod-autoscaler",
		Watches: []loop.Watch{
			loop.OnEach(all.Informer(), func(before, after *autoscaler) []loop.Key {
				if after == nil {
					mu.Lock()
					defer mu.Unlock()
					delete(histories, before.UID)
				} else if before == nil || before.UID != after.UID || !equality.Semantic.DeepEqual(before.Spec, after.Spec) {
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
			actions, past := plan(hpa, seen, histories[hpa.UID], pass.Now)
			histories[hpa.UID] = past
			return actions, nil
		},
	}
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
		seen.pods, err = pods.Pods(hpa.Namespace).List(selector)
	}
	if seen.selectorErr = err; err == nil {
		for _, metric := range hpa.Spec.Metrics {
			seen.readings = append(seen.readings, metrics.read(ctx, hpa.Namespace, selector, metric))
		}
	}
	return seen
}
