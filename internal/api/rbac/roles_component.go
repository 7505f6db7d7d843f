package rbac

import (
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/user"
)

func reviewCallers(more ...rbacv1.PolicyRule) rules {
	return append(rules{allow("create", authentication, "tokenreviews"), allow("create", authorization, "subjectaccessreviews")}, more...)
}

// NodeRules returns the most that a node may do. Nobody is bound to them: the
// node authorizer grants each node its own share.
func NodeRules() []rbacv1.PolicyRule {
	return reviewCallers(recordEvents(),
		allow("create", authorization, "localsubjectaccessreviews"),
		allow(read, core, "configmaps nodes persistentvolumeclaims pods secrets services"),
		allow("get", core, "endpoints persistentvolumeclaims/status persistentvolumes serviceaccounts"),
		allow("create", core, "nodes pods pods/eviction serviceaccounts/token"),
		allow(change, core, "nodes nodes/status persistentvolumeclaims/status pods/status"),
		allow("delete", core, "pods"),
		allow(change+"get create delete", coordination, "leases"),
		allow(read+"create", certificates, "certificatesigningrequests"),
		allow(read, certificates, "clustertrustbundles"),
		allow(read, "node.k8s.io", "runtimeclasses"),
		allow(read, storage, "csidrivers"),
		allow(change+"get create delete", storage, "csinodes"),
		allow("get", storage, "volumeattachments"),
		allow("get", devices, "resourceclaims"),
		allow("deletecollection", devices, "resourceslices"))
}

