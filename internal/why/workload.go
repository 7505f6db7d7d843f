package why

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

func selecting(selector *metav1.LabelSelector) metav1.ListOptions {
	return metav1.ListOptions{LabelSelector: metav1.FormatLabelSelector(selector)}
}

// owned keeps what an object controls.
func owned[T any, P interface {
	*T
	metav1.Object
}](owner metav1.Object, items []T) []T {
	return slices.DeleteFunc(items, func(item T) bool { return !metav1.IsControlledBy(P(&item), owner) })
}

func (q *inquiry) deployment(d *appsv1.Deployment) error {
	want := ptr.Deref(d.Spec.Replicas, 1)
	q.step("deployment", d.Name, fmt.Sprintf("%d of %d available, %d up to date", d.Status.AvailableReplicas, want, d.Status.UpdatedReplicas))
	if d.Spec.Paused && d.Status.UpdatedReplicas < want {
		return q.conclude("the rollout is paused", "Run "+q.kubectl("rollout resume", ref("deployment", d.Name))+".")
	}
	list, err := q.client.AppsV1().ReplicaSets(d.Namespace).List(q.ctx, selecting(d.Spec.Selector))
	if err != nil {
		return err
	}
	sets := owned(d, list.Items)
	if len(sets) == 0 {
		return q.uncreated(d, "ReplicaSet")
	}
	revision := func(set appsv1.ReplicaSet) int {
		n, _ := strconv.Atoi(set.Annotations["deployment.kubernetes.io/revision"]) // One without is the oldest.
		return n
	}
	slices.SortFunc(sets, func(a, b appsv1.ReplicaSet) int { return revision(b) - revision(a) })
	if err := q.replicaSet(&sets[0]); err != nil || !q.Healthy {
		return err
	}
	if s := d.Status; s.ObservedGeneration >= d.Generation && s.UpdatedReplicas == want && s.Replicas == want && s.AvailableReplicas == want {
		return nil
	}
	q.Healthy = false
	if warning := q.events(d).warning(); warning != "" {
		return q.conclude("the rollout is held up: "+warning, advise(creationRemedies, warning, "Remove that cause. The controller keeps trying."))
	}
	return q.underWay()
}

func (q *inquiry) underWay() error {
	return q.conclude("a rollout is under way, and no pod has failed", "Ask again in a moment.")
}

func (q *inquiry) replicaSet(set *appsv1.ReplicaSet) error {
	want := ptr.Deref(set.Spec.Replicas, 1)
	q.step("replicaset", set.Name, fmt.Sprintf("%d of %d pods made, %d ready", set.Status.Replicas, want, set.Status.ReadyReplicas))
	for _, c := range set.Status.Conditions {
		if c.Type == appsv1.ReplicaSetReplicaFailure && c.Status == corev1.ConditionTrue {
			return q.refused("pod", c.Message)
		}
	}
	return q.replicas(set, set.Spec.Selector, want)
}

func (q *inquiry) statefulSet(set *appsv1.StatefulSet) error {
	want := ptr.Deref(set.Spec.Replicas, 1)
	q.step("statefulset", set.Name, fmt.Sprintf("%d of %d ready, %d up to date", set.Status.ReadyReplicas, want, set.Status.UpdatedReplicas))
	return q.replicas(set, set.Spec.Selector, want)
}

func (q *inquiry) daemonSet(set *appsv1.DaemonSet) error {
	want := set.Status.DesiredNumberScheduled
	q.step("daemonset", set.Name, fmt.Sprintf("%d of %d ready, %d up to date", set.Status.NumberReady, want, set.Status.UpdatedNumberScheduled))
	if set.Status.ObservedGeneration < set.Generation {
		return q.underWay()
	} else if want == 0 {
		return q.conclude("no node matches its nodeSelector, affinity and tolerations", "Label a node to match them, or change them. `kubectl get nodes --show-labels` shows what there is.")
	}
	return q.replicas(set, set.Spec.Selector, want)
}

func (q *inquiry) podsOf(owner metav1.Object, selector *metav1.LabelSelector) ([]corev1.Pod, error) {
	list, err := q.client.CoreV1().Pods(owner.GetNamespace()).List(q.ctx, selecting(selector))
	if err != nil {
		return nil, err
	}
	return owned(owner, list.Items), nil
}

