package job

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/podstate"
)

// The wait after a failure doubles with each further one.
const (
	firstBackOff = 10 * time.Second
	lastBackOff  = 6 * time.Minute
)

func backOff(failures int) time.Duration {
	return min(firstBackOff<<min(max(failures-1, 0), 10), lastBackOff)
}

// actionOn returns what the pod failure policy makes of a lost pod.
func (r *run) actionOn(pod *corev1.Pod) batchv1.PodFailurePolicyAction {
	action, _ := r.ruleFor(pod)
	return action
}

// ruleFor finds the first rule that a lost pod matches, and says why it does.
func (r *run) ruleFor(pod *corev1.Pod) (action batchv1.PodFailurePolicyAction, why string) {
	for i, rule := range ptr.Deref(r.Spec.PodFailurePolicy, batchv1.PodFailurePolicy{}).Rules {
		if evidence := match(rule, pod); evidence != "" {
			return rule.Action, fmt.Sprintf("%s matching %s rule at index %d", evidence, rule.Action, i)
		}
	}
	return batchv1.PodFailurePolicyActionCount, ""
}

// match returns what in a pod satisfies a rule, or "" if nothing does.
func match(rule batchv1.PodFailurePolicyRule, pod *corev1.Pod) string {
	for _, pattern := range rule.OnPodConditions {
		if c := podstate.Condition(&pod.Status, pattern.Type); c != nil && c.Status == pattern.Status {
			return fmt.Sprintf("Pod %s/%s has condition %s", pod.Namespace, pod.Name, c.Type)
		}
	}
	codes := rule.OnExitCodes
	if codes == nil {
		return ""
	}
	for _, c := range containerStatuses(pod) {
		exit := c.State.Terminated
		if exit != nil && exit.ExitCode != 0 && ptr.Deref(codes.ContainerName, c.Name) == c.Name &&
			slices.Contains(codes.Values, exit.ExitCode) == (codes.Operator == batchv1.PodFailurePolicyOnExitCodesOpIn) {
			return fmt.Sprintf("Container %s for pod %s/%s failed with exit code %d", c.Name, pod.Namespace, pod.Name, exit.ExitCode)
		}
	}
	return ""
}

func containerStatuses(pod *corev1.Pod) []corev1.ContainerStatus {
	return slices.Concat(pod.Status.ContainerStatuses, pod.Status.InitContainerStatuses)
}

// backingOff tells whether it is too soon after a failure for a new pod. The
// failures since the last success are read from the pods that are still there.
func (r *run) backingOff(lastSuccess func() time.Time) bool {
	var failures, successes []*corev1.Pod
	for _, pod := range r.pods {
		if succeeded(pod) {
			successes = append(successes, pod)
		} else if pod.Status.Phase == corev1.PodFailed && pod.DeletionTimestamp == nil {
			failures = append(failures, pod)
		}
	}
	last := lastEnd(failures)
	if len(failures) == 0 || !r.clock.Now.Before(last.Add(backOff(len(failures)))) {
		return false
	}
	since := slices.MaxFunc([]time.Time{lastEnd(successes), lastSuccess()}, time.Time.Compare)
	failures = slices.DeleteFunc(failures, func(pod *corev1.Pod) bool { return endOf(pod).Before(since) })
	return len(failures) > 0 && !r.clock.Reached(last.Add(backOff(len(failures))))
}

// endOf returns when a pod ended, as nearly as it tells.
func endOf(pod *corev1.Pod) time.Time {
	end := pod.CreationTimestamp.Time
	for _, c := range containerStatuses(pod) {
		if exit := c.State.Terminated; exit != nil && exit.FinishedAt.After(end) {
			end = exit.FinishedAt.Time
		}
	}
	return end
}

func lastEnd(pods []*corev1.Pod) (last time.Time) {
	for _, pod := range pods {
		if end := endOf(pod); end.After(last) {
			last = end
		}
	}
	return last
}

// Under backoffLimitPerIndex each pod carries the failures of its index so far.

func (r *run) perIndex() bool { return r.Spec.BackoffLimitPerIndex != nil }

func earlierFailures(pod *corev1.Pod) (counted, ignored int) {
	counted, _ = strconv.Atoi(pod.Annotations[batchv1.JobIndexFailureCountAnnotation])
	ignored, _ = strconv.Atoi(pod.Annotations[batchv1.JobIndexIgnoredFailureCountAnnotation])
	return counted, ignored
}

// attempt numbers the pods of one index, from 1.
func attempt(pod *corev1.Pod) int {
	counted, ignored := earlierFailures(pod)
	return counted + ignored + 1
}

func (r *run) lastFailures() map[int]*corev1.Pod {
	if !r.perIndex() {
		return nil
	}
	failures := map[int]*corev1.Pod{}
	for _, pod := range r.pods {
		index, open := r.openIndex(pod)
		dismissed := !Tracked(pod) && pod.DeletionTimestamp != nil
		if last := failures[index]; open && r.lost(pod) && !dismissed && (last == nil || attempt(pod) > attempt(last)) {
			failures[index] = pod
		}
	}
	return failures
}

// exhausts tells whether a lost pod was the last chance of its index.
func (r *run) exhausts(pod *corev1.Pod, action batchv1.PodFailurePolicyAction) bool {
	if !r.perIndex() || action == batchv1.PodFailurePolicyActionIgnore {
		return false
	}
	counted, _ := earlierFailures(pod)
	return action == batchv1.PodFailurePolicyActionFailIndex || counted >= int(*r.Spec.BackoffLimitPerIndex)
}

// awaitsSuccessor tells whether a lost pod is the only record of the failures of
// its index, and so must stay until the next pod has inherited them.
func (r *run) awaitsSuccessor(pod *corev1.Pod) bool {
	index, open := r.openIndex(pod)
	return open && r.failures[index] == pod && !r.busy[index] && r.verdict() == nil
}
