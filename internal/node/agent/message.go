package agent

import (
	"context"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/node/podlog"
	"cluster.local/proa/internal/node/podspec"
)

// addMessages puts the termination messages of exited runs in the view.
func (w *worker) addMessages(ctx context.Context, v *view) {
	messages := map[string]string{}
	for c := range podspec.Containers(&v.pod.Spec) {
		for i, r := range v.runs[c.Name] {
			if !r.exited() || r.lost || r.message != "" {
				continue
			}
			message, read := w.messages[r.id]
			if !read {
				message = w.terminationMessage(ctx, v.pod, c, r)
			}
			messages[r.id], v.runs[c.Name][i].message = message, message
		}
	}
	w.messages = messages
}

func (w *worker) terminationMessage(ctx context.Context, pod *corev1.Pod, c *corev1.Container, r run) string {
	const perContainer, perPod = 4 << 10, 12 << 10
	count := len(pod.Spec.InitContainers) + len(pod.Spec.Containers) + len(pod.Spec.EphemeralContainers)
	limit := min(perContainer, perPod/count)
	message := w.volumes.TerminationMessage(c.Name, r.attempt, int64(limit))
	if message == "" && r.exitCode != 0 && c.TerminationMessagePolicy == corev1.TerminationMessageFallbackToLogsOnError {
		const lines, size = 80, 2048
		var tail strings.Builder
		_ = podlog.Copy(ctx, &tail, w.logPath(pod, c.Name, r.attempt), podlog.Options{Tail: ptr.To[int64](lines)}) // no log, no message
		message = tail.String()[max(tail.Len()-min(size, limit), 0):]
	}
	return strings.ToValidUTF8(message, "\ufffd")
}
