// Package rbac decides what a user may do, from roles and their bindings.
//
// Nothing is allowed unless a rule or the node authorizer allows it, except to
// the group system:masters. Nobody can grant more than they hold, unless they
// have the verb escalate or bind.
package rbac

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/client-go/informers"
	rbaclisters "k8s.io/client-go/listers/rbac/v1"
	"k8s.io/client-go/tools/cache"
)

const bySubject = "subject"

// An Authorizer answers from informers, so a change of policy takes effect as
// soon as its watch event arrives.
type Authorizer struct {
	roles        rbaclisters.RoleLister
	clusterRoles rbaclisters.ClusterRoleLister
	bindings     []cache.Indexer // cluster-wide, then namespaced
	synced       []cache.DoneChecker
	otherwise    authorizer.UnconditionalAuthorizer
}

// New registers the informers that the authorizer needs. What no rule allows is
// put to otherwise.
func New(factory informers.SharedInformerFactory, otherwise authorizer.UnconditionalAuthorizer) (*Authorizer, error) {
	v1 := factory.Rbac().V1()
	a := &Authorizer{
		roles: v1.Roles().Lister(), clusterRoles: v1.ClusterRoles().Lister(), otherwise: otherwise,
		synced: []cache.DoneChecker{v1.Roles().Informer().HasSyncedChecker(), v1.ClusterRoles().Informer().HasSyncedChecker()},
	}
	for _, informer := range []cache.SharedIndexInformer{v1.ClusterRoleBindings().Informer(), v1.RoleBindings().Informer()} {
		if err := informer.AddIndexers(cache.Indexers{bySubject: subjectKeys}); err != nil {
			return nil, fmt.Errorf("index role bindings: %w", err)
		}
		a.bindings, a.synced = append(a.bindings, informer.GetIndexer()), append(a.synced, informer.HasSyncedChecker())
	}
	return a, nil
}

// WaitForPolicy returns true once the policy is loaded, or false if ctx ends first.
func (a *Authorizer) WaitForPolicy(ctx context.Context) bool {
	return cache.WaitFor(ctx, "", a.synced...)
}

// Authorize implements authorizer.UnconditionalAuthorizer.
func (a *Authorizer) Authorize(ctx context.Context, request authorizer.Attributes) (authorizer.Decision, string, error) {
	if isMaster(request.GetUser()) {
		return authorizer.DecisionAllow, "", nil
	}
	for granted, rules := range a.grants(request.GetUser(), request.GetNamespace()) {
		if Allows(rules, request) {
			return authorizer.DecisionAllow, "RBAC: allowed by " + granted.String(), nil
		}
	}
	return a.otherwise.Authorize(ctx, request)
}

// Rules returns every rule that is bound to the user in a namespace, or across
// the cluster if the namespace is empty.
func (a *Authorizer) Rules(who user.Info, namespace string) []rbacv1.PolicyRule {
	var all []rbacv1.PolicyRule
	for _, rules := range a.grants(who, namespace) {
		all = append(all, rules...)
	}
	return all
}

func isMaster(who user.Info) bool {
	return slices.Contains(who.GetGroups(), user.SystemPrivilegedGroup)
}

// A binding is a RoleBinding, or without a namespace a ClusterRoleBinding.
type binding struct {
	namespace, name string
	subjects        []rbacv1.Subject
	role            rbacv1.RoleRef
}

func asBinding(obj any) binding {
	switch b := obj.(type) {
	case *rbacv1.RoleBinding:
		return binding{b.Namespace, b.Name, b.Subjects, b.RoleRef}
	case *rbacv1.ClusterRoleBinding:
		return binding{"", b.Name, b.Subjects, b.RoleRef}
	}
	return binding{}
}

func (b binding) String() string {
	if b.namespace == "" {
		return fmt.Sprintf("ClusterRoleBinding %q of %s %q", b.name, b.role.Kind, b.role.Name)
	}
	return fmt.Sprintf("RoleBinding %q of %s %q", b.name+"/"+b.namespace, b.role.Kind, b.role.Name)
}

// subjectKey is unambiguous, because neither a namespace nor a kind has a slash.
func subjectKey(namespace, kind, name string) string { return namespace + "/" + kind + "/" + name }

func subjectKeys(obj any) ([]string, error) {
	b := asBinding(obj)
	var keys []string
	for _, s := range b.subjects {
		if s.Kind == rbacv1.ServiceAccountKind {
			if s.Namespace == "" {
				s.Namespace = b.namespace
			}
			s.Kind, s.Name = rbacv1.UserKind, serviceaccount.MakeUsername(s.Namespace, s.Name)
		}
		keys = append(keys, subjectKey(b.namespace, s.Kind, s.Name))
	}
	return keys, nil
}

// grants yields the bindings that apply to a user, each with its role's rules.
func (a *Authorizer) grants(who user.Info, namespace string) iter.Seq2[binding, []rbacv1.PolicyRule] {
	scopes := []string{""}
	if namespace != "" && !strings.Contains(namespace, "/") {
		scopes = append(scopes, namespace)
	}
	return func(yield func(binding, []rbacv1.PolicyRule) bool) {
		for i, scope := range scopes {
			keys := []string{subjectKey(scope, rbacv1.UserKind, who.GetName())}
			for _, group := range who.GetGroups() {
				keys = append(keys, subjectKey(scope, rbacv1.GroupKind, group))
			}
			for _, key := range keys {
				found, _ := a.bindings[i].ByIndex(bySubject, key) // It fails only for an unknown index.
				for _, obj := range found {
					b := asBinding(obj)
					// A binding to a role that does not exist grants nothing.
					if rules, err := a.roleRules(b.role, scope); err == nil && !yield(b, rules) {
						return
					}
				}
			}
		}
	}
}

func (a *Authorizer) roleRules(ref rbacv1.RoleRef, namespace string) ([]rbacv1.PolicyRule, error) {
	if ref.Kind == "Role" {
		role, err := a.roles.Roles(namespace).Get(ref.Name)
		if err != nil {
			return nil, err
		}
		return role.Rules, nil
	}
	role, err := a.clusterRoles.Get(ref.Name)
	if err != nil {
		return nil, err
	}
	return role.Rules, nil
}

// Allows reports whether one of the rules covers a request.
func Allows(rules []rbacv1.PolicyRule, request authorizer.Attributes) bool {
	for i := range rules {
		if allows(&rules[i], request) {
			return true
		}
	}
	return false
}

func allows(rule *rbacv1.PolicyRule, request authorizer.Attributes) bool {
	if !includes(rule.Verbs, request.GetVerb()) {
		return false
	}
	if !request.IsResourceRequest() {
		return slices.ContainsFunc(rule.NonResourceURLs, func(pattern string) bool {
			prefix, wild := strings.CutSuffix(pattern, "*")
			return pattern == request.GetPath() || wild && strings.HasPrefix(request.GetPath(), prefix)
		})
	}
	if !includes(rule.APIGroups, request.GetAPIGroup()) {
		return false
	}
	if len(rule.ResourceNames) > 0 && !slices.Contains(rule.ResourceNames, request.GetName()) {
		return false
	}
	if sub := request.GetSubresource(); sub != "" {
		return includes(rule.Resources, request.GetResource()+"/"+sub) || slices.Contains(rule.Resources, "*/"+sub)
	}
	return includes(rule.Resources, request.GetResource())
}

func includes(allowed []string, value string) bool {
	return slices.Contains(allowed, value) || slices.Contains(allowed, "*")
}
