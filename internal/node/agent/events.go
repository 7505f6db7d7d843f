package agent

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"

	"cluster.local/proa/internal/node/podspec"
	"cluster.local/proa/internal/podstate"
	"cluster.local/proa/internal/semantic"

	"cluster.local/proa/internal/await"
)

// Each start brings three events, which cost more than it does. So events wait
// until no start has begun for a moment, but not for long.
const (
	lull         = 150 * time.Millisecond
	longestDelay = 2 * time.Second
)

// recordEvents sets a.events, and returns what ends it.
func (a *Agent) recordEvents(ctx context.Context) (stop func()) {
	broadcaster := record.NewBroadcaster()
	broadcaster.StartRecordingToSink(patientSink{&typedcorev1.EventSinkImpl{Interface: a.client.CoreV1().Events("")}, ctx, a})
	a.events = broadcaster.NewRecorder(scheme.Scheme, corev1.EventSource{Component: "kubelet", Host: a.cfg.NodeName})
	return broadcaster.Shutdown
}

type patientSink struct {
	record.EventSink
	ctx   context.Context
	agent *Agent
}

func (s patientSink) Create(event *corev1.Event) (*corev1.Event, error) {
	for s.ctx.Err() == nil {
		last := s.agent.lastStart.Load()
		if last == nil || time.Since(*last) >= lull || time.Since(event.LastTimestamp.Time) >= longestDelay {
			break
		}
		await.Pause(s.ctx, lull-time.Since(*last))
	}
	return s.EventSink.Create(event)
}

func (a *Agent) nodeReference() *corev1.ObjectReference {
	return &corev1.ObjectReference{Kind: "Node", Name: a.cfg.NodeName, UID: types.UID(a.cfg.NodeName)} // as kubectl describe looks for it
}

// about returns the subject of an event about one container.
func about(pod *corev1.Pod, container string) *corev1.ObjectReference {
	list, v := "containers", view{pod: pod}
	if v.isInit(container) {
		list = "initContainers"
	} else if v.ephemeral(container) != nil {
		list = "ephemeralContainers"
	}
	return &corev1.ObjectReference{
		APIVersion: "v1", Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID, ResourceVersion: pod.ResourceVersion,
		FieldPath: fmt.Sprintf("spec.%s{%s}", list, container),
	}
}

// announce records the events that a change of status stands for.
func (a *Agent) announce(before, after *corev1.Pod) {
	backingOff := func(c corev1.ContainerStatus) bool {
		return c.State.Waiting != nil && c.State.Waiting.Reason == "CrashLoopBackOff"
	}
	for _, c := range podspec.Statuses(after) {
		was := storedStatus(before, c.Name)
		if backingOff(c) && !backingOff(was) {
			a.events.Eventf(about(after, c.Name), corev1.EventTypeWarning, "BackOff", "Back-off restarting failed container %s in pod %s_%s(%s)", c.Name, after.Name, after.Namespace, after.UID)
		}
		if was.Resources != nil && c.Resources != nil && after.Generation > 1 && !semantic.Equal(was.Resources, c.Resources) {
			a.events.Eventf(about(after, c.Name), corev1.EventTypeNormal, "ResizeCompleted", "Pod resize completed for container %s", c.Name)
		}
	}
	for _, kind := range []corev1.PodConditionType{corev1.PodResizePending, corev1.PodResizeInProgress} {
		was, is := podstate.Condition(&before.Status, kind), podstate.Condition(&after.Status, kind)
		if is != nil && is.Reason != "" && (was == nil || was.Reason != is.Reason) {
			a.events.Event(after, corev1.EventTypeWarning, "Resize"+is.Reason, is.Message)
		}
	}
	if after.Status.Reason == reasonDeadline && before.Status.Reason != reasonDeadline {
		a.events.Event(after, corev1.EventTypeNormal, reasonDeadline, after.Status.Message)
	}
}
