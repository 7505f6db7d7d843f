package rbac

import (
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/component-helpers/auth/rbac/validation"
)

// Sets of verbs, which can be joined with +.
const (
	read   = "get list watch "
	change = "update patch "
	manage = read + change + "create delete "
	write  = change + "create delete deletecollection "
)

// The API groups.
const (
	core           = ""
	admission      = "admissionregistration.k8s.io"
	apps           = "apps"
	batch          = "batch"
	authentication = "authentication.k8s.io"
	authorization  = "authorization.k8s.io"
	certificates   = "certificates.k8s.io"
	coordination   = "coordination.k8s.io"
	discovery      = "discovery.k8s.io"
	networking     = "networking.k8s.io"
	devices        = "resource.k8s.io"
	storage        = "storage.k8s.io"
)

type rules = []rbacv1.PolicyRule

// allow makes a rule from words separated by spaces.
func allow(verbs, group, resources string, names ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{Verbs: strings.Fields(verbs), APIGroups: []string{group}, Resources: strings.Fields(resources), ResourceNames: names}
}

func allowPaths(verbs, paths string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{Verbs: strings.Fields(verbs), NonResourceURLs: strings.Fields(paths)}
}

func everything() rules { return rules{allow("*", "*", "*"), allowPaths("*", "*")} }

func recordEvents() rbacv1.PolicyRule {
	rule := allow(change+"create", core, "events")
	rule.APIGroups = append(rule.APIGroups, "events.k8s.io")
	return rule
}

// A Policy is a set of roles and bindings.
type Policy struct {
	ClusterRoles    []*rbacv1.ClusterRole
	ClusterBindings []*rbacv1.ClusterRoleBinding
	Roles           []*rbacv1.Role
	Bindings        []*rbacv1.RoleBinding
}

// Defaults returns the policy that every cluster has.
func Defaults() Policy {
	var p Policy
	p.addUserRoles()
	p.addComponentRoles()
	p.addNamespacedRoles()
	for name, granted := range controllerRoles() {
		p.add("system:controller:"+name, append(granted, recordEvents()), system(name))
	}
	slices.SortFunc(p.ClusterRoles, func(a, b *rbacv1.ClusterRole) int { return strings.Compare(a.Name, b.Name) })
	for _, role := range p.ClusterRoles {
		if role.AggregationRule != nil {
			role.Rules = aggregate(role, p.ClusterRoles)
		}
	}
	return p
}

// subjects takes the names of users, of service accounts as users, and of
// groups, which are marked by asGroup.
func subjects(names []string) (all []rbacv1.Subject) {
	for _, name := range names {
		subject := rbacv1.Subject{APIGroup: rbacv1.GroupName, Kind: rbacv1.UserKind, Name: name}
		if group, ok := strings.CutPrefix(name, asGroup); ok {
			subject.Kind, subject.Name = rbacv1.GroupKind, group
		} else if namespace, account, err := serviceaccount.SplitUsername(name); err == nil {
			subject = rbacv1.Subject{Kind: rbacv1.ServiceAccountKind, Namespace: namespace, Name: account}
		}
		all = append(all, subject)
	}
	return all
}

const (
	asGroup  = "group "
	everyone = asGroup + user.AllAuthenticated
)

// system returns the user name of a service account in kube-system.
func system(account string) string {
	return serviceaccount.MakeUsername(metav1.NamespaceSystem, account)
}

// add adds a cluster role and, if it has holders, a binding of the same name.
func (p *Policy) add(name string, granted rules, holders ...string) *rbacv1.ClusterRole {
	role := &rbacv1.ClusterRole{ObjectMeta: defaultMeta("", name), Rules: granted}
	p.ClusterRoles = append(p.ClusterRoles, role)
	if len(holders) > 0 {
		p.bind(name, holders...)
	}
	return role
}

func (p *Policy) bind(role string, holders ...string) {
	p.ClusterBindings = append(p.ClusterBindings, &rbacv1.ClusterRoleBinding{
		ObjectMeta: defaultMeta("", role), Subjects: subjects(holders),
		RoleRef: rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: role},
	})
}

// addIn adds a role to a namespace, and returns its binding.
func (p *Policy) addIn(namespace, name string, granted rules, holders ...string) *rbacv1.RoleBinding {
	binding := &rbacv1.RoleBinding{
		ObjectMeta: defaultMeta(namespace, name), Subjects: subjects(holders),
		RoleRef: rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: name},
	}
	p.Roles, p.Bindings = append(p.Roles, &rbacv1.Role{ObjectMeta: defaultMeta(namespace, name), Rules: granted}), append(p.Bindings, binding)
	return binding
}

func defaultMeta(namespace, name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Namespace: namespace, Name: name,
		Labels:      map[string]string{"kubernetes.io/bootstrapping": "rbac-defaults"},
		Annotations: map[string]string{rbacv1.AutoUpdateAnnotationKey: "true"},
	}
}

// Restore adds to a stored role or binding what its default has and it lacks,
// unless its autoupdate annotation says not to. It takes nothing away.
func Restore(stored, want metav1.Object) {
	if stored.GetAnnotations()[rbacv1.AutoUpdateAnnotationKey] == "false" {
		return
	}
	stored.SetLabels(labels.Merge(stored.GetLabels(), want.GetLabels()))
	switch stored := stored.(type) {
	case *rbacv1.ClusterRole:
		want := want.(*rbacv1.ClusterRole)
		if want.AggregationRule == nil {
			stored.Rules = withRules(stored.Rules, want.Rules)
		} else if stored.AggregationRule == nil {
			stored.AggregationRule = want.AggregationRule
		}
	case *rbacv1.Role:
		stored.Rules = withRules(stored.Rules, want.(*rbacv1.Role).Rules)
	case *rbacv1.ClusterRoleBinding:
		if want := want.(*rbacv1.ClusterRoleBinding); stored.RoleRef == want.RoleRef {
			stored.Subjects = union(stored.Subjects, want.Subjects)
		}
	case *rbacv1.RoleBinding:
		if want := want.(*rbacv1.RoleBinding); stored.RoleRef == want.RoleRef {
			stored.Subjects = union(stored.Subjects, want.Subjects)
		}
	}
}

func withRules(have, want rules) rules {
	if slices.EqualFunc(have, want, sameRule) {
		return have
	}
	_, missing := validation.Covers(have, want)
	return append(have, missing...)
}

func union(have, want []rbacv1.Subject) []rbacv1.Subject {
	for _, subject := range want {
		if !slices.Contains(have, subject) {
			have = append(have, subject)
		}
	}
	return have
}