// replicas goes on to the worst of an owner's pods, or to why one is missing.
func (q *inquiry) replicas(owner metav1.Object, selector *metav1.LabelSelector, want int32) error {
	pods, err := q.podsOf(owner, selector)
	if err != nil {
		return err
	}
	sound := slices.DeleteFunc(slices.Clone(pods), func(pod corev1.Pod) bool { return gravity(&pod) > 0 })
	switch pod := worst(pods); {
	case want == 0:
		return q.well("it is scaled to zero")
	case len(sound) >= int(want):
		return q.well(fmt.Sprintf("it has %s, running and ready", counted(int(want), "pod")))
	case pod != nil:
		return q.pod(pod)
	}
	return q.uncreated(owner, "pod")
}

// gravity ranks a pod by how much it can tell. A sound one has none.
func gravity(pod *corev1.Pod) int {
	state, healthy := State(pod)
	switch {
	case healthy && relapsing(pod) == nil:
		return 0
	case pod.DeletionTimestamp != nil, pod.Status.Phase == corev1.PodFailed:
		return 1
	case state == "ContainerCreating", state == "PodInitializing":
		return 2
	}
	return 3
}

// worst is the gravest pod and then the newest, or nil if all are sound.
func worst(pods []corev1.Pod) *corev1.Pod {
	if len(pods) == 0 {
		return nil
	}
	pod := slices.MaxFunc(pods, func(a, b corev1.Pod) int {
		return cmp.Or(gravity(&a)-gravity(&b), a.CreationTimestamp.Compare(b.CreationTimestamp.Time))
	})
	if gravity(&pod) == 0 {
		return nil
	}
	return &pod
}

func (q *inquiry) uncreated(owner metav1.Object, kind string) error {
	if warning := q.events(owner).warning(); warning != "" {
		return q.refused(kind, warning)
	}
	return q.conclude("its controller has not made every "+kind+" yet", "Ask again in a moment.")
}

func (q *inquiry) refused(kind, message string) error {
	return q.conclude("a "+kind+" cannot be made: "+message, advise(creationRemedies, message, "Correct that in the template. The controller keeps trying."))
}

func (q *inquiry) job(job *batchv1.Job) error {
	q.step("job", job.Name, fmt.Sprintf("%d active, %d succeeded, %d failed", job.Status.Active, job.Status.Succeeded, job.Status.Failed))
	var failure string
	for _, c := range job.Status.Conditions {
		switch {
		case c.Status != corev1.ConditionTrue:
		case c.Type == batchv1.JobComplete:
			return q.well("it has completed")
		case c.Type == batchv1.JobSuspended:
			return q.conclude("the Job is suspended", "Set spec.suspend to false, or check the queue that holds it.")
		case c.Reason == batchv1.JobReasonDeadlineExceeded:
			return q.conclude("the Job ran past its activeDeadlineSeconds", "Raise the deadline, and make the Job again.")
		case c.Type == batchv1.JobFailed:
			failure = c.Reason + ": " + c.Message
			q.step("job", job.Name, failure)
		}
	}
	pods, err := q.podsOf(job, job.Spec.Selector)
	switch pod := worst(pods); {
	case err != nil:
		return err
	case pod != nil:
		return q.pod(pod)
	case failure != "":
		return q.conclude("the Job has failed, and its pods are gone: "+failure, "Make it again with restartPolicy: Never, which keeps the pods that fail, and their logs.")
	case job.Status.Active > 0:
		return q.well("it is running, and no pod has failed")
	}
	return q.uncreated(job, "pod")
}

func (q *inquiry) cronJob(cron *batchv1.CronJob) error {
	q.step("cronjob", cron.Name, fmt.Sprintf("on the schedule %q, %d active", cron.Spec.Schedule, len(cron.Status.Active)))
	if ptr.Deref(cron.Spec.Suspend, false) {
		return q.conclude("the CronJob is suspended", "Set spec.suspend to false.")
	}
	list, err := q.client.BatchV1().Jobs(cron.Namespace).List(q.ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	if jobs := owned(cron, list.Items); len(jobs) > 0 {
		return q.job(new(slices.MaxFunc(jobs, func(a, b batchv1.Job) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })))
	} else if warning := q.events(cron).warning(); warning != "" {
		return q.refused("Job", warning)
	}
	return q.well("it has no Job now, and waits for its time")
}
