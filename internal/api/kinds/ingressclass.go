package kinds

import (
	"cmp"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/api/check"
)

func ingressClasses() row {
	type class = networkingv1.IngressClass
	return kind[*class]{
		Plural: "ingressclasses", ClusterScoped: true,
		Generation: specOf[*class],
		Default: func(c *class) {
			if p := c.Spec.Parameters; p != nil {
				p.Scope = cmp.Or(p.Scope, new(networkingv1.IngressClassParametersReferenceScopeCluster))
			}
		},
		Validate: validateIngressClass,
		ValidateUpdate: func(f check.Field, c, old *class) {
			check.Immutable(f.At("spec", "controller"), c.Spec.Controller, old.Spec.Controller)
		},
		Columns: columns(
			text("Controller", func(c *class) string { return c.Spec.Controller }),
			text("Parameters", func(c *class) string {
				p := c.Spec.Parameters
				if p == nil {
					return orNone("")
				}
				return strings.TrimSuffix(p.Kind+"."+ptr.Deref(p.APIGroup, ""), ".") + "/" + p.Name
			})),
	}
}

func validateIngressClass(f check.Field, c *networkingv1.IngressClass) {
	f.Add(validation.IsDomainPrefixedPath(f.At("spec", "controller").Path(), c.Spec.Controller)...)
	f.At("spec", "controller").MaxLength(c.Spec.Controller, 250)
	f, p := f.At("spec", "parameters"), c.Spec.Parameters
	if p == nil {
		return
	}
	validateTypedReference(f, p.APIGroup, p.Kind, p.Name)
	const namespaced = networkingv1.IngressClassParametersReferenceScopeNamespace
	if check.OneOf(f.At("scope"), *p.Scope, networkingv1.IngressClassParametersReferenceScopeCluster, namespaced) &&
		f.At("namespace").SetIf(p.Namespace != nil, *p.Scope == namespaced, "scope is Namespace") {
		f.At("namespace").Is(*p.Namespace, check.DNSLabel)
	}
}
