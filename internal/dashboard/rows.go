package dashboard

import (
	"context"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/mesh/inject"
	"cluster.local/proa/internal/mesh/model"
	"cluster.local/proa/internal/why"
)

func rowOf(kind string, meta metav1.ObjectMeta) row {
	return row{Kind: kind, Namespace: meta.Namespace, Name: meta.Name, Since: meta.CreationTimestamp.Time}
}

func podRow(pod *corev1.Pod) row {
	r := rowOf("Pod", pod.ObjectMeta)
	r.State, r.Healthy = why.State(pod)
	r.Node, r.Address, r.Wanted = pod.Spec.NodeName, pod.Status.PodIP, int32(len(pod.Spec.Containers))
	for _, c := range pod.Status.ContainerStatuses {
		if r.Restarts += c.RestartCount; c.Ready {
			r.Ready++
		}
	}
	if owner := metav1.GetControllerOf(pod); owner != nil {
		r.Owner = owner.Kind + "/" + owner.Name
		if name, ok := strings.CutSuffix(owner.Name, "-"+pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey]); ok {
			r.Owner = "Deployment/" + name
		}
	}
	if inject.Has(pod) {
		r.Mesh = "sidecar"
	} else if pod.Annotations[model.RedirectionAnnotation] == model.RedirectionEnabled {
		r.Mesh = "ambient"
	}
	return r
}

func nodeRow(node *corev1.Node) row {
	r := rowOf("Node", node.ObjectMeta)
	r.State, r.Healthy = why.NodeState(node)
	r.Version, r.Capacity = node.Status.NodeInfo.KubeletVersion, new(amountsOf(node.Status.Allocatable))
	if len(node.Status.Addresses) > 0 {
		r.Address = node.Status.Addresses[0].Address
	}
	return r
}

func workloadRow(kind string, meta metav1.ObjectMeta, template corev1.PodTemplateSpec, ready, updated, wanted int32) row {
	r := rowOf(kind, meta)
	for _, c := range template.Spec.Containers {
		r.Images = append(r.Images, c.Image)
	}
	switch r.Ready, r.Wanted = ready, wanted; {
	case meta.DeletionTimestamp != nil:
		r.State = "Terminating"
	case wanted == 0:
		r.State, r.Healthy = "Idle", true
	case ready == 0:
		r.State = "Unavailable"
	case ready < wanted:
		r.State = "Degraded"
	case updated < wanted:
		r.State = "Updating"
	default:
		r.State, r.Healthy = "Available", true
	}
	return r
}

func deploymentRow(d *appsv1.Deployment) row {
	s := d.Status
	return workloadRow("Deployment", d.ObjectMeta, d.Spec.Template, s.AvailableReplicas, s.UpdatedReplicas-s.UnavailableReplicas, ptr.Deref(d.Spec.Replicas, 1))
}

// A StatefulSet or a DaemonSet may be partly up to date by design, so only their readiness counts.
func statefulSetRow(set *appsv1.StatefulSet) row {
	return workloadRow("StatefulSet", set.ObjectMeta, set.Spec.Template, set.Status.ReadyReplicas, set.Status.ReadyReplicas, ptr.Deref(set.Spec.Replicas, 1))
}

func daemonSetRow(set *appsv1.DaemonSet) row {
	return workloadRow("DaemonSet", set.ObjectMeta, set.Spec.Template, set.Status.NumberReady, set.Status.NumberReady, set.Status.DesiredNumberScheduled)
}

func jobRow(job *batchv1.Job) row {
	r := workloadRow("Job", job.ObjectMeta, job.Spec.Template, job.Status.Succeeded, 0, ptr.Deref(job.Spec.Completions, 1))
	if r.State, r.Healthy = "Running", true; job.Status.Active == 0 {
		r.State, r.Healthy = "Pending", false
	}
	for _, c := range job.Status.Conditions {
		if c.Status == corev1.ConditionTrue && (c.Type == batchv1.JobComplete || c.Type == batchv1.JobFailed || c.Type == batchv1.JobSuspended) {
			r.State, r.Healthy = string(c.Type), c.Type != batchv1.JobFailed
		}
	}
	return r
}

func cronJobRow(cron *batchv1.CronJob) row {
	r := workloadRow("CronJob", cron.ObjectMeta, cron.Spec.JobTemplate.Spec.Template, 0, 0, 0)
	if r.State = "Scheduled"; ptr.Deref(cron.Spec.Suspend, false) {
		r.State = "Suspended"
	}
	return r
}

func (s *server) gatherWorkloads(ctx context.Context, g *gathering, rows *[]row) {
	apps, batch := s.client.AppsV1(), s.client.BatchV1()
	gather(ctx, g, apps.Deployments(s.Namespace).List, func(list *appsv1.DeploymentList) { add(rows, list.Items, deploymentRow) })
	gather(ctx, g, apps.StatefulSets(s.Namespace).List, func(list *appsv1.StatefulSetList) { add(rows, list.Items, statefulSetRow) })
	gather(ctx, g, apps.DaemonSets(s.Namespace).List, func(list *appsv1.DaemonSetList) { add(rows, list.Items, daemonSetRow) })
	gather(ctx, g, batch.Jobs(s.Namespace).List, func(list *batchv1.JobList) { add(rows, list.Items, jobRow) })
	gather(ctx, g, batch.CronJobs(s.Namespace).List, func(list *batchv1.CronJobList) { add(rows, list.Items, cronJobRow) })
}
