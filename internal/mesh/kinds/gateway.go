package kinds

import (
	"k8s.io/apimachinery/pkg/runtime/schema"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"
	"sigs.k8s.io/gateway-api/pkg/consts"
)

const gatewayGroup = gatewayv1.GroupName

// Gateway API's resources.
var (
	GatewayClasses     = gatewayResource("v1", "gatewayclasses")
	APIGateways        = gatewayResource("v1", "gateways")
	ListenerSets       = gatewayResource("v1", "listenersets")
	HTTPRoutes         = gatewayResource("v1", "httproutes")
	GRPCRoutes         = gatewayResource("v1", "grpcroutes")
	TLSRoutes          = gatewayResource("v1", "tlsroutes")
	TCPRoutes          = gatewayResource("v1", "tcproutes")
	ReferenceGrants    = gatewayResource("v1beta1", "referencegrants")
	BackendTLSPolicies = gatewayResource("v1", "backendtlspolicies")
)

func gatewayResource(version, resource string) schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: gatewayGroup, Version: version, Resource: resource}
}

func conditionColumn(name string) column {
	return text(name, `.status.conditions[?(@.type=="`+name+`")].status`)
}

var hostnames = []column{text("Hostnames", ".spec.hostnames")}

var gatewayKinds = []kind{
	{
		name: "GatewayClass", short: "gc", resource: GatewayClasses, also: []string{"v1beta1"}, clusterScoped: true, schema: objectSchema(&gatewayv1.GatewayClass{}),
		columns: []column{text("Controller", ".spec.controllerName"), conditionColumn("Accepted")},
	},
	{
		name: "Gateway", short: "gtw", resource: APIGateways, also: []string{"v1beta1"}, schema: objectSchema(&gatewayv1.Gateway{}),
		columns: []column{text("Class", ".spec.gatewayClassName"), text("Address", ".status.addresses[*].value"), conditionColumn("Programmed")},
	},
	{
		name: "ListenerSet", short: "lset", resource: ListenerSets, schema: objectSchema(&gatewayv1.ListenerSet{}),
		columns: []column{conditionColumn("Accepted"), conditionColumn("Programmed")},
	},
	{name: "HTTPRoute", resource: HTTPRoutes, also: []string{"v1beta1"}, schema: objectSchema(&gatewayv1.HTTPRoute{}), columns: hostnames},
	{name: "GRPCRoute", resource: GRPCRoutes, schema: objectSchema(&gatewayv1.GRPCRoute{}), columns: hostnames},
	{name: "TLSRoute", resource: TLSRoutes, also: []string{"v1alpha3", "v1alpha2"}, schema: objectSchema(&gatewayv1.TLSRoute{})},
	{name: "TCPRoute", resource: TCPRoutes, also: []string{"v1alpha2"}, schema: objectSchema(&gatewayv1.TCPRoute{})},
	{
		name: "UDPRoute", resource: gatewayResource("v1", "udproutes"), schema: objectSchema(&gatewayv1.UDPRoute{}),
		warnings: inert("its gateways carry no UDP; use a Service of type LoadBalancer"),
	},
	{name: "ReferenceGrant", short: "refgrant", resource: ReferenceGrants, also: []string{"v1"}, schema: objectSchema(&gatewayv1.ReferenceGrant{})},
	{name: "BackendTLSPolicy", short: "btlspolicy", resource: BackendTLSPolicies, schema: objectSchema(&gatewayv1.BackendTLSPolicy{})},
}

// gatewayAnnotations tell clients which release and channel the definitions follow.
func gatewayAnnotations() map[string]string {
	return map[string]string{
		"api-approved.kubernetes.io":   consts.ApprovalLink,
		consts.BundleVersionAnnotation: consts.BundleVersion,
		consts.ChannelAnnotation:       "standard",
	}
}
