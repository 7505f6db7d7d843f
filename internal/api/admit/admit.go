// Package admit is the chain of admission steps that every write passes.
//
// The steps read the store and not a cache that may lag, so an object that was acknowledged
// a moment ago is always seen.
package admit

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/warning"

	"cluster.local/proa/internal/api/kinds"
	"cluster.local/proa/internal/api/rbac"
)

// Chain returns the steps in their order. warn may be nil.
func Chain(registry *kinds.Registry, policy *rbac.Authorizer, injector Injector, warn func(runtime.Object) []string) admission.Interface {
	known := kinds.NewMemo[*corev1.Namespace](registry)
	ranks := priorities{kinds.NewMemo[*schedulingv1.PriorityClass](registry)}
	return admission.NewChainHandler(
		mutator(namespaces{known}.admit),
		injector.step(registry, known),
		mutator(limitRanges{registry}.fill),
		mutator(serviceAccounts{registry, kinds.NewMemo[*corev1.ServiceAccount](registry)}.admit),
		mutator(taintNewNodes),
		mutator(ranks.admit),
		mutator(tolerateOutages),
		mutator(classes{registry}.admit),
		mutator(protectStorage),
		mutator(runtimeClasses{registry}.admit),
		mutator(backdateEstablished),
		validator(limitRanges{registry}.check),
		validator(newPodSecurity(registry, known).check),
		validator(ranks.oneDefault),
		validator(classes{registry}.checkGrowth),
		validator(signers{policy}.check),
		validator(claimStatus{policy}.check),
		validator(func(ctx context.Context, a admission.Attributes) error {
			if err := policy.CheckGrant(ctx, a.GetUserInfo(), a.GetObject(), a.GetOldObject()); err != nil {
				return admission.NewForbidden(a, err)
			}
			return nil
		}),
		validator(func(ctx context.Context, a admission.Attributes) error {
			for _, text := range warnings(a, warn) {
				warning.AddWarning(ctx, "", text)
			}
			return nil
		}))
}

// warnings asks what of a write will have no effect. Without warn there is
// nobody in this process to act on anything, and nothing is said.
func warnings(a admission.Attributes, warn func(runtime.Object) []string) []string {
	written := a.GetOperation() == admission.Create || a.GetOperation() == admission.Update
	if sub := a.GetSubresource(); warn == nil || !written || sub != "" && sub != "ephemeralcontainers" {
		return nil
	}
	return warn(a.GetObject())
}

// A mutator runs before validation, and may change the object.
type mutator func(context.Context, admission.Attributes) error

func (mutator) Handles(admission.Operation) bool { return true }

func (m mutator) Admit(ctx context.Context, a admission.Attributes, _ admission.ObjectInterfaces) error {
	return m(ctx, a)
}

// A validator sees the object as it will be stored.
type validator func(context.Context, admission.Attributes) error

func (validator) Handles(admission.Operation) bool { return true }

func (v validator) Validate(ctx context.Context, a admission.Attributes, _ admission.ObjectInterfaces) error {
	return v(ctx, a)
}

// EstablishedHold is how long apiextensions-apiserver holds back creates in a
// new CRD, for other servers to learn of it.
const EstablishedHold = 2 * time.Second

// backdateEstablished waives that hold, which is reckoned from the time in the
// Established condition. A lone server has nobody to wait for.
func backdateEstablished(_ context.Context, a admission.Attributes) error {
	crd, _ := a.GetObject().(*apiextensions.CustomResourceDefinition)
	old, _ := a.GetOldObject().(*apiextensions.CustomResourceDefinition)
	if crd == nil || old == nil || apiextensions.IsCRDConditionTrue(old, apiextensions.Established) {
		return nil
	}
	if condition := apiextensions.FindCRDCondition(crd, apiextensions.Established); condition != nil {
		condition.LastTransitionTime = metav1.NewTime(time.Now().Add(-EstablishedHold))
	}
	return nil
}
