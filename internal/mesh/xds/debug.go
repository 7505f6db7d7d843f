package xds

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"cluster.local/proa/internal/mesh/route"
	"cluster.local/proa/internal/mesh/wire/xdspb"
)

// The questions about clients, by Istio's names. Each is answered with ClientConfigs.
const (
	DebugPrefix = "istio.io/debug"
	// Syncz lists the clients, and the state of each of their types.
	Syncz = DebugPrefix + "/syncz"
	// ConfigDump lists what the client with the given name holds.
	ConfigDump = DebugPrefix + "/config_dump"

	clientConfigType  = "type.googleapis.com/envoy.service.status.v3.ClientConfig"
	debugNonce        = "debug"
	inventoryPatience = 3 * time.Second
)

// A replica says who answered.
type replica struct{ Component, ID string }

// debug answers once. A caller sees its own namespace; one of the root namespace sees all.
func (w *watcher) debug(request *xdspb.DiscoveryRequest) error {
	if request.ResponseNonce == debugNonce { // an acknowledgement; istioctl's questions have nonces of their own
		return nil
	}
	var clients []*xdspb.ClientConfig
	switch {
	case request.TypeUrl == Syncz:
		w.locked(func() {
			for _, other := range w.visible() {
				clients = append(clients, other.summary())
			}
		})
	case request.TypeUrl == ConfigDump && len(request.ResourceNames) == 1:
		var named []*watcher
		w.locked(func() {
			named = slices.DeleteFunc(w.visible(), func(other *watcher) bool { return other.caller.ID() != request.ResourceNames[0] })
		})
		for _, other := range named {
			clients = append(clients, other.dump(w.stream.Context()))
		}
	default:
		return status.Errorf(codes.Unimplemented, "ask for %s, or for %s with one name", Syncz, ConfigDump)
	}
	self, err := json.Marshal(replica{"istiod", w.Name})
	response := &xdspb.DiscoveryResponse{TypeUrl: request.TypeUrl, VersionInfo: "1", Nonce: debugNonce, ControlPlane: &xdspb.ControlPlane{Identifier: string(self)}}
	for i := 0; i < len(clients) && err == nil; i++ {
		response.Resources = append(response.Resources, &anypb.Any{TypeUrl: clientConfigType})
		response.Resources[i].Value, err = proto.Marshal(clients[i])
	}
	if err == nil {
		w.locked(func() { w.add(response) })
	}
	return err
}

// visible needs the lock.
func (w *watcher) visible() (others []*watcher) {
	for other := range w.Store.watchers {
		if len(other.subscriptions) > 0 && w.caller.sees(other.caller) {
			others = append(others, other)
		}
	}
	return others
}

func describe(id string, metadata map[string]string) *xdspb.Node {
	node := &xdspb.Node{Id: id, Metadata: &structpb.Struct{Fields: map[string]*structpb.Value{}}}
	for key, value := range metadata {
		node.Metadata.Fields[key] = structpb.NewStringValue(value)
	}
	return node
}

// Describe returns what a status says of a client, beside its name.
func Describe(node *xdspb.Node) (namespace, kind, version string) {
	return text(node, namespaceKey), text(node, kindKey), text(node, versionKey)
}

// summary needs the lock.
func (w *watcher) summary() *xdspb.ClientConfig {
	client := &xdspb.ClientConfig{Node: describe(w.caller.ID(), map[string]string{
		clusterKey: "Kubernetes", namespaceKey: w.caller.Namespace, kindKey: w.self.kind, versionKey: w.self.version,
	})}
	for _, typeURL := range slices.Sorted(maps.Keys(w.subscriptions)) {
		sub := w.subscriptions[typeURL]
		entry := &xdspb.ClientConfig_Entry{TypeUrl: typeURL, ConfigStatus: sub.state()}
		if sub.sent != "" {
			entry.LastUpdated = timestamppb.New(sub.sentAt)
		}
		if sub.refusal != "" {
			entry.ErrorState = &xdspb.ClientConfig_Failure{Details: sub.refusal}
		}
		client.GenericXdsConfigs = append(client.GenericXdsConfigs, entry)
	}
	return client
}

