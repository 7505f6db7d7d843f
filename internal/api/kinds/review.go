package kinds

import (
	"context"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/rest"

	"cluster.local/proa/internal/api/check"
)

// A review is the row of a question: it is created, answered and never stored.
type review[T object] struct {
	Plural     string
	Namespaced bool
	Validate   func(check.Field, T)
	// Answer fills in the status.
	Answer func(ctx context.Context, r *Registry, question T) error

	registry *Registry
}

func (review[T]) register(*runtime.Scheme) error { return nil }

func (v review[T]) install(r *Registry) error {
	gvk, err := kindOf(r.Scheme, v.New())
	if err == nil {
		v.registry = r
		r.serve(gvk.GroupVersion(), v.Plural, v)
	}
	return err
}

func (review[T]) New() runtime.Object { return newObject[T]() }

func (review[T]) Destroy() {}

func (v review[T]) NamespaceScoped() bool { return v.Namespaced }

func (v review[T]) GetSingularName() string { return strings.TrimSuffix(v.Plural, "s") }

func (v review[T]) Create(ctx context.Context, obj runtime.Object, admit rest.ValidateObjectFunc, _ *metav1.CreateOptions) (runtime.Object, error) {
	if v.Validate != nil {
		if errs := check.Run(func(f check.Field) { v.Validate(f, obj.(T)) }); len(errs) > 0 {
			gvk, _ := kindOf(v.registry.Scheme, obj) // install has looked it up before.
			return nil, apierrors.NewInvalid(gvk.GroupKind(), "", errs)
		}
	}
	if err := admit(ctx, obj); err != nil {
		return nil, err
	}
	member(obj, "Status").SetZero()
	return obj, v.Answer(ctx, v.registry, obj.(T))
}

// caller returns the user of a request, which authentication has always set.
func caller(ctx context.Context) user.Info {
	who, _ := request.UserFrom(ctx)
	return who
}

func tokenReviews() row {
	return review[*authenticationv1.TokenReview]{Plural: "tokenreviews", Answer: reviewToken}
}

func reviewToken(ctx context.Context, r *Registry, q *authenticationv1.TokenReview) error {
	if q.Spec.Token == "" {
		return apierrors.NewBadRequest("token is required for TokenReview in authentication")
	}
	if len(q.Spec.Audiences) > 0 {
		ctx = authenticator.WithAudiences(ctx, q.Spec.Audiences)
	}
	switch bearer, ok, err := r.Tokens.AuthenticateToken(ctx, q.Spec.Token); {
	case err != nil:
		q.Status.Error = err.Error()
	case !ok:
		q.Status.Error = "invalid bearer token"
	default:
		q.Status = authenticationv1.TokenReviewStatus{Authenticated: true, User: userInfo(bearer.User), Audiences: bearer.Audiences}
		q.Status.User.Groups = append(q.Status.User.Groups, user.AllAuthenticated)
	}
	return nil
}

func selfSubjectReviews() row {
	return review[*authenticationv1.SelfSubjectReview]{
		Plural: "selfsubjectreviews",
		Answer: func(ctx context.Context, _ *Registry, q *authenticationv1.SelfSubjectReview) error {
			q.CreationTimestamp, q.Status.UserInfo = metav1.Now(), userInfo(caller(ctx))
			return nil
		},
	}
}

func userInfo(who user.Info) authenticationv1.UserInfo {
	info := authenticationv1.UserInfo{Username: who.GetName(), UID: who.GetUID(), Groups: who.GetGroups(), Extra: map[string]authenticationv1.ExtraValue{}}
	for key, values := range who.GetExtra() {
		info.Extra[key] = values
	}
	return info
}

func subjectAccessReviews() row {
	return review[*authorizationv1.SubjectAccessReview]{
		Plural:   "subjectaccessreviews",
		Validate: func(f check.Field, q *authorizationv1.SubjectAccessReview) { validateAccessSpec(f, q.Spec) },
		Answer: func(ctx context.Context, r *Registry, q *authorizationv1.SubjectAccessReview) (err error) {
			q.Status, err = r.decide(ctx, q.Spec)
			return err
		},
	}
}

func localSubjectAccessReviews() row {
	return review[*authorizationv1.LocalSubjectAccessReview]{
		Plural: "localsubjectaccessreviews", Namespaced: true,
		Validate: func(f check.Field, q *authorizationv1.LocalSubjectAccessReview) {
			validateAccessSpec(f, q.Spec)
			if q.Spec.NonResourceAttributes != nil {
				f.At("spec", "nonResourceAttributes").Forbidden("disallowed on this kind of request")
			}
			if about := q.Spec.ResourceAttributes; about != nil && about.Namespace != q.Namespace {
				f.At("spec", "resourceAttributes", "namespace").Invalid(about.Namespace, "must match metadata.namespace")
			}
		},
		Answer: func(ctx context.Context, r *Registry, q *authorizationv1.LocalSubjectAccessReview) (err error) {
			q.Status, err = r.decide(ctx, q.Spec)
			return err
		},
	}
}

