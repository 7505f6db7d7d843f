// Package proxyless turns a client's routes into the four xDS types that gRPC's
// own client follows, with no proxy on the path.
//
// Such a client has no mesh certificate. A destination that needs TLS therefore
// has no endpoints, and no listener is made for a server.
package proxyless

import (
	"net/netip"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"cluster.local/proa/internal/mesh/route"
	"cluster.local/proa/internal/mesh/wire"
	"cluster.local/proa/internal/mesh/wire/envoypb"
)

const (
	extensions  = "type.googleapis.com/envoy.extensions.filters."
	managerType = extensions + "network.http_connection_manager.v3.HttpConnectionManager"
	routerType  = extensions + "http.router.v3.Router"
	faultType   = extensions + "http.fault.v3.HTTPFault"
	faultFilter = "fault"
)

// Types are those that Resource makes.
var Types = []string{wire.ListenerType, wire.RouteType, wire.ClusterType, wire.EndpointType}

// A Client is the view of one namespace.
type Client struct {
	Config            *route.Config
	Namespace, Domain string
}

// Resource returns nil if there is none of that name.
func (c Client) Resource(typeURL, name string) proto.Message {
	switch chain, cluster := c.chain(name), c.cluster(name); {
	case typeURL == wire.ListenerType && chain != nil:
		return listener(name, chain.Name)
	case typeURL == wire.RouteType && chain != nil:
		return c.routes(name, chain)
	case typeURL == wire.ClusterType && cluster != nil:
		return balancing(name, cluster)
	case typeURL == wire.EndpointType && cluster != nil:
		return endpoints(name, cluster)
	}
	return nil
}

// chain finds a target, HOST:PORT, by any of the names that DNS would.
func (c Client) chain(target string) *route.Chain {
	host, port, _ := strings.Cut(strings.ToLower(target), ":")
	for _, suffix := range []string{"", "." + c.Namespace + ".svc." + c.Domain, ".svc." + c.Domain, "." + c.Domain} {
		name := host + suffix + ":" + port
		if _, ok := c.Config.Clusters[name]; !ok {
			continue
		}
		for _, l := range c.Config.Listeners {
			if i := slices.IndexFunc(l.Chains, func(chain route.Chain) bool { return chain.Name == name }); i >= 0 {
				return &l.Chains[i]
			}
		}
	}
	return nil
}

func (c Client) cluster(name string) *route.Cluster {
	if cluster, ok := c.Config.Clusters[name]; ok {
		return &cluster
	}
	return nil
}

func pack(typeURL string, message proto.Message) *anypb.Any {
	data, _ := proto.MarshalOptions{Deterministic: true}.Marshal(message) // Its text has passed as JSON, and so is UTF-8.
	return &anypb.Any{TypeUrl: typeURL, Value: data}
}

func sameStream() *envoypb.Source { return &envoypb.Source{Ads: &emptypb.Empty{}} }

func listener(name, routes string) *envoypb.Listener {
	return &envoypb.Listener{Name: name, ApiListener: &envoypb.Listener_Api{ApiListener: pack(managerType, &envoypb.ConnectionManager{
		Rds: &envoypb.ConnectionManager_Rds{ConfigSource: sameStream(), RouteConfigName: routes},
		HttpFilters: []*envoypb.ConnectionManager_Filter{
			{Name: faultFilter, TypedConfig: &anypb.Any{TypeUrl: faultType}},
			{Name: "router", TypedConfig: &anypb.Any{TypeUrl: routerType}},
		},
	})}}
}

func balancing(name string, cluster *route.Cluster) *envoypb.Cluster {
	made := &envoypb.Cluster{Name: name, Type: envoypb.Cluster_EDS, EdsClusterConfig: &envoypb.Cluster_Eds{EdsConfig: sameStream()}}
	if cluster.Hash != nil && cluster.Hash.Header != "" {
		made.LbPolicy = envoypb.Cluster_RING_HASH
	} else if cluster.Balance == route.LeastRequest {
		made.LbPolicy = envoypb.Cluster_LEAST_REQUEST
	}
	if limit := cluster.Limits.Requests; limit > 0 {
		made.CircuitBreakers = &envoypb.Cluster_Breakers{Thresholds: []*envoypb.Cluster_Threshold{{MaxRequests: wrapperspb.UInt32(uint32(limit))}}}
	}
	return made
}

func endpoints(name string, cluster *route.Cluster) *envoypb.LoadAssignment {
	group := &envoypb.LoadAssignment_Group{Locality: &emptypb.Empty{}, LoadBalancingWeight: wrapperspb.UInt32(1)}
	for _, endpoint := range cluster.Endpoints {
		if address, err := netip.ParseAddrPort(endpoint.Address); err == nil && cluster.TLS == nil && !cluster.Mutual {
			socket := &envoypb.LoadAssignment_Socket{Address: address.Addr().String(), PortValue: uint32(address.Port())}
			group.LbEndpoints = append(group.LbEndpoints, &envoypb.LoadAssignment_Member{Endpoint: &envoypb.LoadAssignment_Endpoint{Address: &envoypb.LoadAssignment_Address{SocketAddress: socket}}})
		}
	}
	assignment := &envoypb.LoadAssignment{ClusterName: name}
	if len(group.LbEndpoints) > 0 {
		assignment.Endpoints = append(assignment.Endpoints, group)
	}
	return assignment
}
