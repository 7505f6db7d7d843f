package kinds

import (
	"cmp"
	"slices"
	"strings"

	flowv1 "k8s.io/api/flowcontrol/v1"
	"k8s.io/apiserver/pkg/apis/flowcontrol/bootstrap"

	"cluster.local/proa/internal/api/check"
	"cluster.local/proa/internal/semantic"
)

func flowSchemas() row {
	return kind[*flowv1.FlowSchema]{
		Plural: "flowschemas", ClusterScoped: true, Status: true,
		Generation: specOf[*flowv1.FlowSchema],
		Default:    func(s *flowv1.FlowSchema) { s.Spec.MatchingPrecedence = cmp.Or(s.Spec.MatchingPrecedence, 1000) },
		Validate:   validateFlowSchema,
		ValidateStatus: func(f check.Field, s, _ *flowv1.FlowSchema) {
			types := check.Seen[flowv1.FlowSchemaConditionType]{}
			for at, c := range check.Each(f.At("status", "conditions"), s.Status.Conditions) {
				at.At("type").Present(string(c.Type))
				types.Once(at.At("type"), c.Type)
			}
		},
		Columns: append(columns(
			text("PriorityLevel", func(s *flowv1.FlowSchema) string { return s.Spec.PriorityLevelConfiguration.Name }),
			number("MatchingPrecedence", func(s *flowv1.FlowSchema) int32 { return s.Spec.MatchingPrecedence }),
			text("DistinguisherMethod", func(s *flowv1.FlowSchema) string {
				return orNone(string(cmp.Or(s.Spec.DistinguisherMethod, &flowv1.FlowDistinguisherMethod{}).Type))
			})),
			text("MissingPL", func(s *flowv1.FlowSchema) string {
				for _, c := range s.Status.Conditions {
					if c.Type == flowv1.FlowSchemaConditionDangling {
						return string(c.Status)
					}
				}
				return "?"
			})),
	}
}

func validateFlowSchema(f check.Field, s *flowv1.FlowSchema) {
	f, spec := f.At("spec"), &s.Spec
	check.Between(f.At("matchingPrecedence"), &spec.MatchingPrecedence, 1, flowv1.FlowSchemaMaxMatchingPrecedence)
	if spec.MatchingPrecedence == 1 && s.Name != flowv1.FlowSchemaNameExempt {
		f.At("matchingPrecedence").Invalid(1, "only the schema named 'exempt' may have matchingPrecedence 1")
	}
	if method := spec.DistinguisherMethod; method != nil {
		check.OneOf(f.At("distinguisherMethod", "type"), method.Type, flowv1.FlowDistinguisherMethodByNamespaceType, flowv1.FlowDistinguisherMethodByUserType)
	}
	f.At("priorityLevelConfiguration", "name").Must(spec.PriorityLevelConfiguration.Name, check.DNSSubdomain)
	for at, rule := range check.Each(f.At("rules"), spec.Rules) {
		validateFlowRule(at, rule)
	}
	for _, fixed := range bootstrap.MandatoryFlowSchemas {
		if fixed.Name == s.Name && !semantic.Equal(spec, &fixed.Spec) {
			f.Invalid(spec, "spec of '"+s.Name+"' must equal the fixed value")
		}
	}
}

func validateFlowRule(f check.Field, rule *flowv1.PolicyRulesWithSubjects) {
	check.NotEmpty(f.At("subjects"), rule.Subjects)
	for at, subject := range check.Each(f.At("subjects"), rule.Subjects) {
		validateFlowSubject(at, subject)
	}
	if len(rule.ResourceRules)+len(rule.NonResourceRules) == 0 {
		f.Required("at least one of resourceRules and nonResourceRules has to be non-empty")
	}
	for at, r := range check.Each(f.At("resourceRules"), rule.ResourceRules) {
		validateFlowVerbs(at.At("verbs"), r.Verbs)
		wildcardAlone(at.At("apiGroups"), r.APIGroups)
		wildcardAlone(at.At("resources"), r.Resources)
		if len(r.Namespaces) > 0 || !r.ClusterScope {
			wildcardAlone(at.At("namespaces"), r.Namespaces)
		}
		if !slices.Contains(r.Namespaces, "*") {
			check.All(at.At("namespaces"), r.Namespaces, check.DNSLabel)
		}
	}
	for at, r := range check.Each(f.At("nonResourceRules"), rule.NonResourceRules) {
		validateFlowVerbs(at.At("verbs"), r.Verbs)
		wildcardAlone(at.At("nonResourceURLs"), r.NonResourceURLs)
		if !slices.Contains(r.NonResourceURLs, "*") {
			check.All(at.At("nonResourceURLs"), r.NonResourceURLs, urlPattern)
		}
	}
}

func validateFlowVerbs(f check.Field, verbs []string) {
	wildcardAlone(f, verbs)
	for _, verb := range verbs {
		check.OneOf(f, verb, "*", "create", "delete", "deletecollection", "get", "list", "patch", "proxy", "update", "watch")
	}
}

func urlPattern(path string) []string {
	if !strings.HasPrefix(path, "/") || strings.Contains(path, "//") || strings.ContainsAny(strings.TrimSuffix(path, "/*"), " *") {
		return []string{"must be an absolute path without spaces or empty segments, with a wildcard only as its last segment"}
	}
	return nil
}

func validateFlowSubject(f check.Field, s *flowv1.Subject) {
	if !check.OneOf(f.At("kind"), s.Kind, flowv1.SubjectKindGroup, flowv1.SubjectKindServiceAccount, flowv1.SubjectKindUser) {
		return
	}
	if f.At("user").SetIf(s.User != nil, s.Kind == flowv1.SubjectKindUser, "kind is User") {
		f.At("user", "name").Present(s.User.Name)
	}
	if f.At("group").SetIf(s.Group != nil, s.Kind == flowv1.SubjectKindGroup, "kind is Group") {
		f.At("group", "name").Present(s.Group.Name)
	}
	if f.At("serviceAccount").SetIf(s.ServiceAccount != nil, s.Kind == flowv1.SubjectKindServiceAccount, "kind is ServiceAccount") {
		f.At("serviceAccount", "namespace").Must(s.ServiceAccount.Namespace, check.DNSLabel)
		if s.ServiceAccount.Name != "*" {
			f.At("serviceAccount", "name").Must(s.ServiceAccount.Name, check.DNSSubdomain)
		}
	}
}
