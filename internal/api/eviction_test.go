package api

import (
	"fmt"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// budgetedPods makes running pods under one budget, and returns a way to evict each.
func budgetedPods(t *testing.T, ns string, count int, ready corev1.ConditionStatus, budget policyv1.PodDisruptionBudget) func(n int, dryRun ...string) error {
	t.Helper()
	pods, budgets := shared.admin.CoreV1().Pods(ns), shared.admin.PolicyV1().PodDisruptionBudgets(ns)
	for n := range count {
		pod := newPod(fmt.Sprint("app-", n))
		pod.Spec.NodeName = "node"
		pod = must(pods.Create(t.Context(), pod, metav1.CreateOptions{}))(t)
		pod.Status.Phase, pod.Status.Conditions = corev1.PodRunning, []corev1.PodCondition{{Type: corev1.PodReady, Status: ready}}
		must(pods.UpdateStatus(t.Context(), pod, metav1.UpdateOptions{}))(t)
	}
	budget.Name, budget.Spec.Selector, budget.Status.ObservedGeneration = "all", &metav1.LabelSelector{}, 1
	budget.ObjectMeta = must(budgets.Create(t.Context(), &budget, metav1.CreateOptions{}))(t).ObjectMeta
	must(budgets.UpdateStatus(t.Context(), &budget, metav1.UpdateOptions{}))(t)
	return func(n int, dryRun ...string) error {
		return pods.EvictV1(t.Context(), &policyv1.Eviction{ObjectMeta: named(fmt.Sprint("app-", n)), DeleteOptions: &metav1.DeleteOptions{DryRun: dryRun}})
	}
}

func TestRacingEvictionsNeverOverdrawABudget(t *testing.T) {
	const pods, allowed = 8, 3
	ns := newNamespace(t)
	evict := budgetedPods(t, ns, pods, corev1.ConditionTrue, policyv1.PodDisruptionBudget{Status: policyv1.PodDisruptionBudgetStatus{DisruptionsAllowed: allowed}})
	succeed(t, evict(0, metav1.DryRunAll))
	var racers sync.WaitGroup
	for n := range pods {
		racers.Go(func() {
			if err := evict(n); err != nil && !apierrors.IsTooManyRequests(err) {
				t.Error(err)
			}
		})
	}
	racers.Wait()
	status := must(shared.admin.PolicyV1().PodDisruptionBudgets(ns).Get(t.Context(), "all", metav1.GetOptions{}))(t).Status
	if len(status.DisruptedPods) != allowed || status.DisruptionsAllowed != 0 {
		t.Errorf("the budget's status is %+v", status)
	}
	for _, pod := range must(shared.admin.CoreV1().Pods(ns).List(t.Context(), metav1.ListOptions{}))(t).Items {
		_, charged := status.DisruptedPods[pod.Name]
		marked := pod.Status.Conditions[len(pod.Status.Conditions)-1].Type == corev1.DisruptionTarget
		if going := pod.DeletionTimestamp != nil; going != charged || marked != charged {
			t.Errorf("%s: charged %t, marked %t, deleted %t", pod.Name, charged, marked, going)
		}
	}
}

func TestUnreadyPodsAreEvictedByTheBudgetsPolicy(t *testing.T) {
	for _, c := range []struct {
		policy  policyv1.UnhealthyPodEvictionPolicyType
		healthy int32
		evicted bool
	}{{policyv1.IfHealthyBudget, 0, false}, {policyv1.IfHealthyBudget, 1, true}, {policyv1.AlwaysAllow, 0, true}} {
		evict := budgetedPods(t, newNamespace(t), 1, corev1.ConditionFalse, policyv1.PodDisruptionBudget{
			Spec:   policyv1.PodDisruptionBudgetSpec{UnhealthyPodEvictionPolicy: &c.policy},
			Status: policyv1.PodDisruptionBudgetStatus{DesiredHealthy: 1, CurrentHealthy: c.healthy},
		})
		if c.evicted {
			succeed(t, evict(0))
		} else {
			refused(t, evict(0), "would violate the pod's disruption budget")
		}
	}
}
