package kinds

import (
	"cmp"
	"context"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	plugincel "k8s.io/apiserver/pkg/admission/plugin/cel"
	"k8s.io/apiserver/pkg/admission/plugin/policy/mutating/patch"
	"k8s.io/apiserver/pkg/admission/plugin/policy/validating"

	"cluster.local/proa/internal/api/check"
)

type (
	validatingPolicy = admissionv1.ValidatingAdmissionPolicy
	mutatingPolicy   = admissionv1.MutatingAdmissionPolicy
)

func validatingAdmissionPolicies() row {
	return kind[*validatingPolicy]{
		Plural: "validatingadmissionpolicies", Categories: []string{"api-extensions"}, ClusterScoped: true, Status: true, VersionRequired: true,
		Generation: specOf[*validatingPolicy],
		Default: func(p *validatingPolicy) {
			p.Spec.FailurePolicy = cmp.Or(p.Spec.FailurePolicy, new(admissionv1.Fail))
			defaultMatch(p.Spec.MatchConstraints)
		},
		Validate: validateValidatingPolicy,
		ValidateStatus: func(f check.Field, p, _ *validatingPolicy) {
			f.At("status", "conditions").Conditions(p.Status.Conditions)
		},
		Columns: columns(
			number("Validations", func(p *validatingPolicy) int { return len(p.Spec.Validations) }),
			text("ParamKind", func(p *validatingPolicy) string { return paramKindName(p.Spec.ParamKind) })),
		Extend: guardParams("paramKind", func(_ context.Context, _ *Registry, p *validatingPolicy) params {
			return params{kind: p.Spec.ParamKind}
		}),
	}
}

func mutatingAdmissionPolicies() row {
	return kind[*mutatingPolicy]{
		Plural: "mutatingadmissionpolicies", Categories: []string{"api-extensions"}, ClusterScoped: true, VersionRequired: true,
		Generation: specOf[*mutatingPolicy],
		Default: func(p *mutatingPolicy) {
			p.Spec.FailurePolicy = cmp.Or(p.Spec.FailurePolicy, new(admissionv1.Fail))
			defaultMatch(p.Spec.MatchConstraints)
		},
		Validate: validateMutatingPolicy,
		Columns: columns(
			number("Mutations", func(p *mutatingPolicy) int { return len(p.Spec.Mutations) }),
			text("ParamKind", func(p *mutatingPolicy) string { return paramKindName(p.Spec.ParamKind) })),
		Extend: guardParams("paramKind", func(_ context.Context, _ *Registry, p *mutatingPolicy) params {
			return params{kind: p.Spec.ParamKind}
		}),
	}
}

func paramKindName(kind *admissionv1.ParamKind) string {
	if kind == nil {
		return unset
	}
	return kind.APIVersion + "/" + kind.Kind
}

func defaultMatch(match *admissionv1.MatchResources) {
	if match == nil {
		return
	}
	match.MatchPolicy = cmp.Or(match.MatchPolicy, new(admissionv1.Equivalent))
	match.NamespaceSelector = cmp.Or(match.NamespaceSelector, &metav1.LabelSelector{})
	match.ObjectSelector = cmp.Or(match.ObjectSelector, &metav1.LabelSelector{})
	for _, rules := range [][]admissionv1.NamedRuleWithOperations{match.ResourceRules, match.ExcludeResourceRules} {
		for i := range rules {
			rules[i].Scope = cmp.Or(rules[i].Scope, new(admissionv1.AllScopes))
		}
	}
}

func validateMatch(f check.Field, match *admissionv1.MatchResources) {
	if match == nil {
		return
	}
	check.NilOrOneOf(f.At("matchPolicy"), match.MatchPolicy, admissionv1.Equivalent, admissionv1.Exact)
	f.At("namespaceSelector").Selector(match.NamespaceSelector)
	f.At("objectSelector").Selector(match.ObjectSelector)
	for name, rules := range map[string][]admissionv1.NamedRuleWithOperations{"resourceRules": match.ResourceRules, "excludeResourceRules": match.ExcludeResourceRules} {
		for at, rule := range check.Each(f.At(name), rules) {
			check.Distinct(at.At("resourceNames"), rule.ResourceNames, check.PathSegment)
			validateAdmissionRule(at, &rule.RuleWithOperations)
		}
	}
}

// refuseDeletes keeps a mutation from matching requests that carry no object.
func refuseDeletes(f check.Field, match *admissionv1.MatchResources) {
	if match == nil {
		return
	}
	for at, rule := range check.Each(f.At("resourceRules"), match.ResourceRules) {
		if i := slices.Index(rule.Operations, admissionv1.Delete); i >= 0 {
			at.At("operations").Index(i).Invalid(admissionv1.Delete, "deletions cannot be mutated")
		}
	}
}

