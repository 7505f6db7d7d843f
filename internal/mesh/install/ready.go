package install

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// progress is what the kinds that take time say about it.
type progress struct {
	Metadata metav1.ObjectMeta
	Spec     struct {
		Replicas int32
		Selector metav1.LabelSelector
	}
	Status struct {
		appsv1.DaemonSetStatus
		Replicas, UpdatedReplicas, AvailableReplicas int32
	}
	Webhooks []struct{ ClientConfig struct{ CABundle string } }
}

// lack says what a step is waiting for, or nothing.
func (c *Cluster) lack(ctx context.Context, s step) string {
	kind := s.object.GroupVersionKind()
	if s.verb == leave || s.verb != remove && !hasPods(s.object) && kind.Kind != definitionKind && kind.Group != admissionGroup {
		return ""
	}
	live, err := c.live(ctx, s.object)
	var p progress
	switch {
	case err != nil:
		return err.Error()
	case s.verb == remove && (live == nil || live.GetUID() != s.object.GetUID()):
		return ""
	case s.verb == remove:
		return "being deleted"
	case live == nil:
		return "deleted by someone else"
	}
	if err := convert(live.Object, &p); err != nil {
		return err.Error()
	}
	return p.lack(kind.Kind)
}

func (p progress) lack(kind string) string {
	status := p.Status
	wanted, updated, ready, all := p.Spec.Replicas, status.UpdatedReplicas, status.AvailableReplicas, status.Replicas
	switch kind {
	case definitionKind:
		if !slices.ContainsFunc(status.Conditions, func(c appsv1.DaemonSetCondition) bool {
			return c.Type == "Established" && c.Status == corev1.ConditionTrue
		}) {
			return "not served yet"
		}
		return ""
	case "DaemonSet":
		wanted, updated, ready, all = status.DesiredNumberScheduled, status.UpdatedNumberScheduled, status.NumberAvailable, status.NumberMisscheduled+status.CurrentNumberScheduled
	case "Deployment":
	default:
		if len(p.Webhooks) > 0 && p.Webhooks[0].ClientConfig.CABundle == "" {
			return "the control plane has not written its root into it"
		}
		return ""
	}
	switch {
	case status.ObservedGeneration < p.Metadata.Generation:
		return "waiting for its controller"
	case updated < wanted || ready < wanted:
		return fmt.Sprintf("%d of %d updated, %d ready", updated, wanted, ready)
	case all > wanted:
		return "old pods remain"
	}
	return ""
}

// diagnose says what holds back a workload's pods.
func (c *Cluster) diagnose(ctx context.Context, o object) (lines []string) {
	const most = 5
	var p progress
	if live, _ := c.live(ctx, o); !hasPods(o) || live == nil || convert(live.Object, &p) != nil {
		return nil
	}
	for _, condition := range p.Status.Conditions {
		if condition.Type == "ReplicaFailure" {
			lines = append(lines, "  "+condition.Message)
		}
	}
	pods, err := c.typed.CoreV1().Pods(o.GetNamespace()).List(ctx, metav1.ListOptions{LabelSelector: metav1.FormatLabelSelector(&p.Spec.Selector)})
	if err != nil {
		return append(lines, "  "+err.Error())
	}
	for _, pod := range pods.Items {
		if why := obstacle(&pod); why != "" && len(lines) < most {
			lines = append(lines, fmt.Sprintf("  pod %s: %s%s%s", pod.Name, why, c.lastWarning(ctx, pod.Namespace, pod.UID), c.lastWords(ctx, &pod)))
		}
	}
	if warning := c.lastWarning(ctx, o.GetNamespace(), p.Metadata.UID); warning != "" && len(lines) == 0 {
		lines = append(lines, "  no pod is to blame"+warning)
	}
	return lines
}

func obstacle(pod *corev1.Pod) string {
	if pod.DeletionTimestamp != nil {
		return "terminating on " + pod.Spec.NodeName
	}
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Status != corev1.ConditionTrue {
			return condition.Message
		}
	}
	for _, container := range pod.Status.ContainerStatuses {
		switch waiting := container.State.Waiting; {
		case waiting != nil && strings.Contains(waiting.Reason, "Image"):
			return fmt.Sprintf("%s: its node cannot get %s; push what `make image` builds, and name it by --image", waiting.Reason, container.Image)
		case waiting != nil:
			return cmp.Or(waiting.Message, waiting.Reason)
		case !container.Ready:
			return "not ready"
		}
	}
	if pod.Status.Phase != corev1.PodRunning {
		return string(pod.Status.Phase)
	}
	return ""
}

func (c *Cluster) lastWarning(ctx context.Context, namespace string, uid types.UID) string {
	events, err := c.typed.CoreV1().Events(namespace).List(ctx, metav1.ListOptions{FieldSelector: "type=Warning,involvedObject.uid=" + string(uid)})
	if err != nil || len(events.Items) == 0 {
		return ""
	}
	return "; its last warning: " + slices.MaxFunc(events.Items, func(a, b corev1.Event) int { return a.LastTimestamp.Compare(b.LastTimestamp.Time) }).Message
}

func (c *Cluster) lastWords(ctx context.Context, pod *corev1.Pod) string {
	text, err := c.typed.CoreV1().Pods(pod.Namespace).GetLogs(pod.Name, &corev1.PodLogOptions{TailLines: new(int64(1))}).DoRaw(ctx)
	if err != nil || len(text) == 0 {
		return ""
	}
	return "; its log ends: " + strings.TrimSpace(string(text))
}
