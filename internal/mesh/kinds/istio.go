package kinds

import (
	"google.golang.org/protobuf/proto"
	extensions "istio.io/api/extensions/v1alpha1"
	networking "istio.io/api/networking/v1alpha3"
	security "istio.io/api/security/v1beta1"
	telemetry "istio.io/api/telemetry/v1alpha1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"cluster.local/proa/internal/mesh/istioroute"
	"cluster.local/proa/internal/mesh/model"
)

// Istio's resources.
var (
	AuthorizationPolicies  = istioResource("security", "v1", "authorizationpolicies")
	PeerAuthentications    = istioResource("security", "v1", "peerauthentications")
	RequestAuthentications = istioResource("security", "v1", "requestauthentications")
	VirtualServices        = istioResource("networking", "v1", "virtualservices")
	DestinationRules       = istioResource("networking", "v1", "destinationrules")
	Gateways               = istioResource("networking", "v1", "gateways")
	ServiceEntries         = istioResource("networking", "v1", "serviceentries")
	WorkloadEntries        = istioResource("networking", "v1", "workloadentries")
	Sidecars               = istioResource("networking", "v1", "sidecars")
	Telemetries            = istioResource("telemetry", "v1", "telemetries")
)

func istioResource(area, version, resource string) schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: area + ".istio.io", Version: version, Resource: resource}
}

var (
	oldSecurity   = []string{"v1beta1"}
	oldNetworking = []string{"v1beta1", "v1alpha3"}
)

var istioKinds = []kind{
	{
		name: "AuthorizationPolicy", short: "ap", resource: AuthorizationPolicies, also: oldSecurity, schema: withSpec(&security.AuthorizationPolicy{}),
		columns:  []column{text("Action", ".spec.action")},
		warnings: model.AuthorizationWarnings,
	},
	{
		name: "PeerAuthentication", short: "pa", resource: PeerAuthentications, also: oldSecurity, schema: withSpec(&security.PeerAuthentication{}),
		columns:  []column{text("Mode", ".spec.mtls.mode")},
		warnings: model.AuthenticationWarnings,
	},
	{
		name: "RequestAuthentication", short: "ra", resource: RequestAuthentications, also: oldSecurity, schema: withSpec(&security.RequestAuthentication{}),
		warnings: istioroute.Warnings[*security.RequestAuthentication],
	},
	{
		name: "VirtualService", short: "vs", resource: VirtualServices, also: oldNetworking, schema: withSpec(&networking.VirtualService{}),
		warnings: istioroute.Warnings[*networking.VirtualService],
		columns:  []column{text("Gateways", ".spec.gateways"), text("Hosts", ".spec.hosts")},
	},
	{
		name: "DestinationRule", short: "dr", resource: DestinationRules, also: oldNetworking, schema: withSpec(&networking.DestinationRule{}),
		warnings: istioroute.Warnings[*networking.DestinationRule],
		columns:  []column{text("Host", ".spec.host")},
	},
	{
		name: "Gateway", short: "gw", resource: Gateways, also: oldNetworking, schema: withSpec(&networking.Gateway{}),
		warnings: istioroute.Warnings[*networking.Gateway],
	},
	{
		name: "ServiceEntry", short: "se", resource: ServiceEntries, also: oldNetworking, schema: withSpec(&networking.ServiceEntry{}),
		columns:  []column{text("Hosts", ".spec.hosts"), text("Location", ".spec.location"), text("Resolution", ".spec.resolution")},
		warnings: model.EntryWarnings,
	},
	{
		name: "WorkloadEntry", short: "we", resource: WorkloadEntries, also: oldNetworking, schema: withSpec(&networking.WorkloadEntry{}),
		columns:  []column{text("Address", ".spec.address")},
		warnings: model.WorkloadEntryWarnings,
	},
	{
		name: "WorkloadGroup", short: "wg", resource: istioResource("networking", "v1", "workloadgroups"), also: oldNetworking, schema: withSpec(&networking.WorkloadGroup{}),
		warnings: inert("registers no workloads from it; write a WorkloadEntry for each"),
	},
	{
		name: "Sidecar", resource: Sidecars, also: oldNetworking, schema: withSpec(&networking.Sidecar{}),
		warnings: istioroute.Warnings[*networking.Sidecar],
	},
	{
		name: "EnvoyFilter", resource: istioResource("networking", "v1alpha3", "envoyfilters"), schema: withAnySpec,
		warnings: inert("its proxies are not Envoy, so it has no effect"),
	},
	{
		name: "ProxyConfig", resource: istioResource("networking", "v1beta1", "proxyconfigs"), schema: withAnySpec,
		warnings: inert("its proxies are not Envoy, so it has no effect"),
	},
	{
		name: "Telemetry", short: "telemetry", resource: Telemetries, also: []string{"v1alpha1"}, schema: withSpec(&telemetry.Telemetry{}),
		warnings: istioroute.Warnings[*telemetry.Telemetry],
	},
	{
		name: "WasmPlugin", resource: istioResource("extensions", "v1alpha1", "wasmplugins"), schema: withSpec(&extensions.WasmPlugin{}),
		warnings: inert("its proxies run no WebAssembly, so it has no effect"),
	},
}

func anyObject() props { return props{Type: "object", XPreserveUnknownFields: new(true)} }

func withSpec(spec proto.Message) func() props {
	return func() props {
		return props{Type: "object", Properties: map[string]props{"spec": messageSchema(spec.ProtoReflect().Descriptor()), "status": anyObject()}}
	}
}

// withAnySpec spares every cluster the memory of a large schema that nothing reads.
func withAnySpec() props {
	return props{Type: "object", Properties: map[string]props{"spec": anyObject(), "status": anyObject()}}
}
