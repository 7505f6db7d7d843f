package kinds

import (
	"cmp"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	webhookutil "k8s.io/apiserver/pkg/util/webhook"

	"cluster.local/proa/internal/api/check"
)

func mutatingWebhookConfigurations() row {
	type configuration = admissionv1.MutatingWebhookConfiguration
	return kind[*configuration]{
		Plural: "mutatingwebhookconfigurations", Categories: []string{"api-extensions"}, ClusterScoped: true, VersionRequired: true,
		Generation: func(c *configuration) any { return c.Webhooks },
		Default: func(c *configuration) {
			for i := range c.Webhooks {
				w := &c.Webhooks[i]
				common := withoutReinvocation(w)
				defaultWebhook(&common)
				w.FailurePolicy, w.MatchPolicy, w.TimeoutSeconds = common.FailurePolicy, common.MatchPolicy, common.TimeoutSeconds
				w.NamespaceSelector, w.ObjectSelector = common.NamespaceSelector, common.ObjectSelector
				w.ReinvocationPolicy = cmp.Or(w.ReinvocationPolicy, new(admissionv1.NeverReinvocationPolicy))
			}
		},
		Validate: func(f check.Field, c *configuration) {
			names := check.Seen[string]{}
			for at, w := range check.Each(f.At("webhooks"), c.Webhooks) {
				validateWebhook(at, new(withoutReinvocation(w)), names)
				check.NilOrOneOf(at.At("reinvocationPolicy"), w.ReinvocationPolicy, admissionv1.IfNeededReinvocationPolicy, admissionv1.NeverReinvocationPolicy)
			}
		},
		Columns: columns(number("Webhooks", func(c *configuration) int { return len(c.Webhooks) })),
	}
}

func validatingWebhookConfigurations() row {
	type configuration = admissionv1.ValidatingWebhookConfiguration
	return kind[*configuration]{
		Plural: "validatingwebhookconfigurations", Categories: []string{"api-extensions"}, ClusterScoped: true, VersionRequired: true,
		Generation: func(c *configuration) any { return c.Webhooks },
		Default: func(c *configuration) {
			for i := range c.Webhooks {
				defaultWebhook(&c.Webhooks[i])
			}
		},
		Validate: func(f check.Field, c *configuration) {
			names := check.Seen[string]{}
			for at, w := range check.Each(f.At("webhooks"), c.Webhooks) {
				validateWebhook(at, w, names)
			}
		},
		Columns: columns(number("Webhooks", func(c *configuration) int { return len(c.Webhooks) })),
	}
}

// withoutReinvocation returns what both sorts of webhook have. It shares the
// rules and the service with the original.
func withoutReinvocation(w *admissionv1.MutatingWebhook) admissionv1.ValidatingWebhook {
	return admissionv1.ValidatingWebhook{
		Name: w.Name, ClientConfig: w.ClientConfig, Rules: w.Rules, FailurePolicy: w.FailurePolicy, MatchPolicy: w.MatchPolicy,
		NamespaceSelector: w.NamespaceSelector, ObjectSelector: w.ObjectSelector, SideEffects: w.SideEffects,
		TimeoutSeconds: w.TimeoutSeconds, AdmissionReviewVersions: w.AdmissionReviewVersions, MatchConditions: w.MatchConditions,
	}
}

func defaultWebhook(w *admissionv1.ValidatingWebhook) {
	w.FailurePolicy = cmp.Or(w.FailurePolicy, new(admissionv1.Fail))
	w.MatchPolicy = cmp.Or(w.MatchPolicy, new(admissionv1.Equivalent))
	w.NamespaceSelector = cmp.Or(w.NamespaceSelector, &metav1.LabelSelector{})
	w.ObjectSelector = cmp.Or(w.ObjectSelector, &metav1.LabelSelector{})
	w.TimeoutSeconds = cmp.Or(w.TimeoutSeconds, new(int32(10)))
	for i := range w.Rules {
		w.Rules[i].Scope = cmp.Or(w.Rules[i].Scope, new(admissionv1.AllScopes))
	}
	if service := w.ClientConfig.Service; service != nil {
		service.Port = cmp.Or(service.Port, new(int32(443)))
	}
}

