package podspec

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"cluster.local/proa/internal/api/check"
)

func validateScheduling(f check.Field, spec *corev1.PodSpec) {
	f.At("nodeName").May(spec.NodeName, check.DNSSubdomain)
	f.At("nodeSelector").Labels(spec.NodeSelector)
	f.At("priorityClassName").May(spec.PriorityClassName, check.DNSSubdomain)
	check.NilOrOneOf(f.At("preemptionPolicy"), spec.PreemptionPolicy, corev1.PreemptLowerPriority, corev1.PreemptNever)
	for i, toleration := range spec.Tolerations {
		ValidateToleration(f.At("tolerations").Index(i), toleration)
	}
	gates := check.Seen[string]{}
	for i, gate := range spec.SchedulingGates {
		f.At("schedulingGates").Index(i).Is(gate.Name, check.QualifiedName)
		gates.Once(f.At("schedulingGates").Index(i), gate.Name)
	}
	validateSpread(f.At("topologySpreadConstraints"), spec.TopologySpreadConstraints)
	if spec.Affinity == nil {
		return
	}
	if a := spec.Affinity.NodeAffinity; a != nil {
		validateNodeAffinity(f.At("affinity", "nodeAffinity"), a)
	}
	if a := spec.Affinity.PodAffinity; a != nil {
		validatePodAffinity(f.At("affinity", "podAffinity"), a.RequiredDuringSchedulingIgnoredDuringExecution, a.PreferredDuringSchedulingIgnoredDuringExecution)
	}
	if a := spec.Affinity.PodAntiAffinity; a != nil {
		validatePodAffinity(f.At("affinity", "podAntiAffinity"), a.RequiredDuringSchedulingIgnoredDuringExecution, a.PreferredDuringSchedulingIgnoredDuringExecution)
	}
}

const (
	required  = "requiredDuringSchedulingIgnoredDuringExecution"
	preferred = "preferredDuringSchedulingIgnoredDuringExecution"
)

// ValidateToleration checks one toleration of taints.
func ValidateToleration(f check.Field, t corev1.Toleration) {
	f.At("key").May(t.Key, check.QualifiedName)
	operator := f.At("operator")
	check.OneOf(operator, t.Operator, "", corev1.TolerationOpEqual, corev1.TolerationOpExists)
	switch exists := t.Operator == corev1.TolerationOpExists; {
	case exists && t.Value != "":
		operator.Invalid(t.Value, "value must be empty when `operator` is 'Exists'")
	case !exists && t.Key == "":
		operator.Invalid(t.Operator, "operator must be Exists when `key` is empty, which means \"match all values and all keys\"")
	default:
		operator.Is(t.Value, check.LabelValue)
	}
	check.OneOf(f.At("effect"), t.Effect, "", corev1.TaintEffectNoSchedule, corev1.TaintEffectPreferNoSchedule, corev1.TaintEffectNoExecute)
	if t.TolerationSeconds != nil && t.Effect != corev1.TaintEffectNoExecute {
		f.At("effect").Invalid(t.Effect, "effect must be 'NoExecute' when `tolerationSeconds` is set")
	}
}

func validateSpread(f check.Field, constraints []corev1.TopologySpreadConstraint) {
	for i, c := range constraints {
		at := f.Index(i)
		check.AtLeast(at.At("maxSkew"), &c.MaxSkew, 1)
		check.AtLeast(at.At("minDomains"), c.MinDomains, 1)
		at.At("topologyKey").Present(c.TopologyKey)
		check.OneOf(at.At("whenUnsatisfiable"), c.WhenUnsatisfiable, corev1.DoNotSchedule, corev1.ScheduleAnyway)
		if slices.ContainsFunc(constraints[i+1:], func(later corev1.TopologySpreadConstraint) bool {
			return later.TopologyKey == c.TopologyKey && later.WhenUnsatisfiable == c.WhenUnsatisfiable
		}) {
			at.At("{topologyKey, whenUnsatisfiable}").Invalid("{"+c.TopologyKey+", "+string(c.WhenUnsatisfiable)+"}", "is repeated by a later constraint")
		}
		if c.MinDomains != nil && c.WhenUnsatisfiable != corev1.DoNotSchedule {
			at.At("minDomains").Invalid(*c.MinDomains, "can only use minDomains if whenUnsatisfiable=DoNotSchedule")
		}
		check.NilOrOneOf(at.At("nodeAffinityPolicy"), c.NodeAffinityPolicy, corev1.NodeInclusionPolicyHonor, corev1.NodeInclusionPolicyIgnore)
		check.NilOrOneOf(at.At("nodeTaintsPolicy"), c.NodeTaintsPolicy, corev1.NodeInclusionPolicyHonor, corev1.NodeInclusionPolicyIgnore)
		at.At("labelSelector").Selector(c.LabelSelector)
		validateLabelKeys(at.At("matchLabelKeys"), c.MatchLabelKeys, c.LabelSelector)
	}
}

