// Package wire names the messages that the mesh's processes exchange.
//
// The .proto files below it declare the fields that proa uses, under the
// numbers that Istio and Envoy give them, so the bytes are theirs. To
// regenerate, install protoc with its standard imports (Debian:
// protobuf-compiler, libprotobuf-dev) and protoc-gen-go, and run go generate.
package wire

//go:generate protoc --proto_path=../.. --go_out=../.. --go_opt=paths=source_relative mesh/wire/workloadpb/workload.proto mesh/wire/securitypb/authorization.proto mesh/wire/zdspb/zds.proto mesh/wire/xdspb/discovery.proto mesh/wire/envoypb/envoy.proto

// The xDS resource types.
const (
	AddressType       = "type.googleapis.com/istio.workload.Address"
	AuthorizationType = "type.googleapis.com/istio.security.Authorization"
	TrustType         = "type.googleapis.com/istio.security.Trust"
	RoutesType        = "type.googleapis.com/proa.xds.Routes"

	ListenerType = "type.googleapis.com/envoy.config.listener.v3.Listener"
	RouteType    = "type.googleapis.com/envoy.config.route.v3.RouteConfiguration"
	ClusterType  = "type.googleapis.com/envoy.config.cluster.v3.Cluster"
	EndpointType = "type.googleapis.com/envoy.config.endpoint.v3.ClusterLoadAssignment"
)

// GatewayRoutes names the Routes of a gateway or a waypoint.
const GatewayRoutes = "gateway"

// SidecarScope names a sidecar's route.Scope. Its other Routes are named for their Service and port.
const SidecarScope = "scope"

// RootNamespace holds what applies to the whole mesh.
const RootNamespace = "istio-system"

// WorkloadName returns the name of a pod's Address resource.
func WorkloadName(namespace, pod string) string { return "Kubernetes//Pod/" + namespace + "/" + pod }
