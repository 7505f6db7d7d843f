// Package cronjob starts each CronJob's Jobs on time, and trims their history.
//
// A Job is named after the minute that it was due, so no run starts twice. Of
// the runs that were missed, only the latest is made up for.
package cronjob

import (
	"context"

	batchv1 "k8s.io/api/batch/v1"
	"k8s.io/client-go/informers"

	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/control/owner"
)

// New returns the controller.
func New(shared informers.SharedInformerFactory) (loop.Controller, error) {
	family := owner.Family[*batchv1.CronJob, *batchv1.Job]{
		Kind: kind.Kind, Parents: shared.Batch().V1().CronJobs().Informer(), Children: shared.Batch().V1().Jobs().Informer(),
	}
	return loop.Controller{
		Name:    "cronjob-controller",
		Watches: family.Watches(),
		Plan: func(_ context.Context, pass loop.Pass) ([]loop.Action, error) {
			cron, exists := family.Parent(pass.Key)
			if !exists {
				return nil, nil // garbage collection takes its Jobs
			}
			return plan(cron, family.Controlled(cron), family.Taken(cron.Namespace), pass.Now), nil
		},
	}, family.Index()
}
