package rbac

import (
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/user"
)

const aggregateTo = "rbac.authorization.k8s.io/aggregate-to-"

// addUserRoles adds the roles meant for people and their workloads.
func (p *Policy) addUserRoles() {
	p.add("cluster-admin", everything(), asGroup+user.SystemPrivilegedGroup)
	p.addAggregated("view", "edit", rules{
		allow(read, core, "bindings configmaps endpoints events limitranges namespaces namespaces/status persistentvolumeclaims persistentvolumeclaims/status "+
			"pods pods/log pods/status replicationcontrollers replicationcontrollers/scale replicationcontrollers/status "+
			"resourcequotas resourcequotas/status serviceaccounts services services/status"),
		allow(read, apps, "controllerrevisions daemonsets daemonsets/status deployments deployments/scale deployments/status "+
			"replicasets replicasets/scale replicasets/status statefulsets statefulsets/scale statefulsets/status"),
		allow(read, batch, "cronjobs cronjobs/status jobs jobs/status"),
		allow(read, "autoscaling", "horizontalpodautoscalers horizontalpodautoscalers/status"),
		allow(read, "policy", "poddisruptionbudgets poddisruptionbudgets/status"),
		allow(read, "events.k8s.io", "events"),
		allow(read, discovery, "endpointslices"),
		allow(read, networking, "ingresses ingresses/status networkpolicies"),
		allow(read, devices, "resourceclaims resourceclaims/status resourceclaimtemplates"),
		allow(read, "metrics.k8s.io", "pods"),
	})
	p.addAggregated("edit", "admin", rules{
		allow(read+write, core, "pods/attach pods/exec pods/portforward pods/proxy secrets services/proxy"),
		allow(write, core, "configmaps events persistentvolumeclaims pods replicationcontrollers replicationcontrollers/scale serviceaccounts services"),
		allow("create", core, "pods/eviction serviceaccounts/token"),
		allow("impersonate", core, "serviceaccounts"),
		allow(write, apps, "daemonsets deployments deployments/scale replicasets replicasets/scale statefulsets statefulsets/scale"),
		allow(write, batch, "cronjobs jobs"),
		allow(write, "autoscaling", "horizontalpodautoscalers"),
		allow(write, "policy", "poddisruptionbudgets"),
		allow(write, "events.k8s.io", "events"),
		allow(write, networking, "ingresses networkpolicies"),
		allow(write, devices, "resourceclaims resourceclaimtemplates"),
		allow(read+write, coordination, "leases"),
	})
	p.addAggregated("admin", "", rules{
		allow("create", authorization, "localsubjectaccessreviews"),
		allow(read+write, rbacv1.GroupName, "roles rolebindings"),
	})

	const public = "/healthz /livez /readyz /version /version/"
	p.add("system:public-info-viewer", rules{allowPaths("get", public)}, everyone, asGroup+user.AllUnauthenticated)
	p.add("system:discovery", rules{allowPaths("get", public+" /api /api/* /apis /apis/* /openapi /openapi/*")}, everyone)
	p.add("system:basic-user", rules{
		allow("create", authorization, "selfsubjectaccessreviews selfsubjectrulesreviews"),
		allow("create", authentication, "selfsubjectreviews"),
	}, everyone)
	p.add("system:service-account-issuer-discovery", rules{
		allowPaths("get", "/.well-known/openid-configuration /.well-known/openid-configuration/ /openid/v1/jwks /openid/v1/jwks/"),
	}, asGroup+"system:serviceaccounts")
	p.add("system:cluster-trust-bundle-discovery", rules{allow(read, certificates, "clustertrustbundles")}, asGroup+"system:serviceaccounts")
	p.add("system:monitoring", rules{
		allowPaths("get", "/healthz /healthz/* /livez /livez/* /readyz /readyz/* /metrics /metrics/slis"),
		allow("get", core, "nodes/metrics"),
	}, asGroup+user.MonitoringGroup)
}

// addAggregated adds a role that is made of those labelled for it, beginning
// with its own rules, and is itself part of the wider role, if one is named.
func (p *Policy) addAggregated(name, wider string, own rules) {
	p.add("system:aggregate-to-"+name, own).Labels[aggregateTo+name] = "true"
	role := p.add(name, nil)
	role.AggregationRule = &rbacv1.AggregationRule{ClusterRoleSelectors: []metav1.LabelSelector{{MatchLabels: map[string]string{aggregateTo + name: "true"}}}}
	if wider != "" {
		role.Labels[aggregateTo+wider] = "true"
	}
}
