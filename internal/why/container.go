package why

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
)

const (
	logLines = 10
	logBytes = 16 << 10
	// relapse is how long a container must run again before its last failure is past.
	relapse = time.Minute
)

// relapsing returns a container that has failed more than once, and lately.
func relapsing(pod *corev1.Pod) *corev1.ContainerStatus {
	for _, c := range pod.Status.ContainerStatuses {
		if last := c.LastTerminationState.Terminated; last != nil && c.RestartCount > 1 && time.Since(last.FinishedAt.Time) < relapse {
			return &c
		}
	}
	return nil
}

func (q *inquiry) container(pod *corev1.Pod, c *corev1.ContainerStatus) error {
	who, waiting := "container "+c.Name, c.State.Waiting
	if slices.ContainsFunc(pod.Spec.InitContainers, func(init corev1.Container) bool { return init.Name == c.Name }) {
		who = "init " + who
	}
	history, last := q.events(pod).of(c.Name), c.LastTerminationState.Terminated
	switch {
	case waiting != nil && strings.Contains(waiting.Reason, "Image"):
		message := waiting.Message
		if waiting.Reason == "ImagePullBackOff" { // which may not say what failed
			message = cmp.Or(history.latest(func(e corev1.Event) bool { return strings.HasPrefix(e.Message, "Failed to pull") }), message)
		}
		return q.conclude(fmt.Sprintf("%s cannot get its image %s: %s", who, c.Image, message),
			advise(pullRemedies, message, "Check the image's name and tag, and that the node reaches its registry. `proa image import` loads one without a registry."))
	case waiting != nil && !starting(waiting) && waiting.Reason != "CrashLoopBackOff":
		return q.conclude(fmt.Sprintf("%s cannot start: %s", who, cmp.Or(waiting.Message, waiting.Reason)),
			advise(slices.Concat(exitRemedies, setUpRemedies), waiting.Message, "Correct that in the pod's spec."))
	case c.State.Terminated != nil:
		return q.exit(pod, c, who, c.State.Terminated, history)
	case last != nil && (c.State.Running == nil || time.Since(last.FinishedAt.Time) < relapse):
		return q.exit(pod, c, who, last, history)
	case waiting != nil:
		return q.settingUp(pod)
	}
	q.readLog(pod, c.Name, false)
	if failure := history.warning("Unhealthy"); failure != "" {
		return q.conclude(fmt.Sprintf("%s runs, but is not ready: %s", who, failure), "Check that the probe's port, path or command is one that the program answers, and what the program waits for.")
	} else if strings.HasPrefix(who, "init") {
		return q.conclude(who+" is still running, and the others wait for it", "See what it waits for: "+q.kubectl("logs", pod.Name, "-c", c.Name)+".")
	}
	return q.conclude(who+" runs, and has not passed its first probe yet", "Ask again in a moment.")
}

func (q *inquiry) exit(pod *corev1.Pod, c *corev1.ContainerStatus, who string, end *corev1.ContainerStateTerminated, history events) error {
	previous := c.State.Terminated == nil
	q.step("container", c.Name, fmt.Sprintf("ended with code %d, after %s", end.ExitCode, counted(int(c.RestartCount), "restart")))
	q.readLog(pod, c.Name, previous)
	killed := history.latest(func(e corev1.Event) bool {
		return e.Reason == "Killing" && strings.Contains(e.Message, "probe") && !LastSeen(&e).Before(end.StartedAt.Time)
	})
	how := fmt.Sprintf("exits with code %d (%s)", end.ExitCode, end.Reason)
	switch signal := unix.SignalName(syscall.Signal(end.ExitCode - 128)); {
	case end.Reason == "OOMKilled":
		how = "is OOMKilled: it used more memory than " + memoryLimit(pod, c.Name)
	case killed != "":
		failure := history.latest(func(e corev1.Event) bool {
			return e.Reason == "Unhealthy" && !strings.HasPrefix(e.Message, "Readiness")
		})
		return q.conclude(fmt.Sprintf("%s is killed by its probe: %s", who, cmp.Or(failure, killed)),
			"Check that the probe's port, path or command is one that the program answers. A slow start needs a startupProbe.")
	case end.Reason == "StartError":
		how = "cannot start"
	case signal != "":
		how = fmt.Sprintf("is ended by %s (code %d)", signal, end.ExitCode)
	}
	if end.Message != "" {
		how += ": " + strings.TrimSpace(end.Message)
	}
	logs := []string{"logs", pod.Name, "-c", c.Name}
	if previous {
		logs = append(logs, "--previous")
	}
	advice := advise(exitRemedies, how, "Fix what the program reports. "+q.kubectl(logs...)+" has its whole log.")
	if len(q.Log) > 0 && end.Message == "" && end.Reason == "Error" {
		how += fmt.Sprintf("; its last line was %.200q", q.Log[len(q.Log)-1])
	}
	return q.conclude(who+" "+how, advice)
}

func memoryLimit(pod *corev1.Pod, name string) string {
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		if limit := c.Resources.Limits.Memory(); c.Name == name && !limit.IsZero() {
			return "its limit of " + limit.String()
		}
	}
	return "its pod or node had"
}

func (q *inquiry) readLog(pod *corev1.Pod, container string, previous bool) {
	options := &corev1.PodLogOptions{Container: container, Previous: previous, TailLines: new(int64(logLines)), LimitBytes: new(int64(logBytes))}
	text, err := q.client.CoreV1().Pods(pod.Namespace).GetLogs(pod.Name, options).Do(q.ctx).Raw()
	if err != nil {
		q.Chain = append(q.Chain, Step{"log", "not read: " + err.Error()})
		return
	}
	for line := range strings.Lines(strings.TrimSpace(string(text))) {
		q.Log = append(q.Log, strings.TrimRight(line, "\r\n"))
	}
}
