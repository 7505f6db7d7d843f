package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
)

const (
	loadTime = 30 * time.Second
	// Each round deletes a pod, which its ReplicaSet replaces: two pod changes.
	roundsPerSecond = 10
)

// underLoad returns the p99 of the slowest kind of call.
func underLoad(ctx context.Context, s *server, c cluster) (time.Duration, error) {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	var pods []types.NamespacedName
	connected, err := timed(func() error {
		for node := range c.nodes {
			own, err := watchNode(ctx, s.client(), fmt.Sprint("simulated-", node+1), stop)
			if err != nil {
				return err
			}
			pods = append(pods, own...)
		}
		return nil
	})
	if err != nil {
		return 0, err
	}
	fmt.Printf("  the watchers have their pods after %.1f s, %.1f ms for each\n", connected.Seconds(), connected.Seconds()*1000/float64(c.nodes))

	var rounds errgroup.Group
	calls := stopwatch{took: map[string][]time.Duration{}}
	total, cpu, pace := int(loadTime.Seconds())*roundsPerSecond, s.cpu(), time.Tick(time.Second/roundsPerSecond)
	for i := range total {
		<-pace // whether or not earlier rounds have ended, so that a stall counts in full
		rounds.Go(func() error { return round(ctx, c, pods[i*len(pods)/total], &calls) })
	}
	if err := errors.Join(rounds.Wait(), context.Cause(ctx)); err != nil {
		return 0, err
	}
	fmt.Printf("  at %d pod changes a second: %.0f%% of a core, and %.0f MiB PSS (%.0f anonymous)\n", 2*roundsPerSecond,
		100*(s.cpu()-cpu).Seconds()/loadTime.Seconds(), s.mebibytes("smaps_rollup", "Pss"), s.mebibytes("smaps_rollup", "Anonymous"))
	return calls.report(), nil
}

// watchNode watches as a kubelet does, and returns the pods that are there at first.
func watchNode(ctx context.Context, client kubernetes.Interface, node string, fail context.CancelCauseFunc) (pods []types.NamespacedName, err error) {
	changes, err := client.CoreV1().Pods("").Watch(ctx, metav1.ListOptions{
		FieldSelector: "spec.nodeName=" + node, AllowWatchBookmarks: true,
		SendInitialEvents: new(true), ResourceVersionMatch: metav1.ResourceVersionMatchNotOlderThan,
	})
	if err != nil {
		return nil, err
	}
	for event := range changes.ResultChan() {
		pod, isPod := event.Object.(*corev1.Pod)
		if !isPod || event.Type != watch.Added {
			break
		}
		pods = append(pods, types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name})
	}
	go func() {
		for open := true; open; {
			_, open = <-changes.ResultChan()
		}
		fail(fmt.Errorf("the watch of %s ended", node))
	}()
	return pods, nil
}

func round(ctx context.Context, c cluster, pod types.NamespacedName, calls *stopwatch) error {
	pods := c.CoreV1().Pods(pod.Namespace)
	return errors.Join(
		calls.time("get a pod", func() error {
			_, err := pods.Get(ctx, pod.Name, metav1.GetOptions{})
			return err
		}),
		calls.time("patch a pod", func() error {
			_, err := pods.Patch(ctx, pod.Name, types.MergePatchType, []byte(`{"metadata":{"annotations":{"next":"true"}}}`), metav1.PatchOptions{})
			return err
		}),
		calls.time("delete a pod", func() error { return pods.Delete(ctx, pod.Name, metav1.DeleteOptions{}) }),
		calls.time("create a ConfigMap", func() error {
			_, err := c.CoreV1().ConfigMaps(pod.Namespace).Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: pod.Name}}, metav1.CreateOptions{})
			return err
		}),
	)
}

type stopwatch struct {
	mu    sync.Mutex
	names []string
	took  map[string][]time.Duration
}

func (s *stopwatch) time(name string, call func() error) error {
	took, err := timed(call)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.took[name] == nil {
		s.names = append(s.names, name)
	}
	s.took[name] = append(s.took[name], took.Round(100*time.Microsecond))
	return err
}

func (s *stopwatch) report() (worst time.Duration) {
	for _, name := range s.names {
		took := slices.Sorted(slices.Values(s.took[name]))
		p99 := took[len(took)*99/100]
		worst = max(worst, p99)
		fmt.Printf("    %s: median %s, p99 %s\n", name, took[len(took)/2], p99)
	}
	return worst
}