// dump adds an entry for each resource that the client holds. One that is out of date has no content.
func (w *watcher) dump(ctx context.Context) (client *xdspb.ClientConfig) {
	held := w.inventory(ctx)
	w.locked(func() { client = w.summary() })
	current := map[Key]*xdspb.Resource{}
	for _, entry := range client.GenericXdsConfigs {
		var resources []*xdspb.Resource
		var wanted []string
		w.locked(func() {
			wanted = w.subscriptions[entry.TypeUrl].wanted()
			resources = w.Store.lookUp(entry.TypeUrl, wanted)
		})
		if source := w.Sources[entry.TypeUrl]; source != nil {
			resources, _ = source(w.caller, entry.TypeUrl, wanted)
		}
		for _, resource := range resources {
			current[Key{entry.TypeUrl, resource.Name}] = resource
		}
		if held == nil {
			entry.ConfigStatus, entry.ErrorState = xdspb.ClientConfig_ERROR, &xdspb.ClientConfig_Failure{Details: "the proxy did not say what it holds"}
		}
	}
	for _, key := range slices.SortedFunc(maps.Keys(held), func(a, b Key) int { return cmp.Or(cmp.Compare(a.Type, b.Type), cmp.Compare(a.Name, b.Name)) }) {
		entry := &xdspb.ClientConfig_Entry{TypeUrl: key.Type, Name: key.Name, VersionInfo: held[key], ConfigStatus: xdspb.ClientConfig_STALE}
		if resource := current[key]; resource.GetVersion() == held[key] {
			entry.ConfigStatus, entry.XdsConfig = xdspb.ClientConfig_SYNCED, withoutKeys(resource.GetResource())
		}
		client.GenericXdsConfigs = append(client.GenericXdsConfigs, entry)
	}
	return client
}

// withoutKeys keeps a gateway's private keys from those who may only ask about it.
func withoutKeys(resource *anypb.Any) *anypb.Any {
	routes := &xdspb.Routes{}
	if !resource.MessageIs(routes) {
		return resource
	} else if resource.UnmarshalTo(routes) != nil {
		return nil
	}
	shown, _ := anypb.New(&xdspb.Routes{Json: route.WithoutKeys(routes.Json)}) // Bytes always encode.
	return shown
}

// inventory asks one of proa's own clients, and returns nil if it does not answer.
// Another is taken to hold what it was sent.
func (w *watcher) inventory(ctx context.Context) map[Key]string {
	held, answer := map[Key]string{}, make(chan map[string]string, 1)
	w.locked(func() {
		if w.delta && w.self.kind != "" {
			w.awaited = append(w.awaited, answer)
			w.add(&xdspb.DeltaDiscoveryResponse{TypeUrl: inventoryType})
			return
		}
		for typeURL, sub := range w.subscriptions {
			sub.unshare()
			for name, version := range sub.held {
				held[Key{typeURL, name}] = version
			}
		}
		close(answer)
	})
	ctx, cancel := context.WithTimeout(ctx, inventoryPatience)
	defer cancel()
	select {
	case listed := <-answer:
		for key, version := range listed {
			typeURL, name, _ := strings.Cut(key, " ")
			held[Key{typeURL, name}] = version
		}
		return held
	case <-ctx.Done():
		return nil
	}
}

// takeInventory is given versions by "TYPE NAME".
func (w *watcher) takeInventory(listed map[string]string) {
	w.locked(func() {
		for _, answer := range w.awaited {
			answer <- listed
		}
		w.awaited = nil
	})
}

func exchange(ctx context.Context, conn grpc.ClientConnInterface, request *xdspb.DiscoveryRequest) (*xdspb.DiscoveryResponse, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := open(ctx, conn, worldStream)
	if err != nil {
		return nil, err
	}
	_ = stream.SendMsg(request) // RecvMsg gives the reason for a failure.
	response := &xdspb.DiscoveryResponse{}
	return response, stream.RecvMsg(response)
}

// Ask puts a question about clients to a server, or to a sidecar's tap. It also returns the name of the server that answered.
func Ask(ctx context.Context, conn grpc.ClientConnInterface, question string, names ...string) (server string, clients []*xdspb.ClientConfig, err error) {
	response, err := exchange(ctx, conn, &xdspb.DiscoveryRequest{TypeUrl: question, ResourceNames: names})
	if err != nil {
		return "", nil, err
	}
	var who replica
	err = json.Unmarshal([]byte(response.ControlPlane.GetIdentifier()), &who)
	for i := 0; i < len(response.Resources) && err == nil; i++ {
		clients = append(clients, &xdspb.ClientConfig{})
		err = proto.Unmarshal(response.Resources[i].Value, clients[i])
	}
	return who.ID, clients, err
}
