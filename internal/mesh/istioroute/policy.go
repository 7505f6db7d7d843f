package istioroute

import (
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"
	security "istio.io/api/security/v1beta1"
	istiotype "istio.io/api/type/v1beta1"

	"cluster.local/proa/internal/mesh/access"
	"cluster.local/proa/internal/mesh/route"
)

// Attachable is a spec that applies by selector or by reference.
type Attachable interface {
	proto.Message
	GetSelector() *istiotype.WorkloadSelector
	GetTargetRef() *istiotype.PolicyTargetReference
	GetTargetRefs() []*istiotype.PolicyTargetReference
}

// Targets returns what a spec refers to, by either of its fields.
func Targets(spec Attachable) []*istiotype.PolicyTargetReference {
	if spec.GetTargetRef() != nil {
		return append(slices.Clone(spec.GetTargetRefs()), spec.GetTargetRef())
	}
	return spec.GetTargetRefs()
}

// attached returns the policies of the proxy, and of the Service if one is named.
// A waypoint takes none by selector: those are for the workloads behind it.
func attached[T Attachable](c *compiler, all []Object[T], service route.Service) []Object[T] {
	return slices.DeleteFunc(slices.Clone(all), func(o Object[T]) bool {
		return !c.targeted(o.Namespace, o.Spec, service) && (c.proxy.Waypoint || !c.selected(o.Namespace, o.Spec))
	})
}

func (c *compiler) selected(namespace string, spec Attachable) bool {
	return len(Targets(spec)) == 0 && (namespace == c.proxy.Namespace || namespace == RootNamespace) && selects(spec.GetSelector().GetMatchLabels(), c.proxy.Labels)
}

func (c *compiler) targeted(namespace string, spec Attachable, service route.Service) bool {
	return slices.ContainsFunc(Targets(spec), func(ref *istiotype.PolicyTargetReference) bool {
		switch ref.GetKind() {
		case "Gateway":
			return namespace == c.proxy.Namespace && ref.GetName() == c.proxy.Gateway
		case "GatewayClass":
			return namespace == RootNamespace && ref.GetName() == c.proxy.Class
		case "Service", "ServiceEntry":
			return namespace == service.Namespace && ref.GetName() == service.Name && service.Entry == (ref.GetKind() == "ServiceEntry")
		}
		return false
	})
}

// Policy compiles all the policies that apply to one workload or Service.
func Policy(authorizations []Object[*security.AuthorizationPolicy], authentications []Object[*security.RequestAuthentication], mesh MeshConfig) (policy route.Policy) {
	denyAll := func(name string) {
		policy.Authorizations = append(policy.Authorizations, route.Authorization{Name: name, Action: route.Deny, Rules: []route.AccessRule{{}}})
	}
	for _, o := range authentications {
		if o.Invalid != nil {
			denyAll(o.String())
		}
		for _, rule := range o.Spec.GetJwtRules() {
			policy.Issuers = append(policy.Issuers, issuer(rule))
		}
	}
	for _, o := range authorizations {
		a := route.Authorization{Name: o.String(), Action: route.Action(o.Spec.GetAction().String())}
		a.DryRun, _ = strconv.ParseBool(o.Annotations["istio.io/dry-run"])
		if o.Invalid != nil && !a.DryRun {
			denyAll(o.String())
			continue
		}
		if a.Action == route.Custom {
			a.Provider = mesh.authorizer(o.Spec.GetProvider().GetName())
		}
		for _, rule := range o.Spec.GetRules() {
			a.Rules = append(a.Rules, accessRule(rule, o.Namespace, mesh))
		}
		policy.Authorizations = append(policy.Authorizations, a)
	}
	return policy
}

// NeedsHTTP reports whether a connection alone is not enough to enforce a policy.
func NeedsHTTP(spec *security.AuthorizationPolicy) bool {
	return spec.GetAction() == security.AuthorizationPolicy_CUSTOM ||
		slices.ContainsFunc(conditionsOf(spec), func(c route.Condition) bool { return access.NeedsHTTP(c.Key) })
}

