package model

import (
	"fmt"
	"strconv"
	"strings"

	istio "istio.io/api/security/v1beta1"
	istiotype "istio.io/api/type/v1beta1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"

	"cluster.local/proa/internal/mesh/istioroute"
	"cluster.local/proa/internal/mesh/wire/securitypb"
)

const dryRunAnnotation = "istio.io/dry-run"

// authorization is a compiled AuthorizationPolicy.
type authorization struct {
	policy   *securitypb.Authorization  // nil if it is for waypoints and gateways
	spec     *istio.AuthorizationPolicy // as it is enforced on requests
	selector labels.Set                 // empty for all of its namespace, or of the mesh
	targets  []target                   // whose waypoint must not be skipped
	warnings []string
}

// AuthorizationWarnings says what of an AuthorizationPolicy is not enforced as
// written, and what happens instead.
func AuthorizationWarnings(object *unstructured.Unstructured) []string {
	a := compileAuthorization(object, istioroute.MeshConfig{})
	if len(a.warnings) > 0 {
		return a.warnings
	}
	return istioroute.Warnings[*istio.AuthorizationPolicy](object)
}

func compileAuthorization(object *unstructured.Unstructured, mesh istioroute.MeshConfig) *authorization {
	a := &authorization{policy: &securitypb.Authorization{Name: object.GetName(), Namespace: object.GetNamespace()}}
	if text, ok := object.GetAnnotations()[dryRunAnnotation]; ok {
		var err error
		if a.policy.DryRun, err = strconv.ParseBool(text); err != nil {
			a.warn("annotation %s: %q is neither true nor false, so the policy is enforced", dryRunAnnotation, text)
		}
	}
	var spec istio.AuthorizationPolicy
	if err := istioroute.DecodeSpec(object, &spec); err != nil {
		a.warn("spec is not understood (%v), so every connection to the pods that it selects is refused", err)
		a.denyAll(rawSelector(object))
		a.targets = readableTargets[*istio.AuthorizationPolicy](object)
		return a
	}
	switch targets := istioroute.Targets(&spec); {
	case len(targets) > 0 && spec.Selector != nil:
		a.warn("spec has both a selector and targetRefs, so every connection to the pods that it selects is refused")
		a.denyAll(spec.Selector.MatchLabels)
	case len(targets) > 0:
		for _, reference := range targets {
			a.target(reference, !a.policy.DryRun && spec.Action != istio.AuthorizationPolicy_AUDIT)
		}
		a.policy = nil
	default:
		a.selectPods(spec.Selector.GetMatchLabels())
		localize(&spec, mesh)
		a.spec = &spec
		a.compileRules(&spec)
	}
	return a
}

func (a *authorization) warn(format string, args ...any) {
	a.warnings = append(a.warnings, fmt.Sprintf(format, args...))
}

func (a *authorization) denyAll(selector labels.Set) {
	a.selectPods(selector)
	a.spec = &istio.AuthorizationPolicy{Selector: &istiotype.WorkloadSelector{MatchLabels: selector}, Action: istio.AuthorizationPolicy_DENY, Rules: []*istio.Rule{{}}}
	a.policy.Action, a.policy.Rules = securitypb.Action_DENY, []*securitypb.Rule{{}}
}

func (a *authorization) selectPods(selector labels.Set) {
	switch {
	case len(selector) > 0:
		a.policy.Scope, a.selector = securitypb.Scope_WORKLOAD_SELECTOR, selector
	case a.policy.Namespace == RootNamespace:
		a.policy.Scope = securitypb.Scope_GLOBAL
	default:
		a.policy.Scope = securitypb.Scope_NAMESPACE
	}
}

// target leaves the policy to the waypoint or the gateway that it refers to.
func (a *authorization) target(reference *istiotype.PolicyTargetReference, refuses bool) {
	switch kind := reference.GetKind(); {
	case kind != "Service" && kind != "ServiceEntry" && kind != "Gateway" && kind != "GatewayClass":
		a.warn("spec.targetRefs: no proxy stands before a %s, so the policy has no effect on %q", kind, reference.GetName())
	case kind == "GatewayClass" && a.policy.Namespace != RootNamespace:
		a.warn("spec.targetRefs: a policy on a GatewayClass has effect only in the namespace %s", RootNamespace)
	case refuses:
		a.targets = append(a.targets, target{kind, a.policy.Namespace, reference.GetName()})
	}
}

// compileRules leaves out what looks at requests, and fails closed for it. Where
// that is so, proxies are given the request policy, and use it instead.
func (a *authorization) compileRules(spec *istio.AuthorizationPolicy) {
	allow, outcome := spec.Action == istio.AuthorizationPolicy_ALLOW, "the rule admits nothing"
	if !allow {
		a.policy.Action, outcome = securitypb.Action_DENY, "the rule denies without regard to it"
	}
	if spec.Action == istio.AuthorizationPolicy_AUDIT {
		a.policy.Audit, a.policy.DryRun, outcome = true, true, "the rule audits without regard to it"
	}
	if spec.Action != istio.AuthorizationPolicy_CUSTOM && spec.GetProvider() != nil {
		a.warn("spec.provider has no effect")
	}
	for i, written := range spec.Rules {
		rule, problems := compileRule(written, a.policy.Namespace)
		for _, problem := range problems {
			if !strings.HasSuffix(problem, errOfRequests.Error()) || !istioroute.NeedsHTTP(spec) {
				a.warn("spec.rules[%d].%s, so %s", i, problem, outcome)
			}
		}
		if !allow || len(problems) == 0 {
			a.policy.Rules = append(a.policy.Rules, rule)
		}
	}
}
