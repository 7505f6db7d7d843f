package model

import (
	"fmt"
	"strconv"

	istio "istio.io/api/security/v1beta1"
	istiotype "istio.io/api/type/v1beta1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"

	"cluster.local/proa/internal/mesh/wire/securitypb"
)

const dryRunAnnotation = "istio.io/dry-run"

// authorization is a compiled AuthorizationPolicy.
type authorization struct {
	policy   *securitypb.Authorization // nil if it never affects traffic
	reach    map[string][]attachment   // by namespace; "" is all
	warnings []string
}

// AuthorizationWarnings says what of an AuthorizationPolicy is not enforced as
// written, and what happens instead.
func AuthorizationWarnings(object *unstructured.Unstructured) []string {
	return compileAuthorization(object).warnings
}

func compileAuthorization(object *unstructured.Unstructured) *authorization {
	a := &authorization{
		policy: &securitypb.Authorization{Name: object.GetName(), Namespace: object.GetNamespace()},
		reach:  map[string][]attachment{},
	}
	if text, ok := object.GetAnnotations()[dryRunAnnotation]; ok {
		var err error
		if a.policy.DryRun, err = strconv.ParseBool(text); err != nil {
			a.warn("annotation %s: %q is neither true nor false, so the policy is enforced", dryRunAnnotation, text)
		}
	}
	var spec istio.AuthorizationPolicy
	if err := decodeSpec(object, &spec); err != nil {
		a.warn("spec is not understood (%v), so every connection to the pods that it selects is refused", err)
		a.selectPods(rawSelector(object))
		a.denyAll()
		return a
	}
	targets := spec.TargetRefs
	if spec.TargetRef != nil {
		targets = append(targets, spec.TargetRef)
	}
	switch {
	case spec.Action == istio.AuthorizationPolicy_AUDIT:
		a.warn("spec.action: AUDIT has no effect; the access log records every connection")
		a.policy = nil
	case len(targets) > 0:
		if spec.Selector != nil {
			a.selectPods(spec.Selector.MatchLabels)
		} else {
			a.policy.Scope = securitypb.Scope_WORKLOAD_SELECTOR
		}
		for _, target := range targets {
			a.target(target)
		}
		a.denyAll()
	default:
		a.selectPods(spec.Selector.GetMatchLabels())
		a.compileRules(&spec)
	}
	return a
}

func (a *authorization) warn(format string, args ...any) {
	a.warnings = append(a.warnings, fmt.Sprintf(format, args...))
}

func (a *authorization) denyAll() {
	a.policy.Action, a.policy.Rules = securitypb.Action_DENY, []*securitypb.Rule{{}}
}

func (a *authorization) selectPods(selector labels.Set) {
	namespace := a.policy.Namespace
	if namespace == RootNamespace {
		namespace = ""
	}
	switch {
	case len(selector) > 0:
		a.policy.Scope = securitypb.Scope_WORKLOAD_SELECTOR
		a.reach[namespace] = append(a.reach[namespace], attachment{selector: selector})
	case namespace == "":
		a.policy.Scope = securitypb.Scope_GLOBAL
	default:
		a.policy.Scope = securitypb.Scope_NAMESPACE
	}
}

// target attaches the policy to the pods that a waypoint or gateway for the
// target would have stood in front of.
func (a *authorization) target(target *istiotype.PolicyTargetReference) {
	namespace, to, whom := a.policy.Namespace, attachment{}, "the mesh's pods in this namespace"
	switch {
	case target.GetKind() == "Service":
		to.service, whom = target.Name, "its endpoints"
	case target.GetKind() == "GatewayClass" && namespace == RootNamespace:
		namespace, whom = "", "every pod in the mesh"
	}
	a.reach[namespace] = append(a.reach[namespace], to)
	a.warn("spec.targetRefs: a policy on %s %q needs a waypoint or gateway, which proa lacks, so all connections to %s are refused; attach it by selector",
		target.GetKind(), target.GetName(), whom)
}

func (a *authorization) compileRules(spec *istio.AuthorizationPolicy) {
	allow, outcome := spec.Action == istio.AuthorizationPolicy_ALLOW, "the rule admits nothing"
	if !allow {
		a.policy.Action, outcome = securitypb.Action_DENY, "the rule denies without regard to it"
	}
	if spec.Action == istio.AuthorizationPolicy_CUSTOM {
		a.warn("spec.action: CUSTOM is not supported, so the connections that its rules match are refused")
	} else if spec.GetProvider() != nil {
		a.warn("spec.provider has no effect")
	}
	for i, written := range spec.Rules {
		rule, problems := compileRule(written, a.policy.Namespace)
		for _, problem := range problems {
			a.warn("spec.rules[%d].%s, so %s", i, problem, outcome)
		}
		if !allow || len(problems) == 0 {
			a.policy.Rules = append(a.policy.Rules, rule)
		}
	}
}
