package rbac

import (
	"context"
	"fmt"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/component-helpers/auth/rbac/validation"

	"cluster.local/proa/internal/semantic"
)

// CheckGrant returns an error if, by writing obj, the user would hand out a
// permission that they neither hold nor may delegate. old is nil for a new
// object. An update that leaves the grant as it is, such as the removal of a
// finalizer, needs no authority.
func (a *Authorizer) CheckGrant(ctx context.Context, who user.Info, obj, old runtime.Object) error {
	if isMaster(who) {
		return nil
	}
	switch o := obj.(type) {
	case *rbacv1.Role:
		if was, ok := old.(*rbacv1.Role); ok && semantic.Equal(was.Rules, o.Rules) {
			return nil
		}
		return a.checkRole(ctx, who, "roles", o.Namespace, o.Name, o.Rules)
	case *rbacv1.ClusterRole:
		// Labels count, since they decide which roles aggregate this one.
		was, ok := old.(*rbacv1.ClusterRole)
		if ok && semantic.Equal(was.Rules, o.Rules) && semantic.Equal(was.AggregationRule, o.AggregationRule) && semantic.Equal(was.Labels, o.Labels) {
			return nil
		}
		if o.AggregationRule != nil || ok && was.AggregationRule != nil {
			return a.checkRole(ctx, who, "clusterroles", "", o.Name, everything())
		}
		return a.checkRole(ctx, who, "clusterroles", "", o.Name, o.Rules)
	case *rbacv1.RoleBinding, *rbacv1.ClusterRoleBinding:
		b, was := asBinding(obj), asBinding(old)
		if was.role == b.role && semantic.Equal(was.subjects, b.subjects) {
			return nil
		}
		return a.checkBinding(ctx, who, b)
	}
	return nil
}

func (a *Authorizer) checkRole(ctx context.Context, who user.Info, resource, namespace, name string, rules []rbacv1.PolicyRule) error {
	if a.may(ctx, who, "escalate", resource, namespace, name) {
		return nil
	}
	return a.checkHeld(who, namespace, rules)
}

func (a *Authorizer) checkBinding(ctx context.Context, who user.Info, b binding) error {
	if a.may(ctx, who, "bind", strings.ToLower(b.role.Kind)+"s", b.namespace, b.role.Name) {
		return nil
	}
	rules, err := a.roleRules(b.role, b.namespace)
	if err != nil {
		return err
	}
	return a.checkHeld(who, b.namespace, rules)
}

func (a *Authorizer) may(ctx context.Context, who user.Info, verb, resource, namespace, name string) bool {
	decision, _, err := a.Authorize(ctx, authorizer.AttributesRecord{
		User: who, Verb: verb, ResourceRequest: true,
		APIGroup: rbacv1.GroupName, Resource: resource, Namespace: namespace, Name: name,
	})
	return err == nil && decision == authorizer.DecisionAllow
}

func (a *Authorizer) checkHeld(who user.Info, namespace string, rules []rbacv1.PolicyRule) error {
	held, missing := validation.Covers(a.Rules(who, namespace), rules)
	if held {
		return nil
	}
	var lines strings.Builder
	for _, rule := range missing {
		if len(rule.NonResourceURLs) > 0 {
			fmt.Fprintf(&lines, "\n{NonResourceURLs:%q, Verbs:%q}", rule.NonResourceURLs, rule.Verbs)
		} else {
			fmt.Fprintf(&lines, "\n{APIGroups:%q, Resources:%q, Verbs:%q}", rule.APIGroups, rule.Resources, rule.Verbs)
		}
	}
	return fmt.Errorf("user %q (groups=%q) is attempting to grant RBAC permissions not currently held:%s", who.GetName(), who.GetGroups(), lines.String())
}
