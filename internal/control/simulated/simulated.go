// Package simulated keeps nodes that report their pods as running and run
// nothing, for tests of scale.
//
// Such a node says so in its name, its role and a label. Its pods' addresses are
// from the reserved range 240.0.0.0/4, and lead nowhere.
package simulated

import (
	"context"
	"fmt"
	"net/netip"
	"runtime"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/control/bynode"
	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/podstate"
)

const (
	label      = "proa/simulated"
	namePrefix = "simulated-"
)

// Is tells whether a node is simulated.
func Is(node *corev1.Node) bool { return node.Labels[label] == "true" }

// Keys names the nodes that there should be, for the loop to be woken with.
func Keys(count int) (keys []loop.Key) {
	for i := range count {
		keys = append(keys, loop.Key{Name: namePrefix + strconv.Itoa(i+1)})
	}
	return keys
}

// New returns the controller that keeps count nodes. Its keys are their names.
func New(shared informers.SharedInformerFactory, count int, version string) (loop.Controller, error) {
	pods, nodes := shared.Core().V1().Pods().Informer(), shared.Core().V1().Nodes()
	lister := nodes.Lister()
	ours := func(name string) []loop.Key {
		if !strings.HasPrefix(name, namePrefix) {
			return nil
		}
		return []loop.Key{{Name: name}}
	}
	return loop.Controller{
		Name: "simulated-nodes",
		Watches: []loop.Watch{
			loop.On(nodes.Informer(), func(node *corev1.Node) []loop.Key { return ours(node.Name) }),
			loop.OnEach(pods, func(_, pod *corev1.Pod) []loop.Key {
				if pod == nil || pod.Status.Phase == corev1.PodRunning && pod.DeletionTimestamp == nil {
					return nil
				}
				return ours(pod.Spec.NodeName)
			}),
		},
		Plan: func(_ context.Context, pass loop.Pass) ([]loop.Action, error) {
			number, _ := strconv.Atoi(strings.TrimPrefix(pass.Key.Name, namePrefix))
			switch node, err := lister.Get(pass.Key.Name); {
			case err != nil && number >= 1 && number <= count:
				return []loop.Action{loop.Create(newNode(pass.Key.Name, number, version, pass.Now))}, nil
			case err != nil || !Is(node):
				return nil, nil
			case number > count && node.DeletionTimestamp == nil:
				return []loop.Action{loop.Delete(node)}, nil
			}
			return plan(number, bynode.Pods(pods, pass.Key.Name), pass.Now), nil
		},
	}, bynode.Index(pods)
}

// address is the node's own if last is 1.
func address(node int, last byte) netip.Addr {
	return netip.AddrFrom4([4]byte{240, byte(node >> 8), byte(node), last})
}

func newNode(name string, number int, version string, now time.Time) *corev1.Node {
	capacity := corev1.ResourceList{
		corev1.ResourceCPU: resource.MustParse("32"), corev1.ResourceMemory: resource.MustParse("128Gi"),
		corev1.ResourceEphemeralStorage: resource.MustParse("1Ti"), corev1.ResourcePods: resource.MustParse("110"),
	}
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{
			label: "true", "node-role.kubernetes.io/simulated": "", corev1.LabelTopologyZone: fmt.Sprint("simulated-", 1+(number-1)%3),
			corev1.LabelHostname: name, corev1.LabelOSStable: runtime.GOOS, corev1.LabelArchStable: runtime.GOARCH,
		}},
		Status: corev1.NodeStatus{
			Capacity: capacity, Allocatable: capacity,
			Addresses: []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: address(number, 1).String()}},
			NodeInfo:  corev1.NodeSystemInfo{KubeletVersion: version, ContainerRuntimeVersion: "simulated://"},
			Conditions: []corev1.NodeCondition{{
				Type: corev1.NodeReady, Status: corev1.ConditionTrue, Reason: "Simulated", Message: "This node runs nothing.",
				LastHeartbeatTime: metav1.NewTime(now), LastTransitionTime: metav1.NewTime(now),
			}},
		},
	}
}

func plan(node int, pods []*corev1.Pod, now time.Time) (actions []loop.Action) {
	taken := map[string]bool{}
	for _, pod := range pods {
		taken[pod.Status.PodIP] = true
	}
	last := byte(2)
	for _, pod := range pods {
		switch {
		case pod.DeletionTimestamp != nil && !podstate.Finished(pod) && len(pod.Finalizers) > 0:
			ended := podstate.WithCondition(pod, corev1.PodCondition{Type: corev1.PodReady, Status: corev1.ConditionFalse}, now)
			ended.Status.Phase = corev1.PodFailed // whoever holds it waits for an outcome
			actions = append(actions, loop.UpdateStatus(ended))
		case ptr.Deref(pod.DeletionGracePeriodSeconds, 0) > 0:
			actions = append(actions, loop.DeleteNow(pod))
		case pod.DeletionTimestamp == nil && pod.Status.Phase == corev1.PodPending:
			for last < 254 && taken[address(node, last).String()] {
				last++
			}
			ip := address(node, last).String()
			taken[ip] = true
			actions = append(actions, loop.UpdateStatus(running(pod, address(node, 1).String(), ip, now)))
		}
	}
	return actions
}

func running(pod *corev1.Pod, hostIP, ip string, now time.Time) *corev1.Pod {
	updated, at := pod.DeepCopy(), metav1.NewTime(now)
	status := &updated.Status
	status.Phase, status.StartTime = corev1.PodRunning, &at
	status.HostIP, status.HostIPs, status.PodIP, status.PodIPs = hostIP, []corev1.HostIP{{IP: hostIP}}, ip, []corev1.PodIP{{IP: ip}}
	for _, kind := range []corev1.PodConditionType{corev1.PodInitialized, corev1.ContainersReady, corev1.PodReady} {
		if podstate.Condition(status, kind) == nil {
			status.Conditions = append(status.Conditions, corev1.PodCondition{Type: kind, Status: corev1.ConditionTrue, LastTransitionTime: at})
		}
	}
	for _, c := range pod.Spec.Containers {
		status.ContainerStatuses = append(status.ContainerStatuses, corev1.ContainerStatus{
			Name: c.Name, Image: c.Image, Ready: true, Started: new(true), State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: at}},
		})
	}
	return updated
}