func selfSubjectAccessReviews() row {
	return review[*authorizationv1.SelfSubjectAccessReview]{
		Plural: "selfsubjectaccessreviews",
		Validate: func(f check.Field, q *authorizationv1.SelfSubjectAccessReview) {
			validateAction(f, q.Spec.ResourceAttributes, q.Spec.NonResourceAttributes)
		},
		Answer: func(ctx context.Context, r *Registry, q *authorizationv1.SelfSubjectAccessReview) (err error) {
			q.Status, err = r.decide(ctx, authorizationv1.SubjectAccessReviewSpec{
				User: caller(ctx).GetName(), Groups: caller(ctx).GetGroups(),
				ResourceAttributes: q.Spec.ResourceAttributes, NonResourceAttributes: q.Spec.NonResourceAttributes,
			})
			return err
		},
	}
}

func validateAccessSpec(f check.Field, spec authorizationv1.SubjectAccessReviewSpec) {
	validateAction(f, spec.ResourceAttributes, spec.NonResourceAttributes)
	if spec.User == "" && len(spec.Groups) == 0 {
		f.At("spec", "user").Invalid("", "at least one of user or group must be specified")
	}
}

func validateAction(f check.Field, resource *authorizationv1.ResourceAttributes, path *authorizationv1.NonResourceAttributes) {
	if (resource == nil) == (path == nil) {
		f.At("spec", "resourceAttributes").Invalid(resource, "exactly one of nonResourceAttributes or resourceAttributes must be specified")
	}
}

func (r *Registry) decide(ctx context.Context, spec authorizationv1.SubjectAccessReviewSpec) (authorizationv1.SubjectAccessReviewStatus, error) {
	action := authorizer.AttributesRecord{User: &user.DefaultInfo{Name: spec.User, Groups: spec.Groups}}
	if a := spec.ResourceAttributes; a != nil {
		action.ResourceRequest, action.Verb, action.Namespace, action.Name = true, a.Verb, a.Namespace, a.Name
		action.APIGroup, action.APIVersion, action.Resource, action.Subresource = a.Group, a.Version, a.Resource, a.Subresource
		action.FieldSelectorRequirements = equalities(a.FieldSelector)
	} else {
		action.Verb, action.Path = spec.NonResourceAttributes.Verb, spec.NonResourceAttributes.Path
	}
	decision, reason, err := r.config.Authorizer.Authorize(ctx, action)
	return authorizationv1.SubjectAccessReviewStatus{Allowed: decision == authorizer.DecisionAllow, Reason: reason}, err
}

// equalities returns the terms of a field selector on which an authorizer can
// rely. Leaving one out only widens the request that is asked about.
func equalities(selector *authorizationv1.FieldSelectorAttributes) (terms fields.Requirements) {
	if selector == nil {
		return nil
	}
	if parsed, err := fields.ParseSelector(selector.RawSelector); err == nil {
		terms = parsed.Requirements()
	}
	for _, term := range selector.Requirements {
		if term.Operator == metav1.FieldSelectorOpIn && len(term.Values) == 1 {
			terms = append(terms, fields.Requirement{Field: term.Key, Operator: selection.Equals, Value: term.Values[0]})
		}
	}
	return terms
}

func selfSubjectRulesReviews() row {
	return review[*authorizationv1.SelfSubjectRulesReview]{Plural: "selfsubjectrulesreviews", Answer: reviewRules}
}

func reviewRules(ctx context.Context, r *Registry, q *authorizationv1.SelfSubjectRulesReview) error {
	if q.Spec.Namespace == "" {
		return apierrors.NewBadRequest("no namespace on request")
	}
	for _, rule := range r.config.Authorizer.Rules(caller(ctx), q.Spec.Namespace) {
		if len(rule.NonResourceURLs) > 0 {
			q.Status.NonResourceRules = append(q.Status.NonResourceRules, authorizationv1.NonResourceRule{Verbs: rule.Verbs, NonResourceURLs: rule.NonResourceURLs})
			continue
		}
		q.Status.ResourceRules = append(q.Status.ResourceRules, authorizationv1.ResourceRule{
			Verbs: rule.Verbs, APIGroups: rule.APIGroups, Resources: rule.Resources, ResourceNames: rule.ResourceNames,
		})
	}
	return nil
}
