package kinds

import (
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"cluster.local/proa/internal/api/check"
)

type budget = policyv1.PodDisruptionBudget

func podDisruptionBudgets() row {
	bound := func(name string, value func(*budget) *intstr.IntOrString) column[*budget] {
		return text(name, func(b *budget) string {
			if value(b) == nil {
				return "N/A"
			}
			return value(b).String()
		})
	}
	return kind[*budget]{
		Plural: "poddisruptionbudgets", Short: []string{"pdb"}, Name: pathSegment, Status: true, VersionRequired: true,
		Generation: specOf[*budget],
		Validate:   validateBudget,
		ValidateStatus: func(f check.Field, b, _ *budget) {
			s := b.Status
			f.At("status", "conditions").Conditions(s.Conditions)
			check.NotNegative(f.At("status"), map[string]int32{
				"disruptionsAllowed": s.DisruptionsAllowed, "currentHealthy": s.CurrentHealthy, "desiredHealthy": s.DesiredHealthy, "expectedPods": s.ExpectedPods,
			})
		},
		Columns: columns(
			bound("Min Available", func(b *budget) *intstr.IntOrString { return b.Spec.MinAvailable }),
			bound("Max Unavailable", func(b *budget) *intstr.IntOrString { return b.Spec.MaxUnavailable }),
			number("Allowed Disruptions", func(b *budget) int32 { return b.Status.DisruptionsAllowed })),
	}
}

func validateBudget(f check.Field, b *budget) {
	f, spec := f.At("spec"), &b.Spec
	if spec.MinAvailable != nil && spec.MaxUnavailable != nil {
		f.Invalid(spec, "minAvailable and maxUnavailable cannot be both set")
	}
	if spec.MinAvailable != nil {
		portion(f.At("minAvailable"), spec.MinAvailable)
	}
	if spec.MaxUnavailable != nil {
		portion(f.At("maxUnavailable"), spec.MaxUnavailable)
	}
	f.At("selector").Selector(spec.Selector)
	check.NilOrOneOf(f.At("unhealthyPodEvictionPolicy"), spec.UnhealthyPodEvictionPolicy, policyv1.AlwaysAllow, policyv1.IfHealthyBudget)
}
