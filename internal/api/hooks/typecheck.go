package hooks

import (
	"context"
	"errors"
	"time"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/admission/plugin/policy/validating"
	"k8s.io/apiserver/pkg/cel/openapi/resolver"
	"k8s.io/client-go/kubernetes"

	"cluster.local/proa/internal/api/upkeep"
)

// TypeChecking returns the pass that notes, in each validating policy's status,
// the expressions that do not fit the kinds which it matches.
func TypeChecking(client kubernetes.Interface) upkeep.Pass {
	policies := client.AdmissionregistrationV1().ValidatingAdmissionPolicies()
	return func(ctx context.Context) (time.Duration, error) {
		list, err := policies.List(ctx, metav1.ListOptions{})
		if err != nil {
			return 0, err
		}
		checker := validating.TypeChecker{SchemaResolver: &resolver.ClientDiscoveryResolver{Discovery: client.Discovery()}, RestMapper: newMapper(client)}
		var errs []error
		for _, policy := range list.Items {
			if policy.Status.ObservedGeneration < policy.Generation {
				policy.Status.ObservedGeneration = policy.Generation
				policy.Status.TypeChecking = &admissionregistrationv1.TypeChecking{ExpressionWarnings: checker.Check(&policy)}
				_, err := policies.UpdateStatus(ctx, &policy, metav1.UpdateOptions{})
				errs = append(errs, err)
			}
		}
		return 0, errors.Join(errs...)
	}
}