// addComponentRoles adds the roles of the cluster's parts and their add-ons.
func (p *Policy) addComponentRoles() {
	p.add("system:node", NodeRules())
	p.bind("system:node")
	// All of proa's controllers act as this one user.
	p.add(user.KubeControllerManager, reviewCallers(
		allow(read+change+"delete deletecollection", "*", "*"),
		recordEvents(),
		allow("create", core, "configmaps endpoints persistentvolumeclaims persistentvolumes pods pods/eviction secrets serviceaccounts serviceaccounts/token"),
		allow("create", apps, "controllerrevisions replicasets"),
		allow("create", batch, "jobs"),
		allow("create", coordination, "leases"),
		allow("create", discovery, "endpointslices"),
		allow("create", storage, "volumeattachments"),
		allow("create", "networking.k8s.io", "ipaddresses"),
		allow("create", devices, "resourceclaims"),
		allow("approve sign", certificates, "signers", "kubernetes.io/*"),
		allow("escalate", rbacv1.GroupName, "clusterroles"),
	), user.KubeControllerManager)
	p.add(user.KubeScheduler, reviewCallers(recordEvents(),
		allow(read, core, "namespaces nodes persistentvolumeclaims persistentvolumes pods replicationcontrollers services"),
		allow("create", core, "bindings pods/binding"),
		allow("delete", core, "pods"),
		allow(change, core, "pods/status pods/finalizers"),
		allow(read, apps, "replicasets statefulsets"),
		allow(read, "policy", "poddisruptionbudgets"),
		allow(read, storage, "csidrivers csinodes csistoragecapacities volumeattachments"),
		allow(read, devices, "deviceclasses devicetaintrules resourceslices"),
		allow(manage, devices, "resourceclaims resourceclaims/status resourceclaims/binding"),
		allow("create", coordination, "leases"),
		allow(read+"update", coordination, "leases", "kube-scheduler"),
	), user.KubeScheduler)
	p.add("system:volume-scheduler", rules{
		allow(read+change, core, "persistentvolumeclaims persistentvolumes"), allow(read, storage, "storageclasses"),
	}, user.KubeScheduler)
	p.add("system:node-proxier", rules{
		recordEvents(), allow(read, core, "endpoints nodes services"), allow(read, discovery, "endpointslices"), allow(read, networking, "servicecidrs"),
	}, user.KubeProxy)
	// A node of proa's also runs the pod network, Services, policy and DNS.
	p.add("system:proa:node", rules{
		allow(read, core, "namespaces nodes pods services"),
		allow(read, discovery, "endpointslices"),
		allow(read, networking, "ipaddresses networkpolicies servicecidrs"),
	}, asGroup+"proa:nodes")
	p.add("system:proa:mesh", rules{
		recordEvents(),
		allow(read, core, "namespaces nodes pods serviceaccounts services"),
		allow(read, core, "secrets", "cacerts"), allow(read, core, "configmaps", "istio"),
		allow(read, "networking.istio.io", "serviceentries workloadentries"), allow(read, "telemetry.istio.io", "telemetries"),
		allow(change, core, "pods/status"),
		allow(read, discovery, "endpointslices"),
		allow(read, "security.istio.io", "*"),
		allow("create", authentication, "tokenreviews"),
	}, "system:proa:mesh")
	p.add("system:proa:gateway", rules{
		recordEvents(),
		allow(read, "gateway.networking.k8s.io", "*"), allow(change, "gateway.networking.k8s.io", "*/status gateways/finalizers"),
		allow(read, "networking.istio.io", "*"), allow(read, "security.istio.io", "*"), allow(read, "telemetry.istio.io", "*"),
		allow(change, "networking.istio.io", "*/status"), allow(change, "security.istio.io", "*/status"), allow(change, core, "services/status"),
		allow(change, networking, "ingresses/status"),
		allow("create", core, "namespaces"),
		allow("create update delete", core, "serviceaccounts services"), allow("create update delete", "apps", "deployments"),
	}, "system:proa:gateway")

	p.add("system:auth-delegator", reviewCallers())
	p.add("system:kube-aggregator", rules{allow(read, core, "endpoints services"), allow(read, discovery, "endpointslices")})
	p.add("system:kube-dns", rules{allow("list watch", core, "endpoints services")}, system("kube-dns"))
	p.add("system:heapster", rules{allow(read, core, "events namespaces nodes pods")})
	p.add("system:kubelet-api-admin", rules{
		allow(read+"proxy", core, "nodes"),
		allow("*", core, "nodes/configz nodes/healthz nodes/log nodes/metrics nodes/pods nodes/proxy nodes/stats"),
	})
	p.add("system:node-problem-detector", rules{recordEvents(), allow("get", core, "nodes"), allow("patch", core, "nodes/status")})
	p.add("system:persistent-volume-provisioner", rules{
		recordEvents(), allow("watch", core, "events"), allow(read, storage, "storageclasses"),
		allow(read+"create delete", core, "persistentvolumes"), allow(read+"update", core, "persistentvolumeclaims"),
	})
	p.add("system:node-bootstrapper", rules{allow(read+"create", certificates, "certificatesigningrequests")})
	for _, kind := range []string{"nodeclient", "selfnodeclient"} {
		p.add("system:certificates.k8s.io:certificatesigningrequests:"+kind, rules{allow("create", certificates, "certificatesigningrequests/"+kind)})
	}
	for _, signer := range []string{"kube-apiserver-client", "kube-apiserver-client-kubelet", "kubelet-serving", "legacy-unknown"} {
		p.add("system:certificates.k8s.io:"+signer+"-approver", rules{allow("approve", certificates, "signers", "kubernetes.io/"+signer)})
	}
}

func (p *Policy) addNamespacedRoles() {
	const ns = metav1.NamespaceSystem
	p.addIn(ns, "extension-apiserver-authentication-reader", rules{allow(read, core, "configmaps", "extension-apiserver-authentication")},
		user.KubeControllerManager, user.KubeScheduler).Name = "system::extension-apiserver-authentication-reader"
	for _, name := range []string{"kube-controller-manager", "kube-scheduler"} {
		p.addIn(ns, "system::leader-locking-"+name, rules{allow(read+"create update", coordination, "leases leasecandidates")}, "system:"+name, system(name))
	}
	p.addIn(ns, "system:controller:cloud-provider", rules{allow(read+"create", core, "configmaps")}, system("cloud-provider"))
	p.addIn(ns, "system:controller:token-cleaner", rules{recordEvents(), allow(read+"delete", core, "secrets")}, system("token-cleaner"))
	p.addIn(ns, "system:controller:bootstrap-signer", rules{allow(read, core, "secrets")}, system("bootstrap-signer"))
	p.addIn(metav1.NamespacePublic, "system:controller:bootstrap-signer", rules{
		recordEvents(), allow(read, core, "configmaps"), allow("update", core, "configmaps", "cluster-info"),
	}, system("bootstrap-signer"))
}
