package openapi

import (
	"reflect"
	"slices"

	"k8s.io/kube-openapi/pkg/validation/spec"
)

const (
	listType    = "x-kubernetes-list-type"
	listMapKeys = "x-kubernetes-list-map-keys"
	mapType     = "x-kubernetes-map-type"
)

// A list merges the way its patch tags say, and is otherwise atomic. These
// tables hold the exceptions. A test compares the result with the schema that
// client-go was generated from, and names any entry that is missing.
var (
	listKeys = map[string][]string{
		"apiserverinternal.StorageVersionStatus.conditions":                {"type"},
		"apiserverinternal.StorageVersionStatus.storageVersions":           {"apiServerID"},
		"admissionregistration.ValidatingAdmissionPolicyStatus.conditions": {"type"},
		"certificates.CertificateSigningRequestStatus.conditions":          {"type"},
		"resource.AllocatedDeviceStatus.conditions":                        {"type"},
		"resource.ResourceClaimStatus.devices":                             {"driver", "device", "pool", "shareID"},

		"core.VolumeHealthStatus.healthConditions": {"status", "reason"},
		"core.Container.ports":                     {"containerPort", "protocol"},
		"core.EphemeralContainerCommon.ports":      {"containerPort", "protocol"},
		"core.PodStatus.volumeHealth":              {"name"},
		"core.PodVolumeHealth.healthConditions":    {"status", "reason"},
		"core.ResourceRequirements.claims":         {"name"},
		"core.ResourceStatus.resources":            {"resourceID"},
		"core.ServiceSpec.ports":                   {"port", "protocol"},
		"core.PodSpec.topologySpreadConstraints":   {"topologyKey", "whenUnsatisfiable"},
	}
	setLists = []string{
		"core.ContainerRestartRuleOnExitCodes.values", "core.NodeAllocatableResourceClaimStatus.containers",
		"core.NodePodPreemptionPolicy.disableResizePreemption", "core.VolumeMount.bindMountOptions", "discovery.Endpoint.addresses",
		"admissionregistration.ValidatingAdmissionPolicyBindingSpec.validationActions",
		"apiserverinternal.ServerStorageVersion.decodableVersions", "apiserverinternal.ServerStorageVersion.servedVersions",
		"batch.PodFailurePolicyOnExitCodesRequirement.values", "batch.UncountedTerminatedPods.failed", "batch.UncountedTerminatedPods.succeeded",
		"flowcontrol.NonResourcePolicyRule.nonResourceURLs", "flowcontrol.NonResourcePolicyRule.verbs", "flowcontrol.ResourcePolicyRule.apiGroups",
		"flowcontrol.ResourcePolicyRule.namespaces", "flowcontrol.ResourcePolicyRule.resources", "flowcontrol.ResourcePolicyRule.verbs",
		"resource.DeviceRequestAllocationResult.skipNodeOperations", "resource.ResourceSliceSpec.skipNodeOperations", "storage.CSIDriverSpec.volumeLifecycleModes",
	}
	atomicLists    = []string{"batch.JobStatus.conditions", "core.PodStatus.hostIPs"}
	atomicMaps     = []string{"core.PodSpec.nodeSelector", "core.ReplicationControllerSpec.selector", "core.ServiceSpec.selector", "node.Scheduling.nodeSelector"}
	granularFields = []string{"core.PersistentVolumeSpec.claimRef"}
	atomicStructs  = []string{
		"core.ConfigMapKeySelector", "core.EndpointAddress", "core.EndpointPort", "core.EvictionResponder", "core.FileKeySelector",
		"core.LocalObjectReference", "core.NodeSelector", "core.NodeSelectorTerm", "core.ObjectFieldSelector", "core.ObjectReference",
		"core.ResourceFieldSelector", "core.SecretKeySelector", "core.TypedLocalObjectReference",
		"core.ScopeSelector", "core.SecretReference", "core.TopologySelectorTerm", "networking.ServiceBackendPort",
		"admissionregistration.MatchResources", "admissionregistration.NamedRuleWithOperations", "admissionregistration.ParamKind",
		"admissionregistration.ParamRef", "admissionregistration.Variable",
		"discovery.EndpointPort", "rbac.RoleRef", "rbac.Subject",
	}

	// Apply needs the default of a list key, to match items that leave it out.
	keyDefaults = map[string]string{
		"core.ContainerPort.protocol": "TCP",
		"core.ServicePort.protocol":   "TCP",
	}

	// A field is required unless it is omitted when empty, or listed here.
	optionalFields = []string{
		"apps.ControllerRevision.revision", "apps.DaemonSetCondition.status", "apps.DaemonSetCondition.type", "apps.DeploymentCondition.status",
		"apps.DeploymentCondition.type", "apps.ReplicaSetCondition.status", "apps.ReplicaSetCondition.type", "apps.StatefulSetCondition.status",
		"apps.StatefulSetCondition.type", "apps.StatefulSetOrdinals.start", "apps.StatefulSetSpec.serviceName", "apps.StatefulSetStatus.availableReplicas",
		"authentication.TokenRequest.spec", "authentication.TokenRequestSpec.audiences", "authentication.TokenRequestSpec.boundObjectRef",
		"authentication.TokenRequestSpec.expirationSeconds", "authentication.TokenRequestStatus.expirationTimestamp",
		"authentication.TokenRequestStatus.token", "autoscaling.HorizontalPodAutoscalerStatus.currentMetrics",
		"batch.PodFailurePolicyOnPodConditionsPattern.status", "core.AzureFilePersistentVolumeSource.secretNamespace", "core.ContainerImage.names",
		"core.Event.reportingComponent", "core.Event.reportingInstance", "core.GRPCAction.service", "core.NodeRuntimeHandler.name",
		"core.ProjectedVolumeSource.sources", "core.TypedLocalObjectReference.apiGroup", "core.TypedObjectReference.apiGroup",
		"discovery.EndpointSlice.endpoints", "discovery.EndpointSlice.ports", "events.Event.metadata", "flowcontrol.FlowSchemaSpec.matchingPrecedence",
		"flowcontrol.LimitedPriorityLevelConfiguration.nominalConcurrencyShares", "flowcontrol.QueuingConfiguration.handSize",
		"flowcontrol.QueuingConfiguration.queueLengthLimit", "flowcontrol.QueuingConfiguration.queues", "networking.IngressClassParametersReference.scope",
		"networking.NetworkPolicySpec.podSelector", "policy.PodDisruptionBudgetStatus.currentHealthy", "policy.PodDisruptionBudgetStatus.desiredHealthy",
		"policy.PodDisruptionBudgetStatus.disruptionsAllowed", "policy.PodDisruptionBudgetStatus.expectedPods", "rbac.ClusterRole.rules", "rbac.Role.rules",
		"rbac.RoleRef.apiGroup", "resource.CapacityRequestPolicy.default", "resource.DeviceClaim.requests", "resource.DeviceClass.spec",
		"resource.ResourceClaim.spec", "resource.ResourceClaimSpec.devices", "resource.ResourceClaimTemplate.spec",
		"resource.ResourceClaimTemplateSpec.spec", "scheduling.PriorityClass.value", "storage.CSINodeDriver.topologyKeys",
	}
)

