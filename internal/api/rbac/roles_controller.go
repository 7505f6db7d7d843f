package rbac

import rbacv1 "k8s.io/api/rbac/v1"

// runs is what a controller needs of the kind that it is in charge of.
func runs(group, resource string) rbacv1.PolicyRule {
	return allow(read+change, group, resource+" "+resource+"/status "+resource+"/finalizers")
}

// controllerRoles returns what each service account of the stock
// kube-controller-manager may do, beside recording events.
func controllerRoles() map[string]rules {
	var (
		seePods, ownPods = allow(read, core, "pods"), allow(manage, core, "pods")
		seeNodes         = allow(read, core, "nodes")
		markPods         = allow(change, core, "pods/status")
		holdPods         = allow("update", core, "pods/finalizers")
		ownRevisions     = allow(manage, apps, "controllerrevisions")
		ownSlices        = allow(manage, discovery, "endpointslices")
		seeVolumes       = allow(read, core, "persistentvolumeclaims persistentvolumes")
	)
	const claims, volumes = "persistentvolumeclaims", "persistentvolumes"
	return map[string]rules{
		// Workloads.
		"cronjob-controller":            {runs(batch, "cronjobs"), allow(manage, batch, "jobs"), allow("list watch delete", core, "pods")},
		"daemon-set-controller":         {runs(apps, "daemonsets"), ownPods, ownRevisions, seeNodes, allow("create", core, "pods/binding")},
		"deployment-controller":         {runs(apps, "deployments"), allow(manage, apps, "replicasets"), allow(read+"update", core, "pods")},
		"job-controller":                {runs(batch, "jobs"), ownPods},
		"replicaset-controller":         {runs(apps, "replicasets"), ownPods},
		"replication-controller":        {runs(core, "replicationcontrollers"), ownPods},
		"statefulset-controller":        {runs(apps, "statefulsets"), ownPods, holdPods, ownRevisions, allow(manage, core, claims)},
		"ttl-after-finished-controller": {allow(read+"delete", batch, "jobs")},
		"disruption-controller": {
			runs("policy", "poddisruptionbudgets"), markPods, allow("get", "*", "*/scale"),
			allow(read, apps, "deployments replicasets statefulsets"), allow(read, core, "replicationcontrollers"),
		},
		"horizontal-pod-autoscaler": {
			runs("autoscaling", "horizontalpodautoscalers"), seePods, allow("get update", "*", "*/scale"),
			allow(read, "metrics.k8s.io", "pods"), allow(read, "custom.metrics.k8s.io", "*"), allow(read, "external.metrics.k8s.io", "*"),
		},

		// Nodes and the network.
		"node-controller":                   {runs(core, "nodes"), markPods, allow(read+"delete", core, "nodes pods")},
		"ttl-controller":                    {allow(read+change, core, "nodes")},
		"route-controller":                  {seeNodes, allow("patch", core, "nodes/status")},
		"service-controller":                {seeNodes, allow(read, core, "services"), allow(change, core, "services/status")},
		"service-cidrs-controller":          {runs(networking, "servicecidrs"), allow(read, networking, "ipaddresses")},
		"endpoint-controller":               {allow(read, core, "pods services"), allow(manage, core, "endpoints")},
		"endpointslice-controller":          {ownSlices, allow(read, core, "nodes pods services"), allow("update", core, "services/finalizers")},
		"endpointslicemirroring-controller": {ownSlices, allow(read, core, "endpoints services"), allow("update", core, "endpoints/finalizers services/finalizers")},

		// Volumes and devices.
		"attachdetach-controller": {
			seeVolumes, seePods, seeNodes, allow(change, core, "nodes/status"),
			allow(read+"create delete", storage, "volumeattachments"), allow(read, storage, "csidrivers csinodes"),
		},
		"persistent-volume-binder": {
			runs(core, claims), runs(core, volumes), seeNodes, allow(read+"create delete", core, "pods "+volumes),
			allow(read, storage, "storageclasses"), allow("watch", core, "events"),
		},
		"ephemeral-volume-controller":                 {seePods, holdPods, allow(read+"create", core, claims)},
		"expand-controller":                           {seeVolumes, allow(change, core, volumes+" "+claims+"/status")},
		"pv-protection-controller":                    {allow(read+change, core, volumes)},
		"pvc-protection-controller":                   {runs(core, claims), seePods},
		"volumeattributesclass-protection-controller": {seeVolumes, allow(read+change, storage, "volumeattributesclasses")},
		"selinux-warning-controller":                  {seeVolumes, seePods, allow(read, storage, "csidrivers")},
		"resource-claim-controller":                   {seePods, markPods, holdPods, allow(manage, devices, "resourceclaims resourceclaims/status resourceclaims/binding")},
		"device-taint-eviction-controller": {
			markPods, allow(read+"delete", core, "pods"), runs(devices, "devicetaintrules"), allow(read, devices, "deviceclasses resourceclaims resourceslices"),
		},

		// Housekeeping.
		"generic-garbage-collector":           {allow(read+change+"delete", "*", "*")},
		"namespace-controller":                {allow(read+"delete deletecollection", "*", "*"), allow("update", core, "namespaces/finalize namespaces/status")},
		"pod-garbage-collector":               {seeNodes, markPods, allow(read+"delete", core, "pods")},
		"resourcequota-controller":            {allow("list watch", "*", "*"), allow("update", core, "resourcequotas/status")},
		"storage-version-migrator-controller": {allow("list patch", "*", "*"), runs("storagemigration.k8s.io", "storageversionmigrations")},

		// Identity and policy.
		"service-account-controller":                  {allow("create", core, "serviceaccounts")},
		"root-ca-cert-publisher":                      {allow("create update", core, "configmaps")},
		"clusterrole-aggregation-controller":          {allow(read+change+"escalate", rbacv1.GroupName, "clusterroles")},
		"validatingadmissionpolicy-status-controller": {allow(read, admission, "validatingadmissionpolicies"), allow(change+"get", admission, "validatingadmissionpolicies/status")},
		"legacy-service-account-token-cleaner": {
			allow("patch delete", core, "secrets"), allow("get", core, "configmaps", "kube-apiserver-legacy-service-account-token-tracking"),
		},
		"kube-apiserver-serving-clustertrustbundle-publisher": {
			allow(manage, certificates, "clustertrustbundles"), allow("attest", certificates, "signers", "kubernetes.io/kube-apiserver-serving"),
		},
		"certificate-controller": {
			allow(read+"delete", certificates, "certificatesigningrequests"),
			allow("update", certificates, "certificatesigningrequests/approval certificatesigningrequests/status"),
			allow("approve", certificates, "signers", "kubernetes.io/kube-apiserver-client-kubelet"),
			allow("sign", certificates, "signers", "kubernetes.io/*"),
			allow("create", authorization, "subjectaccessreviews"),
		},
	}
}
