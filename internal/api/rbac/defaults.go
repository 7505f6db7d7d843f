package rbac

import (
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/component-helpers/auth/rbac/validation"
)

const (
	read  = "get list watch "
	write = "create update patch delete deletecollection "
	core  = ""

	aggregateTo = "rbac.authorization.k8s.io/aggregate-to-"
)

// allow makes a rule from words separated by spaces.
func allow(verbs, group, resources string, names ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{Verbs: strings.Fields(verbs), APIGroups: []string{group}, Resources: strings.Fields(resources), ResourceNames: names}
}

func allowPaths(verbs, paths string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{Verbs: strings.Fields(verbs), NonResourceURLs: strings.Fields(paths)}
}

func everything() []rbacv1.PolicyRule {
	return []rbacv1.PolicyRule{allow("*", "*", "*"), allowPaths("*", "*")}
}

// DefaultRoles returns the cluster roles that every cluster has.
func DefaultRoles() []*rbacv1.ClusterRole {
	return slices.Concat(userRoles(), componentRoles())
}

func userRoles() []*rbacv1.ClusterRole {
	view := []rbacv1.PolicyRule{
		allow(read, core, "configmaps endpoints events namespaces namespaces/status pods pods/log pods/status serviceaccounts services services/status"),
		allow(read, "apps", "deployments deployments/scale deployments/status replicasets replicasets/scale replicasets/status"),
		allow(read, "discovery.k8s.io", "endpointslices"),
	}
	edit := slices.Concat(view, []rbacv1.PolicyRule{
		allow(read+write, core, "pods/attach pods/exec pods/portforward secrets"),
		allow(write, core, "configmaps events pods serviceaccounts services"),
		allow("impersonate", core, "serviceaccounts"),
		allow("create", core, "serviceaccounts/token"),
		allow(write, "apps", "deployments deployments/scale replicasets replicasets/scale"),
		allow(read+write, "coordination.k8s.io", "leases"),
	})
	admin := slices.Concat(edit, []rbacv1.PolicyRule{
		allow("create", "authorization.k8s.io", "localsubjectaccessreviews"),
		allow(read+write, rbacv1.GroupName, "roles rolebindings"),
	})
	const public = "/healthz /livez /readyz /version /version/"
	return []*rbacv1.ClusterRole{
		role("cluster-admin", everything()...),
		aggregating(role("admin", admin...), ""),
		aggregating(role("edit", edit...), "admin"),
		aggregating(role("view", view...), "edit"),
		role("system:public-info-viewer", allowPaths("get", public)),
		role("system:discovery", allowPaths("get", public+" /api /api/* /apis /apis/* /openapi /openapi/*")),
		role("system:basic-user",
			allow("create", "authorization.k8s.io", "selfsubjectaccessreviews selfsubjectrulesreviews"),
			allow("create", "authentication.k8s.io", "selfsubjectreviews")),
		role("system:auth-delegator",
			allow("create", "authentication.k8s.io", "tokenreviews"),
			allow("create", "authorization.k8s.io", "subjectaccessreviews")),
	}
}

