package kinds

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"cluster.local/proa/internal/api/check"
	"cluster.local/proa/internal/api/podspec"
)

func resourceQuotas() row {
	usage := func(title string, limits bool) column[*corev1.ResourceQuota] {
		return text(title, func(q *corev1.ResourceQuota) string {
			var parts []string
			for _, name := range slices.Sorted(maps.Keys(q.Status.Hard)) {
				if used, hard := q.Status.Used[name], q.Status.Hard[name]; strings.HasPrefix(string(name), "limits.") == limits {
					parts = append(parts, fmt.Sprintf("%s: %s/%s", name, &used, &hard))
				}
			}
			return strings.Join(parts, ", ")
		})
	}
	return kind[*corev1.ResourceQuota]{
		Plural: "resourcequotas", Short: []string{"quota"}, Status: true, ReturnDeleted: true,
		Default:  func(q *corev1.ResourceQuota) { podspec.RoundUp(q.Spec.Hard, q.Status.Hard, q.Status.Used) },
		Validate: validateQuota,
		ValidateUpdate: func(f check.Field, q, old *corev1.ResourceQuota) {
			check.Immutable(f.At("spec", "scopes"), slices.Sorted(slices.Values(q.Spec.Scopes)), slices.Sorted(slices.Values(old.Spec.Scopes)))
		},
		ValidateStatus: func(f check.Field, q, _ *corev1.ResourceQuota) {
			podspec.ValidateAmounts(f.At("status", "hard"), q.Status.Hard, podspec.QuotaResource)
			podspec.ValidateAmounts(f.At("status", "used"), q.Status.Used, podspec.QuotaResource)
		},
		Columns: columns(usage("Request", false), usage("Limit", true)),
	}
}

func validateQuota(f check.Field, q *corev1.ResourceQuota) {
	f, spec := f.At("spec"), &q.Spec
	podspec.ValidateAmounts(f.At("hard"), spec.Hard, podspec.QuotaResource)
	validateScopes(f.At("scopes"), f.At("scopes"), spec.Scopes, spec.Hard)
	if spec.ScopeSelector == nil {
		return
	}
	at := f.At("scopeSelector", "matchExpressions")
	var scopes []corev1.ResourceQuotaScope
	for _, r := range spec.ScopeSelector.MatchExpressions {
		scopes = append(scopes, r.ScopeName)
		valued := r.ScopeName == corev1.ResourceQuotaScopePriorityClass || r.ScopeName == corev1.ResourceQuotaScopeVolumeAttributesClass
		if !valued && slices.Contains(quotaScopes, r.ScopeName) {
			check.OneOf(at.At("operator"), r.Operator, corev1.ScopeSelectorOpExists)
		}
		if check.OneOf(at.At("operator"), r.Operator, corev1.ScopeSelectorOpIn, corev1.ScopeSelectorOpNotIn, corev1.ScopeSelectorOpExists, corev1.ScopeSelectorOpDoesNotExist) {
			at.At("values").SetIf(len(r.Values) > 0, r.Operator == corev1.ScopeSelectorOpIn || r.Operator == corev1.ScopeSelectorOpNotIn, "operator is In or NotIn")
		}
	}
	validateScopes(at, at.At("scopeName"), scopes, spec.Hard)
}

var quotaScopes = []corev1.ResourceQuotaScope{
	corev1.ResourceQuotaScopeBestEffort, corev1.ResourceQuotaScopeNotBestEffort, corev1.ResourceQuotaScopeTerminating, corev1.ResourceQuotaScopeNotTerminating,
	corev1.ResourceQuotaScopePriorityClass, corev1.ResourceQuotaScopeCrossNamespacePodAffinity, corev1.ResourceQuotaScopeVolumeAttributesClass,
}

func validateScopes(f, names check.Field, scopes []corev1.ResourceQuotaScope, hard corev1.ResourceList) {
	for _, scope := range scopes {
		if !check.OneOf(names, scope, quotaScopes...) {
			continue
		}
		if slices.Contains(scopes, "Not"+scope) {
			f.Invalid(scopes, "conflicting scopes")
		}
		for name := range hard {
			if podspec.IsStandardQuota(name) && !slices.Contains(scopedResources(scope), name) {
				f.Invalid(scopes, fmt.Sprintf("unsupported scope applied to resource %s", name))
			}
		}
	}
}

// scopedResources returns the standard resources that a scope can narrow.
func scopedResources(scope corev1.ResourceQuotaScope) []corev1.ResourceName {
	switch scope {
	case corev1.ResourceQuotaScopeBestEffort:
		return []corev1.ResourceName{"pods"}
	case corev1.ResourceQuotaScopeVolumeAttributesClass:
		return []corev1.ResourceName{"persistentvolumeclaims", "requests.storage"}
	}
	return []corev1.ResourceName{"pods", "cpu", "memory", "requests.cpu", "requests.memory", "limits.cpu", "limits.memory"}
}
