package rbac

import (
	"context"
	"errors"
	"slices"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	rbacclient "k8s.io/client-go/kubernetes/typed/rbac/v1"

	"cluster.local/proa/internal/api/upkeep"
)

// Aggregation returns the pass that fills in the rules of aggregated roles.
func Aggregation(client rbacclient.ClusterRoleInterface) upkeep.Pass {
	return func(ctx context.Context) (time.Duration, error) {
		list, err := client.List(ctx, metav1.ListOptions{})
		if err != nil {
			return 0, err
		}
		var all []*rbacv1.ClusterRole
		for i := range list.Items {
			all = append(all, &list.Items[i])
		}
		var errs []error
		for _, role := range all {
			if role.AggregationRule == nil {
				continue
			}
			// Order is left alone, so as not to fight with a stock controller.
			if want := aggregate(role, all); !hasAll(role.Rules, want) || !hasAll(want, role.Rules) {
				role.Rules = want
				_, err := client.Update(ctx, role, metav1.UpdateOptions{FieldManager: "clusterrole-aggregation-controller"})
				errs = append(errs, err)
			}
		}
		return 0, errors.Join(errs...)
	}
}

// aggregate returns the rules of the plain roles that a role selects, directly
// or through other aggregated ones. A cycle therefore keeps no rule alive.
func aggregate(role *rbacv1.ClusterRole, all []*rbacv1.ClusterRole) (gathered rules) {
	seen := map[string]bool{}
	var visit func(*rbacv1.ClusterRole)
	visit = func(role *rbacv1.ClusterRole) {
		seen[role.Name] = true
		if role.AggregationRule == nil {
			for _, rule := range role.Rules {
				if !hasAll(gathered, rules{rule}) {
					gathered = append(gathered, rule)
				}
			}
			return
		}
		for _, term := range role.AggregationRule.ClusterRoleSelectors {
			selector, err := metav1.LabelSelectorAsSelector(&term)
			for _, part := range all {
				if err == nil && !seen[part.Name] && selector.Matches(labels.Set(part.Labels)) {
					visit(part)
				}
			}
		}
	}
	visit(role)
	return gathered
}

func hasAll(have, want rules) bool {
	return !slices.ContainsFunc(want, func(rule rbacv1.PolicyRule) bool {
		return !slices.ContainsFunc(have, func(other rbacv1.PolicyRule) bool { return sameRule(rule, other) })
	})
}

func sameRule(a, b rbacv1.PolicyRule) bool {
	return slices.Equal(a.Verbs, b.Verbs) && slices.Equal(a.APIGroups, b.APIGroups) && slices.Equal(a.Resources, b.Resources) &&
		slices.Equal(a.ResourceNames, b.ResourceNames) && slices.Equal(a.NonResourceURLs, b.NonResourceURLs)
}
