package server

import (
	"context"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/informers"

	"cluster.local/proa/internal/api/podspec"
	"cluster.local/proa/internal/control/cronjob"
	"cluster.local/proa/internal/control/daemonset"
	"cluster.local/proa/internal/control/deployment"
	"cluster.local/proa/internal/control/job"
	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/control/replicaset"
	"cluster.local/proa/internal/control/statefulset"
)

// wireWorkloads adds the controllers that make pods.
func (w *wiring) wireWorkloads(client *loop.Client) error {
	shared := w.api.Informers()
	add := func(build func(informers.SharedInformerFactory) (loop.Controller, error), resources ...schema.GroupResource) {
		w.addOnFirstUse(client, func() (loop.Controller, error) { return build(shared) }, resources...)
	}
	add(deployment.New, appsv1.Resource("deployments"))
	add(replicaset.New, appsv1.Resource("replicasets"), appsv1.Resource("deployments"))
	add(replicaset.NewReplication, corev1.Resource("replicationcontrollers"))
	add(job.New, batchv1.Resource("jobs"))
	add(cronjob.New, batchv1.Resource("cronjobs"))
	w.addOnFirstUse(client, func() (loop.Controller, error) { return statefulset.New(shared, podspec.Default) }, appsv1.Resource("statefulsets"))
	w.addOnFirstUse(client, func() (loop.Controller, error) { return daemonset.New(shared, podspec.Default) }, appsv1.Resource("daemonsets"))
	return w.wireJobSweeper(client)
}

// wireJobSweeper starts the sweeper with the first pod that a Job tracks, and not
// with the first Job: after a restart such a pod may be all that is left.
func (w *wiring) wireJobSweeper(client *loop.Client) error {
	shared := w.api.Informers()
	needed, err := firstSight(shared.Core().V1().Pods().Informer(), job.Tracked)
	w.addWhenNeeded("job sweeper", needed, func(context.Context) (*loop.Loop, error) {
		sweeper, err := job.NewSweeper(shared)
		return loop.New(sweeper, client, w.LogFor("control")), err
	})
	return err
}
