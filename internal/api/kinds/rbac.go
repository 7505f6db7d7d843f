package kinds

import (
	"cmp"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"

	"cluster.local/proa/internal/api/check"
)

// pathSegment allows any name that fits in a URL, such as system:node.
func pathSegment(name string, prefix bool) []string {
	if prefix {
		return content.IsPathSegmentPrefix(name)
	}
	return content.IsPathSegmentName(name)
}

func roles() row {
	return kind[*rbacv1.Role]{
		Plural: "roles", Name: pathSegment, CreateOnUpdate: true,
		Validate: func(f check.Field, r *rbacv1.Role) { validateRules(f.At("rules"), r.Rules, true) },
		Columns:  nameAndDate[*rbacv1.Role](),
	}
}

func clusterRoles() row {
	return kind[*rbacv1.ClusterRole]{
		Plural: "clusterroles", ClusterScoped: true, Name: pathSegment, CreateOnUpdate: true,
		Validate: validateClusterRole,
		Columns:  nameAndDate[*rbacv1.ClusterRole](),
	}
}

func roleBindings() row {
	return bindingKind("rolebindings", false, func(b *rbacv1.RoleBinding) (*rbacv1.RoleRef, []rbacv1.Subject) { return &b.RoleRef, b.Subjects })
}

func clusterRoleBindings() row {
	return bindingKind("clusterrolebindings", true, func(b *rbacv1.ClusterRoleBinding) (*rbacv1.RoleRef, []rbacv1.Subject) {
		return &b.RoleRef, b.Subjects
	})
}

func validateClusterRole(f check.Field, r *rbacv1.ClusterRole) {
	validateRules(f.At("rules"), r.Rules, false)
	if r.AggregationRule == nil {
		return
	}
	at := f.At("aggregationRule", "clusterRoleSelectors")
	if len(r.AggregationRule.ClusterRoleSelectors) == 0 {
		at.Required("at least one clusterRoleSelector required if aggregationRule is non-nil")
	}
	for i, selector := range r.AggregationRule.ClusterRoleSelectors {
		at.Index(i).Selector(&selector)
	}
}

func validateRules(f check.Field, rules []rbacv1.PolicyRule, namespaced bool) {
	for i, rule := range rules {
		at := f.Index(i)
		if len(rule.Verbs) == 0 {
			at.At("verbs").Required("verbs must contain at least one value")
		}
		if len(rule.NonResourceURLs) > 0 {
			if namespaced {
				at.At("nonResourceURLs").Invalid(rule.NonResourceURLs, "namespaced rules cannot apply to non-resource URLs")
			}
			if len(rule.APIGroups)+len(rule.Resources)+len(rule.ResourceNames) > 0 {
				at.At("nonResourceURLs").Invalid(rule.NonResourceURLs, "rules cannot apply to both regular resources and non-resource URLs")
			}
			continue
		}
		if len(rule.APIGroups) == 0 {
			at.At("apiGroups").Required("resource rules must supply at least one api group")
		}
		if len(rule.Resources) == 0 {
			at.At("resources").Required("resource rules must supply at least one resource")
		}
	}
}

// bindingKind returns the row of either kind of binding; parts takes one apart.
func bindingKind[T object](plural string, clusterScoped bool, parts func(T) (*rbacv1.RoleRef, []rbacv1.Subject)) row {
	roleOf := func(b T) *rbacv1.RoleRef { role, _ := parts(b); return role }
	subjects := func(title, subjectKind string) column[T] {
		return text(title, func(b T) string { _, all := parts(b); return subjectNames(all, subjectKind) }).wide()
	}
	return kind[T]{
		Plural: plural, ClusterScoped: clusterScoped, Name: pathSegment, CreateOnUpdate: true,
		Default: func(b T) { defaultBinding(parts(b)) },
		Validate: func(f check.Field, b T) {
			role, all := parts(b)
			validateBinding(f, role, all, clusterScoped)
		},
		ValidateUpdate: func(f check.Field, b, old T) {
			if *roleOf(b) != *roleOf(old) {
				f.At("roleRef").Invalid(roleOf(b), "cannot change roleRef")
			}
		},
		Columns: columns(
			text("Role", func(b T) string { return roleOf(b).Kind + "/" + roleOf(b).Name }),
			subjects("Users", rbacv1.UserKind), subjects("Groups", rbacv1.GroupKind), subjects("ServiceAccounts", rbacv1.ServiceAccountKind)),
	}
}

func defaultBinding(role *rbacv1.RoleRef, subjects []rbacv1.Subject) {
	role.APIGroup = cmp.Or(role.APIGroup, rbacv1.GroupName)
	for i := range subjects {
		if s := &subjects[i]; s.Kind == rbacv1.UserKind || s.Kind == rbacv1.GroupKind {
			s.APIGroup = cmp.Or(s.APIGroup, rbacv1.GroupName)
		}
	}
}

func validateBinding(f check.Field, role *rbacv1.RoleRef, subjects []rbacv1.Subject, clusterScoped bool) {
	roleKinds := []string{"ClusterRole"}
	if !clusterScoped {
		roleKinds = append(roleKinds, "Role")
	}
	check.OneOf(f.At("roleRef", "apiGroup"), role.APIGroup, rbacv1.GroupName)
	check.OneOf(f.At("roleRef", "kind"), role.Kind, roleKinds...)
	f.At("roleRef", "name").Must(role.Name, content.IsPathSegmentName)
	for i, s := range subjects {
		at := f.At("subjects").Index(i)
		at.At("name").Present(s.Name)
		check.OneOf(at.At("kind"), s.Kind, rbacv1.ServiceAccountKind, rbacv1.UserKind, rbacv1.GroupKind)
		switch s.Kind {
		case rbacv1.ServiceAccountKind:
			at.At("name").May(s.Name, check.DNSSubdomain)
			check.OneOf(at.At("apiGroup"), s.APIGroup, "")
			if clusterScoped {
				at.At("namespace").Present(s.Namespace)
			}
		case rbacv1.UserKind, rbacv1.GroupKind:
			check.OneOf(at.At("apiGroup"), s.APIGroup, rbacv1.GroupName)
		}
	}
}

func subjectNames(subjects []rbacv1.Subject, subjectKind string) string {
	var names []string
	for _, s := range subjects {
		if s.Kind == subjectKind && s.Kind == rbacv1.ServiceAccountKind {
			names = append(names, s.Namespace+"/"+s.Name)
		} else if s.Kind == subjectKind {
			names = append(names, s.Name)
		}
	}
	return strings.Join(names, ", ")
}
