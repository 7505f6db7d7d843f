package survey

import (
	"encoding/json"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"cluster.local/proa/internal/mesh/wire"
	"cluster.local/proa/internal/mesh/wire/envoypb"
	"cluster.local/proa/internal/mesh/wire/securitypb"
	"cluster.local/proa/internal/mesh/wire/workloadpb"
	"cluster.local/proa/internal/mesh/wire/xdspb"
	"cluster.local/proa/internal/mesh/xds"
)

// A Resource is one that a proxy holds. If it is stale, its content is no longer known.
type Resource struct {
	Entry
	Name    string          `json:"name"`
	Version string          `json:"version"`
	Content json.RawMessage `json:"content,omitempty"`

	typeURL string
	message proto.Message
}

// Held returns the resources that are current, as the proxy was given them.
func (p Proxy) Held() xds.Change {
	held := xds.Change{}
	for _, r := range p.Resources {
		if r.message != nil {
			held[xds.Key{Type: r.typeURL, Name: r.Name}] = r.message
		}
	}
	return held
}

func resourceOf(entry Entry, e *xdspb.ClientConfig_Entry) Resource {
	resource := Resource{Entry: entry, Name: e.Name, Version: e.VersionInfo}
	message := map[string]proto.Message{
		wire.AddressType: &workloadpb.Address{}, wire.AuthorizationType: &securitypb.Authorization{}, wire.TrustType: &securitypb.Trust{}, wire.RoutesType: &xdspb.Routes{},
		wire.RouteType: &envoypb.RouteConfiguration{}, wire.ClusterType: &envoypb.Cluster{}, wire.EndpointType: &envoypb.LoadAssignment{},
	}[e.TypeUrl]
	if message == nil || e.XdsConfig == nil || proto.Unmarshal(e.XdsConfig.Value, message) != nil {
		return resource
	}
	resource.typeURL, resource.message = e.TypeUrl, message
	if routes, ok := message.(*xdspb.Routes); ok {
		resource.Content = routes.Json
	} else {
		resource.Content, _ = protojson.Marshal(message) // What cannot be shown is left out.
	}
	return resource
}
