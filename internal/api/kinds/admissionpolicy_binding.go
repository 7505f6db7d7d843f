package kinds

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/registry/generic/registry"

	"cluster.local/proa/internal/api/check"
	"cluster.local/proa/internal/semantic"
)

func validatingAdmissionPolicyBindings() row {
	type binding = admissionv1.ValidatingAdmissionPolicyBinding
	return kind[*binding]{
		Plural: "validatingadmissionpolicybindings", Categories: []string{"api-extensions"}, ClusterScoped: true, VersionRequired: true,
		Generation: specOf[*binding],
		Default:    func(b *binding) { defaultMatch(b.Spec.MatchResources) },
		Validate: func(f check.Field, b *binding) {
			validatePolicyBinding(f.At("spec"), b.Spec.PolicyName, b.Spec.ParamRef, b.Spec.MatchResources)
			validateActions(f.At("spec", "validationActions"), b.Spec.ValidationActions)
		},
		Columns: columns(
			text("PolicyName", func(b *binding) string { return b.Spec.PolicyName }),
			text("ParamRef", func(b *binding) string { return paramRefName(b.Spec.ParamRef) })),
		Extend: guardParams("paramRef", func(ctx context.Context, r *Registry, b *binding) params {
			return boundParams(ctx, r, b.Spec.PolicyName, b.Spec.ParamRef, func(p *validatingPolicy) *admissionv1.ParamKind { return p.Spec.ParamKind })
		}),
	}
}

func mutatingAdmissionPolicyBindings() row {
	type binding = admissionv1.MutatingAdmissionPolicyBinding
	return kind[*binding]{
		Plural: "mutatingadmissionpolicybindings", Categories: []string{"api-extensions"}, ClusterScoped: true, VersionRequired: true,
		Generation: specOf[*binding],
		Default:    func(b *binding) { defaultMatch(b.Spec.MatchResources) },
		Validate: func(f check.Field, b *binding) {
			validatePolicyBinding(f.At("spec"), b.Spec.PolicyName, b.Spec.ParamRef, b.Spec.MatchResources)
			refuseDeletes(f.At("spec", "matchResources"), b.Spec.MatchResources)
		},
		Columns: columns(
			text("PolicyName", func(b *binding) string { return b.Spec.PolicyName }),
			text("ParamRef", func(b *binding) string { return paramRefName(b.Spec.ParamRef) })),
		Extend: guardParams("paramRef", func(ctx context.Context, r *Registry, b *binding) params {
			return boundParams(ctx, r, b.Spec.PolicyName, b.Spec.ParamRef, func(p *mutatingPolicy) *admissionv1.ParamKind { return p.Spec.ParamKind })
		}),
	}
}

func paramRefName(ref *admissionv1.ParamRef) string {
	switch {
	case ref == nil:
		return unset
	case ref.Name == "":
		return metav1.FormatLabelSelector(ref.Selector)
	}
	return cmp.Or(ref.Namespace, "*") + "/" + ref.Name
}

func validatePolicyBinding(f check.Field, policy string, ref *admissionv1.ParamRef, match *admissionv1.MatchResources) {
	f.At("policyName").Must(policy, check.DNSSubdomain)
	validateMatch(f.At("matchResources"), match)
	if ref == nil {
		return
	}
	f = f.At("paramRef")
	f.At("name").May(ref.Name, check.PathSegment)
	f.At("selector").Selector(ref.Selector)
	if ref.Name == "" && ref.Selector == nil {
		f.Required("one of name or selector must be specified")
	} else if ref.Name != "" && ref.Selector != nil {
		f.Forbid("name and selector are mutually exclusive", map[string]bool{"name": true, "selector": true})
	}
	check.SetAndOneOf(f.At("parameterNotFoundAction"), ref.ParameterNotFoundAction, admissionv1.AllowAction, admissionv1.DenyAction)
}

func validateActions(f check.Field, actions []admissionv1.ValidationAction) {
	check.NotEmpty(f, actions)
	check.SetOf(f, actions, admissionv1.Audit, admissionv1.Deny, admissionv1.Warn)
	if slices.Contains(actions, admissionv1.Deny) && slices.Contains(actions, admissionv1.Warn) {
		f.Invalid(actions, "must not contain both Deny and Warn")
	}
}

// params are the objects that a policy gets to read: none without a kind, and
// all of that kind without a reference.
type params struct {
	kind *admissionv1.ParamKind
	ref  *admissionv1.ParamRef
}

func boundParams[P object](ctx context.Context, r *Registry, policy string, ref *admissionv1.ParamRef, kindOf func(P) *admissionv1.ParamKind) params {
	if ref == nil {
		return params{}
	}
	// A policy that is yet to be written could be of any kind.
	anything := &admissionv1.ParamKind{APIVersion: "*/*", Kind: "*"}
	if p, err := Get[P](ctx, r, "", policy); err == nil {
		return params{cmp.Or(kindOf(p), anything), ref}
	}
	return params{anything, ref}
}

// guardParams lets nobody read through a policy what they cannot read themselves.
func guardParams[T object](name string, read func(context.Context, *Registry, T) params) func(*Registry, *resource) {
	return func(r *Registry, res *resource) {
		guard := func(ctx context.Context, obj, old runtime.Object) (registry.FinishFunc, error) {
			p := read(ctx, r, obj.(T))
			if p.kind == nil {
				return nothingToFinish, nil
			}
			if old != nil {
				if was := read(ctx, r, old.(T)); semantic.Equal(p.kind, was.kind) && semantic.Equal(p.ref, was.ref) {
					return nothingToFinish, nil
				}
			}
			if decision, _, _ := r.config.Authorizer.Authorize(ctx, p.reading(ctx)); decision != authorizer.DecisionAllow {
				return nil, apierrors.NewForbidden(res.DefaultQualifiedResource, obj.(T).GetName(),
					fmt.Errorf(`user %s must have "get" permission on the objects that spec.%s refers to`, caller(ctx).GetName(), name))
			}
			return nothingToFinish, nil
		}
		res.BeginCreate = func(ctx context.Context, obj runtime.Object, _ *metav1.CreateOptions) (registry.FinishFunc, error) {
			return guard(ctx, obj, nil)
		}
		res.BeginUpdate = func(ctx context.Context, obj, old runtime.Object, _ *metav1.UpdateOptions) (registry.FinishFunc, error) {
			return guard(ctx, obj, old)
		}
	}
}

func (p params) reading(ctx context.Context) authorizer.AttributesRecord {
	plural, _ := meta.UnsafeGuessKindToResource(schema.FromAPIVersionAndKind(p.kind.APIVersion, p.kind.Kind))
	if p.kind.Kind == "*" {
		plural.Resource = "*"
	}
	get := authorizer.AttributesRecord{User: caller(ctx), Verb: "get", ResourceRequest: true, APIGroup: plural.Group, APIVersion: plural.Version, Resource: plural.Resource}
	if p.ref != nil {
		get.Namespace, get.Name = p.ref.Namespace, p.ref.Name
	}
	return get
}
