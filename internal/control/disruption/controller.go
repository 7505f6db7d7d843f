// Package disruption works out how many pods each PodDisruptionBudget can spare.
// The API's eviction endpoint spends that allowance.
//
// When the number of pods that there should be cannot be known, it allows none.
package disruption

import (
	"context"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/informers"

	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/control/owner"
	"cluster.local/proa/internal/control/scale"
	"cluster.local/proa/internal/podstate"
	"cluster.local/proa/internal/semantic"
)

// evictionTakes is how long after it was granted an eviction must have begun.
const evictionTakes = 2 * time.Minute

// New returns the controller.
func New(shared informers.SharedInformerFactory, scales scale.Reader) (loop.Controller, error) {
	budgets, pods := shared.Policy().V1().PodDisruptionBudgets(), shared.Core().V1().Pods()
	budgetLister := budgets.Lister()
	cover := owner.Selection[*policyv1.PodDisruptionBudget]{
		Selecting: budgets.Informer(), Pods: pods.Informer(),
		Selector: func(budget *policyv1.PodDisruptionBudget) *metav1.LabelSelector { return budget.Spec.Selector },
	}
	return loop.Controller{
		Name:    "disruption-controller",
		Watches: []loop.Watch{loop.On(budgets.Informer(), loop.Self[*policyv1.PodDisruptionBudget]), loop.On(pods.Informer(), cover.Keys)},
		Plan: func(ctx context.Context, pass loop.Pass) ([]loop.Action, error) {
			budget, err := budgetLister.PodDisruptionBudgets(pass.Key.Namespace).Get(pass.Key.Name)
			if err != nil {
				return nil, nil
			}
			covered := cover.Selected(budget)
			expected, unknown := int32(len(covered)), error(nil)
			if least := budget.Spec.MinAvailable; least == nil || least.Type == intstr.String {
				expected, unknown = replicasBehind(ctx, scales, covered)
			}
			return plan(budget, covered, expected, unknown, pass.Now), nil
		},
	}, cover.Index()
}

// replicasBehind adds up what the pods' controllers ask for. A Deployment speaks
// for its ReplicaSets.
func replicasBehind(ctx context.Context, scales scale.Reader, pods []*corev1.Pod) (total int32, err error) {
	seen := map[types.UID]bool{}
	for _, pod := range pods {
		ref := metav1.GetControllerOfNoCopy(pod)
		if ref == nil {
			continue
		}
		if set, ok := scales.Objects.Get(ref.UID); ok && ref.Kind == "ReplicaSet" {
			if parent := metav1.GetControllerOfNoCopy(set); parent != nil && parent.Kind == "Deployment" {
				ref = parent
			}
		}
		if !seen[ref.UID] {
			seen[ref.UID] = true
			s, err := scales.Get(ctx, ref.APIVersion, ref.Kind, pod.Namespace, ref.Name)
			if err != nil {
				return 0, err
			}
			total += s.Spec.Replicas
		}
	}
	return total, nil
}

func plan(budget *policyv1.PodDisruptionBudget, pods []*corev1.Pod, expected int32, unknown error, now time.Time) (actions []loop.Action) {
	updated := budget.DeepCopy()
	status := &updated.Status
	status.ObservedGeneration, status.ExpectedPods, status.DesiredHealthy, status.CurrentHealthy = budget.Generation, expected, desired(budget.Spec, expected), 0
	leaving := map[string]bool{}
	for _, pod := range pods {
		granted, evicted := status.DisruptedPods[pod.Name]
		switch _, ready := podstate.ReadySince(pod); {
		case pod.DeletionTimestamp != nil:
		case evicted && now.Before(granted.Add(evictionTakes)):
			leaving[pod.Name] = true
			actions = append(actions, loop.WakeAt(granted.Add(evictionTakes)))
		case ready:
			status.CurrentHealthy++
		}
	}
	maps.DeleteFunc(status.DisruptedPods, func(name string, _ metav1.Time) bool { return !leaving[name] })

	status.DisruptionsAllowed = 0
	verdict := metav1.Condition{
		Type: policyv1.DisruptionAllowedCondition, Status: metav1.ConditionFalse, Reason: policyv1.InsufficientPodsReason,
		ObservedGeneration: budget.Generation, LastTransitionTime: metav1.NewTime(now),
	}
	if unknown != nil {
		verdict.Reason, verdict.Message = policyv1.SyncFailedReason, unknown.Error()
		actions = append(actions, loop.WakeAt(now.Add(time.Minute)))
	} else if spare := status.CurrentHealthy - status.DesiredHealthy; spare > 0 && expected > 0 {
		status.DisruptionsAllowed, verdict.Status, verdict.Reason = spare, metav1.ConditionTrue, policyv1.SufficientPodsReason
	}
	meta.SetStatusCondition(&status.Conditions, verdict)
	if !semantic.Equal(*status, budget.Status) {
		actions = append(actions, loop.UpdateStatus(updated))
	}
	return actions
}

func desired(spec policyv1.PodDisruptionBudgetSpec, expected int32) int32 {
	if spec.MaxUnavailable != nil {
		n, _ := intstr.GetScaledValueFromIntOrPercent(spec.MaxUnavailable, int(expected), true)
		return max(expected-int32(n), 0)
	}
	n, _ := intstr.GetScaledValueFromIntOrPercent(spec.MinAvailable, int(expected), true)
	return int32(n)
}