func conditionsOf(spec *security.AuthorizationPolicy) (all route.Conditions) {
	for _, written := range spec.GetRules() {
		rule := accessRule(written, "", MeshConfig{})
		all = slices.Concat(all, slices.Concat(rule.From...), slices.Concat(rule.To...), rule.When)
	}
	return all
}

func accessRule(written *security.Rule, namespace string, mesh MeshConfig) (rule route.AccessRule) {
	add := func(to *route.Conditions, key string, values, notValues []string) {
		if len(values)+len(notValues) > 0 {
			*to = append(*to, route.Condition{Key: key, Values: mesh.expand(key, values, namespace), NotValues: mesh.expand(key, notValues, namespace)})
		}
	}
	for _, from := range written.GetFrom() {
		s, all := from.GetSource(), route.Conditions{}
		add(&all, "source.principal", s.GetPrincipals(), s.GetNotPrincipals())
		add(&all, "request.auth.principal", s.GetRequestPrincipals(), s.GetNotRequestPrincipals())
		add(&all, "source.namespace", s.GetNamespaces(), s.GetNotNamespaces())
		add(&all, "source.serviceAccount", s.GetServiceAccounts(), s.GetNotServiceAccounts())
		add(&all, "source.ip", s.GetIpBlocks(), s.GetNotIpBlocks())
		add(&all, "remote.ip", s.GetRemoteIpBlocks(), s.GetNotRemoteIpBlocks())
		add(&all, route.KeyTrustDomain, s.GetTrustDomains(), s.GetNotTrustDomains())
		rule.From = append(rule.From, all)
	}
	for _, to := range written.GetTo() {
		o, all := to.GetOperation(), route.Conditions{}
		add(&all, route.KeyHost, o.GetHosts(), o.GetNotHosts())
		add(&all, "destination.port", o.GetPorts(), o.GetNotPorts())
		add(&all, route.KeyMethod, o.GetMethods(), o.GetNotMethods())
		add(&all, route.KeyPath, o.GetPaths(), o.GetNotPaths())
		rule.To = append(rule.To, all)
	}
	for _, when := range written.GetWhen() {
		add(&rule.When, when.GetKey(), when.GetValues(), when.GetNotValues())
	}
	return rule
}

// expand gives an account its namespace, and a trust domain its own name.
func (m MeshConfig) expand(key string, values []string, namespace string) (all []string) {
	for _, value := range values {
		switch {
		case key == "source.serviceAccount" && !strings.Contains(value, "/"):
			value = namespace + "/" + value
		case key == "source.principal", key == route.KeyTrustDomain:
			value = m.Localize(value)
		}
		all = append(all, value)
	}
	return all
}

func issuer(rule *security.JWTRule) route.Issuer {
	i := route.Issuer{
		Name: rule.GetIssuer(), Audiences: rule.GetAudiences(), JWKS: rule.GetJwks(), JWKSURI: rule.GetJwksUri(), Timeout: rule.GetTimeout().AsDuration(),
		Params: rule.GetFromParams(), Cookies: rule.GetFromCookies(), Forward: rule.GetForwardOriginalToken(),
		PayloadHeader: rule.GetOutputPayloadToHeader(), SpaceDelimited: rule.GetSpaceDelimitedClaims(), Required: rule.GetPresence() == security.JWTRule_REQUIRED,
	}
	for _, h := range rule.GetFromHeaders() {
		i.Headers = append(i.Headers, route.Header{Name: h.GetName(), Value: h.GetPrefix()})
	}
	for _, h := range rule.GetOutputClaimToHeaders() {
		i.ClaimHeaders = append(i.ClaimHeaders, route.Header{Name: h.GetHeader(), Value: h.GetClaim()})
	}
	return i
}