func componentRoles() []*rbacv1.ClusterRole {
	events := allow("create update patch", core, "events")
	return []*rbacv1.ClusterRole{
		role(user.KubeControllerManager,
			allow(read+"update patch delete deletecollection", "*", "*"),
			allow("create", core, "configmaps endpoints events persistentvolumeclaims pods pods/eviction secrets serviceaccounts serviceaccounts/token"),
			allow("create", "apps", "controllerrevisions replicasets"),
			allow("create", "batch", "jobs"),
			allow("create", "coordination.k8s.io", "leases"),
			allow("approve sign", "certificates.k8s.io", "signers", "kubernetes.io/*"),
			allow("escalate", rbacv1.GroupName, "clusterroles"),
			allow("create", "discovery.k8s.io", "endpointslices")),
		role(user.KubeScheduler, events,
			allow(read, core, "namespaces nodes pods"),
			allow("create", core, "pods/binding"),
			allow("delete", core, "pods"),
			allow("update patch", core, "pods/status")),
		role("system:node", events,
			allow(read, core, "configmaps namespaces nodes pods secrets services"),
			allow("create update patch", core, "nodes"),
			allow("get update patch", core, "nodes/status pods/status"),
			allow("delete", core, "pods"),
			allow("create", core, "serviceaccounts/token"),
			allow(read, "discovery.k8s.io", "endpointslices"),
			allow("get create update patch delete", "coordination.k8s.io", "leases"),
			allow("create", "authentication.k8s.io", "tokenreviews"),
			allow("create", "authorization.k8s.io", "subjectaccessreviews")),
		role("system:proa:mesh", events,
			allow(read, core, "namespaces nodes pods serviceaccounts services"),
			allow("patch", core, "pods"),
			allow(read, "discovery.k8s.io", "endpointslices"),
			allow(read, "security.istio.io", "*"),
			allow("update patch", "security.istio.io", "*/status"),
			allow("create", "authentication.k8s.io", "tokenreviews")),
	}
}

// DefaultBindings returns the cluster role bindings that every cluster has.
func DefaultBindings() []*rbacv1.ClusterRoleBinding {
	return []*rbacv1.ClusterRoleBinding{
		bind("cluster-admin", rbacv1.GroupKind, user.SystemPrivilegedGroup),
		bind("system:public-info-viewer", rbacv1.GroupKind, user.AllAuthenticated, user.AllUnauthenticated),
		bind("system:discovery", rbacv1.GroupKind, user.AllAuthenticated),
		bind("system:basic-user", rbacv1.GroupKind, user.AllAuthenticated),
		bind(user.KubeControllerManager, rbacv1.UserKind, user.KubeControllerManager),
		bind(user.KubeScheduler, rbacv1.UserKind, user.KubeScheduler),
		bind("system:node", rbacv1.GroupKind, user.NodesGroup),
		bind("system:proa:mesh", rbacv1.UserKind, "system:proa:mesh"),
	}
}

func defaultMeta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Name:        name,
		Labels:      map[string]string{"kubernetes.io/bootstrapping": "rbac-defaults"},
		Annotations: map[string]string{rbacv1.AutoUpdateAnnotationKey: "true"},
	}
}

func role(name string, rules ...rbacv1.PolicyRule) *rbacv1.ClusterRole {
	return &rbacv1.ClusterRole{ObjectMeta: defaultMeta(name), Rules: rules}
}

// aggregating makes a role take in those labelled for it, and be part of the
// wider role, if one is named.
func aggregating(role *rbacv1.ClusterRole, wider string) *rbacv1.ClusterRole {
	role.AggregationRule = &rbacv1.AggregationRule{
		ClusterRoleSelectors: []metav1.LabelSelector{{MatchLabels: map[string]string{aggregateTo + role.Name: "true"}}},
	}
	if wider != "" {
		role.Labels[aggregateTo+wider] = "true"
	}
	return role
}

func bind(role, kind string, names ...string) *rbacv1.ClusterRoleBinding {
	b := &rbacv1.ClusterRoleBinding{
		ObjectMeta: defaultMeta(role),
		RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: role},
	}
	for _, name := range names {
		b.Subjects = append(b.Subjects, rbacv1.Subject{APIGroup: rbacv1.GroupName, Kind: kind, Name: name})
	}
	return b
}

// Restore adds to a stored default role the rules that it lacks, unless its
// autoupdate annotation says not to.
func Restore(stored, want *rbacv1.ClusterRole) {
	if stored.Annotations[rbacv1.AutoUpdateAnnotationKey] != "false" {
		_, missing := validation.Covers(stored.Rules, want.Rules)
		stored.Rules = append(stored.Rules, missing...)
	}
}