func validateWebhook(f check.Field, w *admissionv1.ValidatingWebhook, names check.Seen[string]) {
	f.Add(validation.IsFullyQualifiedName(f.At("name").Path(), w.Name)...)
	names.Once(f.At("name"), w.Name)
	for at, rule := range check.Each(f.At("rules"), w.Rules) {
		validateAdmissionRule(at, rule)
	}
	check.NilOrOneOf(f.At("failurePolicy"), w.FailurePolicy, admissionv1.Fail, admissionv1.Ignore)
	check.NilOrOneOf(f.At("matchPolicy"), w.MatchPolicy, admissionv1.Equivalent, admissionv1.Exact)
	check.SetAndOneOf(f.At("sideEffects"), w.SideEffects, admissionv1.SideEffectClassNone, admissionv1.SideEffectClassNoneOnDryRun)
	check.Between(f.At("timeoutSeconds"), w.TimeoutSeconds, 1, 30)
	f.At("namespaceSelector").Selector(w.NamespaceSelector)
	f.At("objectSelector").Selector(w.ObjectSelector)
	validateMatchConditions(f.At("matchConditions"), w.MatchConditions, false)

	versions := f.At("admissionReviewVersions")
	check.Distinct(versions, w.AdmissionReviewVersions, validation.IsDNS1035Label)
	if !slices.Contains(w.AdmissionReviewVersions, "v1") && !slices.Contains(w.AdmissionReviewVersions, "v1beta1") {
		versions.Invalid(w.AdmissionReviewVersions, "must include at least one of v1, v1beta1")
	}
	switch at, url, service := f.At("clientConfig"), w.ClientConfig.URL, w.ClientConfig.Service; {
	case (url == nil) == (service == nil):
		at.Required("exactly one of url or service is required")
	case url != nil:
		f.Add(webhookutil.ValidateWebhookURL(at.At("url").Path(), *url, true)...)
	default:
		f.Add(webhookutil.ValidateWebhookService(at.At("service").Path(), service.Namespace, service.Name, service.Path, *service.Port)...)
	}
}

func validateAdmissionRule(f check.Field, rule *admissionv1.RuleWithOperations) {
	wildcardAlone(f.At("operations"), rule.Operations)
	for at, operation := range check.Each(f.At("operations"), rule.Operations) {
		check.OneOf(at, *operation, admissionv1.OperationAll, admissionv1.Connect, admissionv1.Create, admissionv1.Delete, admissionv1.Update)
	}
	wildcardAlone(f.At("apiGroups"), rule.APIGroups)
	wildcardAlone(f.At("apiVersions"), rule.APIVersions)
	for at, version := range check.Each(f.At("apiVersions"), rule.APIVersions) {
		at.Present(*version)
	}
	check.NilOrOneOf(f.At("scope"), rule.Scope, admissionv1.AllScopes, admissionv1.ClusterScope, admissionv1.NamespacedScope)

	resources := f.At("resources")
	check.NotEmpty(resources, rule.Resources)
	for i, name := range rule.Resources {
		resource, sub, nested := strings.Cut(name, "/")
		switch earlier := rule.Resources[:i]; {
		case !resources.Index(i).Present(name):
		case name == "*/*" && len(rule.Resources) > 1:
			resources.Invalid(rule.Resources, "if '*/*' is present, must not specify other resources")
		case !nested && name != "*" && slices.Contains(rule.Resources, "*"):
			resources.Invalid(rule.Resources, "if '*' is present, must not specify other resources without subresources")
		case nested && (slices.Contains(earlier, resource+"/*") || slices.Contains(earlier, "*/"+sub)):
			resources.Index(i).Invalid(name, "is already covered by a wildcard")
		}
	}
}

// wildcardAlone requires either "*" or a list of names.
func wildcardAlone[T ~string](f check.Field, list []T) {
	if check.NotEmpty(f, list) && len(list) > 1 && slices.Contains(list, "*") {
		f.Invalid(list, "if '*' is present, must not specify other values")
	}
}
