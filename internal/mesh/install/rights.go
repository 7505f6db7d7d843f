package install

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"cluster.local/proa/internal/mesh/install/layout"
	"cluster.local/proa/internal/mesh/repair"
	"cluster.local/proa/internal/mesh/wire"
)

const reads = "get list watch"

func may(verbs, group, resources string, names ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{Verbs: strings.Fields(verbs), APIGroups: []string{group}, Resources: strings.Fields(resources), ResourceNames: names}
}

// account returns a service account with rights in the whole cluster, and in the root namespace.
func account(name string, everywhere []rbacv1.PolicyRule, atHome ...rbacv1.PolicyRule) []runtime.Object {
	subjects := []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: wire.RootNamespace, Name: name}}
	wide := metav1.ObjectMeta{Name: name + "-" + wire.RootNamespace}
	return []runtime.Object{
		&corev1.ServiceAccount{ObjectMeta: inRoot(name)},
		&rbacv1.ClusterRole{ObjectMeta: wide, Rules: everywhere},
		&rbacv1.ClusterRoleBinding{ObjectMeta: wide, Subjects: subjects, RoleRef: rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: wide.Name}},
		&rbacv1.Role{ObjectMeta: inRoot(name), Rules: atHome},
		&rbacv1.RoleBinding{ObjectMeta: inRoot(name), Subjects: subjects, RoleRef: rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: name}},
	}
}

func controlPlaneRights() []runtime.Object {
	const webhooks = "mutatingwebhookconfigurations validatingwebhookconfigurations"
	rules := []rbacv1.PolicyRule{
		may(reads, "", "pods namespaces nodes secrets configmaps"),
		may(reads+" create update delete", "", "services serviceaccounts"),
		may(reads+" create update delete", "apps", "deployments"),
		may("update", "", "services/status"),
		may("create patch", "", "events"),
		may(reads, "discovery.k8s.io", "endpointslices"),
		may(reads, "networking.k8s.io", "ingresses ingressclasses"),
		may("create", "networking.k8s.io", "ingressclasses"),
		may("update", "networking.k8s.io", "ingresses/status"),
		may("create", "gateway.networking.k8s.io", "gatewayclasses"),
		may("update", "gateway.networking.k8s.io", "gateways/finalizers"),
		may("create", "authentication.k8s.io", "tokenreviews"),
		may(reads, "admissionregistration.k8s.io", webhooks),
		may("update", "admissionregistration.k8s.io", webhooks, layout.Injector, layout.Validator),
	}
	for _, group := range meshGroups() {
		rules = append(rules, may(reads, group, "*"), may("update", group, "*/status"))
	}
	return account(layout.ControlPlane, rules,
		may("create", "", "secrets configmaps"), may("update", "", "configmaps", layout.RootConfigMap), may("get create update", "coordination.k8s.io", "leases"))
}

func agentRights(remedy repair.Remedy) []runtime.Object {
	rules := []rbacv1.PolicyRule{may(reads, "", "pods namespaces"), may("get", "", "nodes"), may("patch", "", "pods/status"), may("create", "", "events")}
	if remedy == repair.Delete {
		rules = append(rules, may("delete", "", "pods"))
	}
	return account(layout.Agent, rules, may("get", "apps", "daemonsets", layout.Agent))
}