// validatePolicyFrame checks when a policy of either sort applies.
func validatePolicyFrame(f check.Field, failure *admissionv1.FailurePolicyType, param *admissionv1.ParamKind, match *admissionv1.MatchResources) {
	check.NilOrOneOf(f.At("failurePolicy"), failure, admissionv1.Fail, admissionv1.Ignore)
	if match == nil {
		f.At("matchConstraints").Required("")
	} else {
		check.NotEmpty(f.At("matchConstraints", "resourceRules"), match.ResourceRules)
	}
	validateMatch(f.At("matchConstraints"), match)
	if param == nil {
		return
	}
	group, version, grouped := strings.Cut(param.APIVersion, "/")
	if !grouped {
		group, version = "", group
	}
	f.At("paramKind", "apiVersion").May(group, check.DNSSubdomain)
	f.At("paramKind", "apiVersion").Must(version, validation.IsDNS1035Label)
	f.At("paramKind", "kind").Must(strings.ToLower(param.Kind), validation.IsDNS1035Label)
}

func validateValidatingPolicy(f check.Field, p *validatingPolicy) {
	f, spec := f.At("spec"), &p.Spec
	validatePolicyFrame(f, spec.FailurePolicy, spec.ParamKind, spec.MatchConstraints)
	validateMatchConditions(f.At("matchConditions"), spec.MatchConditions, spec.ParamKind != nil)
	scope := newScope(f.At("variables"), spec.Variables, plugincel.OptionalVariableDeclarations{HasParams: spec.ParamKind != nil, HasAuthorizer: true})
	if len(spec.Validations)+len(spec.AuditAnnotations) == 0 {
		f.At("validations").Required("validations or auditAnnotations must contain at least one item")
		f.At("auditAnnotations").Required("validations or auditAnnotations must contain at least one item")
	}
	messages := scope
	messages.declared.HasAuthorizer = false
	for at, v := range check.Each(f.At("validations"), spec.Validations) {
		scope.compile(at.At("expression"), &validating.ValidationCondition{Expression: v.Expression})
		if v.MessageExpression != "" {
			messages.compile(at.At("messageExpression"), &validating.MessageExpressionCondition{MessageExpression: v.MessageExpression})
		}
		if message := strings.TrimSpace(v.Message); v.Message != "" && (message == "" || strings.ContainsAny(message, "\r\n")) {
			at.At("message").Invalid(v.Message, "must be one line that is not blank")
		}
		check.NilOrOneOf(at.At("reason"), v.Reason, metav1.StatusReasonForbidden, metav1.StatusReasonInvalid, metav1.StatusReasonRequestEntityTooLarge)
	}
	keys := check.Seen[string]{}
	for at, a := range check.AtMost(f.At("auditAnnotations"), spec.AuditAnnotations, 20) {
		at.At("key").Is(p.Name+"/"+a.Key, check.QualifiedName)
		keys.Once(at.At("key"), a.Key)
		at.At("valueExpression").MaxLength(strings.TrimSpace(a.ValueExpression), 5<<10)
		scope.compile(at.At("valueExpression"), &validating.AuditAnnotationCondition{ValueExpression: a.ValueExpression})
	}
}

func validateMutatingPolicy(f check.Field, p *mutatingPolicy) {
	f, spec := f.At("spec"), &p.Spec
	validatePolicyFrame(f, spec.FailurePolicy, spec.ParamKind, spec.MatchConstraints)
	refuseDeletes(f.At("matchConstraints"), spec.MatchConstraints)
	validateMatchConditions(f.At("matchConditions"), spec.MatchConditions, spec.ParamKind != nil)
	check.OneOf(f.At("reinvocationPolicy"), spec.ReinvocationPolicy, admissionv1.IfNeededReinvocationPolicy, admissionv1.NeverReinvocationPolicy)
	scope := newScope(f.At("variables"), spec.Variables,
		plugincel.OptionalVariableDeclarations{HasParams: spec.ParamKind != nil, HasAuthorizer: true, HasPatchTypes: true})
	check.NotEmpty(f.At("mutations"), spec.Mutations)
	for at, m := range check.Each(f.At("mutations"), spec.Mutations) {
		check.OneOf(at.At("patchType"), m.PatchType, admissionv1.PatchTypeApplyConfiguration, admissionv1.PatchTypeJSONPatch)
		if at.At("applyConfiguration").SetIf(m.ApplyConfiguration != nil, m.PatchType == admissionv1.PatchTypeApplyConfiguration, "patchType is ApplyConfiguration") {
			scope.compile(at.At("applyConfiguration", "expression"), &patch.ApplyConfigurationCondition{Expression: m.ApplyConfiguration.Expression})
		}
		if at.At("jsonPatch").SetIf(m.JSONPatch != nil, m.PatchType == admissionv1.PatchTypeJSONPatch, "patchType is JSONPatch") {
			scope.compile(at.At("jsonPatch", "expression"), &patch.JSONPatchCondition{Expression: m.JSONPatch.Expression})
		}
	}
}