// mark adds to a field's schema how patches and apply treat it.
func mark(property *spec.Schema, field string, tag reflect.StructTag) {
	strategy, mergeKey := tag.Get("patchStrategy"), tag.Get("patchMergeKey")
	if strategy != "" {
		property.AddExtension("x-kubernetes-patch-strategy", strategy)
	}
	if mergeKey != "" {
		property.AddExtension("x-kubernetes-patch-merge-key", mergeKey)
	}
	if value, ok := keyDefaults[field]; ok {
		property.Default = value
	}
	if slices.Contains(atomicMaps, field) {
		property.AddExtension(mapType, "atomic")
	}
	if slices.Contains(granularFields, field) {
		property.AddExtension(mapType, "granular")
	}
	if !property.Type.Contains("array") {
		return
	}
	keys := listKeys[field]
	if keys == nil && mergeKey != "" {
		keys = []string{mergeKey}
	}
	switch {
	case slices.Contains(atomicLists, field):
		property.AddExtension(listType, "atomic")
	case keys != nil:
		property.AddExtension(listType, "map")
		property.AddExtension(listMapKeys, asJSON(keys))
	case strategy == "merge" || slices.Contains(setLists, field):
		property.AddExtension(listType, "set")
	default:
		property.AddExtension(listType, "atomic")
	}
}

// asJSON returns the list as a JSON decoder would, which is how extensions are read.
func asJSON(words []string) []any {
	list := make([]any, len(words))
	for i, word := range words {
		list[i] = word
	}
	return list
}