// ValidateNodeSelector checks a node selector, if there is one.
func ValidateNodeSelector(f check.Field, selector *corev1.NodeSelector) {
	if selector == nil || !check.NotEmpty(f.At("nodeSelectorTerms"), selector.NodeSelectorTerms) {
		return
	}
	for at, term := range check.Each(f.At("nodeSelectorTerms"), selector.NodeSelectorTerms) {
		validateNodeTerm(at, *term)
		for at, r := range check.Each(at.At("matchExpressions"), term.MatchExpressions) {
			check.All(at.At("values"), r.Values, check.LabelValue)
		}
	}
}

func validateNodeAffinity(f check.Field, a *corev1.NodeAffinity) {
	ValidateNodeSelector(f.At(required), a.RequiredDuringSchedulingIgnoredDuringExecution)
	for i, term := range a.PreferredDuringSchedulingIgnoredDuringExecution {
		check.Between(f.At(preferred).Index(i).At("weight"), &term.Weight, 1, 100)
		validateNodeTerm(f.At(preferred).Index(i).At("preference"), term.Preference)
	}
}

func validateNodeTerm(f check.Field, term corev1.NodeSelectorTerm) {
	for i, r := range term.MatchExpressions {
		at := f.At("matchExpressions").Index(i)
		at.At("key").Is(r.Key, check.QualifiedName)
		switch r.Operator {
		case corev1.NodeSelectorOpIn, corev1.NodeSelectorOpNotIn:
			if len(r.Values) == 0 {
				at.At("values").Required("must be specified when `operator` is 'In' or 'NotIn'")
			}
		case corev1.NodeSelectorOpExists, corev1.NodeSelectorOpDoesNotExist:
			if len(r.Values) > 0 {
				at.At("values").Forbidden("may not be specified when `operator` is 'Exists' or 'DoesNotExist'")
			}
		case corev1.NodeSelectorOpGt, corev1.NodeSelectorOpLt:
			if len(r.Values) != 1 {
				at.At("values").Required("must be specified single value when `operator` is 'Lt' or 'Gt'")
			}
		default:
			at.At("operator").Invalid(r.Operator, "not a valid selector operator")
		}
	}
	for i, r := range term.MatchFields {
		at := f.At("matchFields").Index(i)
		if check.OneOf(at.At("key"), r.Key, "metadata.name") {
			check.All(at.At("values"), r.Values, check.DNSSubdomain)
		}
		if check.OneOf(at.At("operator"), r.Operator, corev1.NodeSelectorOpIn, corev1.NodeSelectorOpNotIn) && len(r.Values) != 1 {
			at.At("values").Required("must be only one value when `operator` is 'In' or 'NotIn' for node field selector")
		}
	}
}

func validatePodAffinity(f check.Field, hard []corev1.PodAffinityTerm, soft []corev1.WeightedPodAffinityTerm) {
	for i, term := range hard {
		validatePodTerm(f.At(required).Index(i), term)
	}
	for i, term := range soft {
		check.Between(f.At(preferred).Index(i).At("weight"), &term.Weight, 1, 100)
		validatePodTerm(f.At(preferred).Index(i).At("podAffinityTerm"), term.PodAffinityTerm)
	}
}

func validatePodTerm(f check.Field, term corev1.PodAffinityTerm) {
	f.At("labelSelector").Selector(term.LabelSelector)
	f.At("namespaceSelector").Selector(term.NamespaceSelector)
	f.At("topologyKey").Must(term.TopologyKey, check.QualifiedName)
	validateLabelKeys(f.At("matchLabelKeys"), term.MatchLabelKeys, term.LabelSelector)
	validateLabelKeys(f.At("mismatchLabelKeys"), term.MismatchLabelKeys, term.LabelSelector)
	for at, key := range check.Each(f.At("matchLabelKeys"), term.MatchLabelKeys) {
		if slices.Contains(term.MismatchLabelKeys, *key) {
			at.Invalid(*key, "exists in both matchLabelKeys and mismatchLabelKeys")
		}
	}
	for _, namespace := range term.Namespaces {
		f.At("namespace").Is(namespace, check.DNSLabel)
	}
}
