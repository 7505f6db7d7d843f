package kinds

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/util/dryrun"
	"k8s.io/client-go/util/retry"
	"k8s.io/utils/ptr"
)

// maxDisruptedPods bounds the evictions that a budget's controller has yet to see.
const maxDisruptedPods = 2000

// An evictionEndpoint deletes a pod if its disruption budget allows. The budget
// is charged first and atomically, so evictions that race never overdraw it.
type evictionEndpoint struct {
	registry *Registry
	pods     *resource
}

func (evictionEndpoint) New() runtime.Object { return &policyv1.Eviction{} }

func (evictionEndpoint) Destroy() {}

func (evictionEndpoint) GroupVersionKind(schema.GroupVersion) schema.GroupVersionKind {
	return policyv1.SchemeGroupVersion.WithKind("Eviction")
}

func (e evictionEndpoint) Create(ctx context.Context, name string, obj runtime.Object, admit rest.ValidateObjectFunc, create *metav1.CreateOptions) (runtime.Object, error) {
	eviction := obj.(*policyv1.Eviction)
	if eviction.Name != name {
		return nil, apierrors.NewBadRequest("name in URL does not match name in Eviction object")
	}
	options := ptr.Deref(eviction.DeleteOptions, metav1.DeleteOptions{})
	if len(options.DryRun) == 0 {
		options.DryRun = create.DryRun
	}
	errs := metavalidation.ValidateDeleteOptions(&options)
	if len(errs) > 0 {
		return nil, apierrors.NewInvalid(schema.GroupKind{Group: metav1.GroupName, Kind: "DeleteOptions"}, "", errs)
	}
	if err := admit(ctx, eviction); err != nil {
		return nil, err
	}
	if err := retry.RetryOnConflict(retry.DefaultRetry, func() error { return e.evict(ctx, name, options) }); err != nil {
		return nil, err
	}
	return &metav1.Status{Status: metav1.StatusSuccess, Code: http.StatusCreated}, nil
}

func (e evictionEndpoint) evict(ctx context.Context, name string, options metav1.DeleteOptions) error {
	pod, err := Get[*corev1.Pod](ctx, e.registry, request.NamespaceValue(ctx), name)
	if err != nil {
		return err
	}
	given, dryRun := ptr.Deref(options.Preconditions, metav1.Preconditions{}), dryrun.IsDryRun(options.DryRun)
	same := &storage.Preconditions{UID: cmp.Or(given.UID, &pod.UID), ResourceVersion: given.ResourceVersion}
	if err := same.Check(name, pod); err != nil {
		return apierrors.NewConflict(e.pods.DefaultQualifiedResource, name, err)
	}
	budgets, err := List[*budget](ctx, e.registry, pod.Namespace)
	if err != nil {
		return err
	}
	payer, err := budgetToCharge(pod, budgets)
	if err != nil {
		return err
	}
	if payer == nil {
		// It goes free of charge for the state it is in, so that must still hold.
		same.ResourceVersion = &pod.ResourceVersion
	} else if err := modify(ctx, e.registry, payer, nil, dryRun, func(b *budget) error { return charge(b, name, metav1.Now()) }); err != nil {
		return err
	}
	if err := modify(ctx, e.registry, pod, same, dryRun, markEvicted); err != nil {
		return err
	}
	options.Preconditions = &metav1.Preconditions{UID: same.UID}
	_, _, err = e.pods.Delete(ctx, name, rest.ValidateAllObjectFunc, &options)
	return err
}

// budgetToCharge returns nil if the pod's loss costs no budget anything.
func budgetToCharge(pod *corev1.Pod, budgets []*budget) (*budget, error) {
	idle := []corev1.PodPhase{corev1.PodPending, corev1.PodSucceeded, corev1.PodFailed}
	budgets = slices.DeleteFunc(budgets, func(b *budget) bool { return misses(b.Spec.Selector, pod.Labels) })
	switch {
	case pod.DeletionTimestamp != nil || slices.Contains(idle, pod.Status.Phase) || len(budgets) == 0:
		return nil, nil
	case len(budgets) > 1:
		return nil, &apierrors.StatusError{ErrStatus: metav1.Status{
			Status: metav1.StatusFailure, Code: http.StatusInternalServerError,
			Message: "This pod has more than one PodDisruptionBudget, which the eviction subresource does not support.",
		}}
	}
	b := budgets[0]
	intact := b.Status.DesiredHealthy > 0 && b.Status.CurrentHealthy >= b.Status.DesiredHealthy
	if !podIs(pod, corev1.PodReady) && (intact || ptr.Deref(b.Spec.UnhealthyPodEvictionPolicy, "") == policyv1.AlwaysAllow) {
		return nil, nil
	}
	return b, nil
}

// charge takes one disruption from a budget, and notes the pod for its controller.
func charge(b *budget, pod string, now metav1.Time) error {
	s := &b.Status
	switch {
	case s.ObservedGeneration < b.Generation:
		return overBudget(fmt.Sprintf("The disruption budget %s is still being processed by the server.", b.Name), 10)
	case len(s.DisruptedPods) > maxDisruptedPods:
		return apierrors.NewForbidden(policyv1.Resource("poddisruptionbudgets"), b.Name, errors.New("too many evictions are not yet confirmed by the controller"))
	case s.DisruptionsAllowed <= 0:
		return overBudget(fmt.Sprintf("The disruption budget %s needs %d healthy pods and has %d currently", b.Name, s.DesiredHealthy, s.CurrentHealthy), 0)
	}
	s.DisruptedPods = withMissing(map[string]metav1.Time{pod: now}, s.DisruptedPods)
	if s.DisruptionsAllowed--; s.DisruptionsAllowed == 0 {
		meta.SetStatusCondition(&s.Conditions, metav1.Condition{
			Type: policyv1.DisruptionAllowedCondition, Status: metav1.ConditionFalse, Reason: policyv1.InsufficientPodsReason,
			ObservedGeneration: s.ObservedGeneration, LastTransitionTime: now,
		})
	}
	return nil
}

func overBudget(cause string, retrySeconds int) error {
	err := apierrors.NewTooManyRequests("Cannot evict pod as it would violate the pod's disruption budget.", retrySeconds)
	err.ErrStatus.Details.Causes = []metav1.StatusCause{{Type: policyv1.DisruptionBudgetCause, Message: cause}}
	return err
}

func markEvicted(pod *corev1.Pod) error {
	setPodCondition(pod, corev1.PodCondition{Type: corev1.DisruptionTarget, Reason: "EvictionByEvictionAPI", Message: "Eviction API: evicting"})
	return nil
}

// setPodCondition makes a condition true as of now.
func setPodCondition(pod *corev1.Pod, condition corev1.PodCondition) {
	condition.Status, condition.LastTransitionTime = corev1.ConditionTrue, metav1.Now()
	others := slices.DeleteFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == condition.Type })
	pod.Status.Conditions = append(others, condition)
}
