package gateway

import (
	"encoding/json"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/types"

	"cluster.local/proa/internal/mesh/proxyless"
	"cluster.local/proa/internal/mesh/route"
	"cluster.local/proa/internal/mesh/wire"
	"cluster.local/proa/internal/mesh/wire/xdspb"
	"cluster.local/proa/internal/mesh/xds"
)

// Types returns those of the resources that a Control makes.
func (*Control) Types() []string { return append(slices.Clone(proxyless.Types), wire.RoutesType) }

// Superseded returns a channel that closes when Resources may have other answers.
func (c *Control) Superseded() <-chan struct{} { return c.latest.Load().superseded }

// Want says that there is work to do, as asking for resources does.
func (c *Control) Want() { c.want() }

// Wanted returns a channel that closes at the first Want.
func (c *Control) Wanted() <-chan struct{} { return c.wanted }

// Resources is an xds.Source. A gateway or a waypoint is sent the configuration
// of its service account, and any pod the routes of its namespace.
func (c *Control) Resources(caller xds.Caller, typeURL string, names []string) (found []*xdspb.Resource, ready bool) {
	c.want()
	current := c.latest.Load()
	if current.configs == nil {
		return nil, false
	}
	if typeURL == wire.RoutesType {
		if own := current.configs[types.NamespacedName{Namespace: caller.Namespace, Name: caller.ServiceAccount}]; own != nil && slices.Contains(names, wire.GatewayRoutes) {
			found = append(found, own)
		}
		return found, true
	}
	if len(names) == 0 {
		return nil, true
	}
	client := proxyless.Client{Config: c.clientRoutes(current, caller), Namespace: caller.Namespace, Domain: c.settings.Domain}
	for i := 0; client.Config != nil && i < len(names); i++ {
		if message := client.Resource(typeURL, names[i]); message != nil {
			if resource, err := xds.Encode(xds.Key{Type: typeURL, Name: names[i]}, message); err == nil {
				found = append(found, resource)
			}
		}
	}
	return found, client.Config != nil
}

// clientRoutes compiles each viewpoint once for an edition. It returns nil if that fails.
func (c *Control) clientRoutes(e *edition, caller xds.Caller) *route.Config {
	from := viewpointOf(e.world, caller.Namespace, caller.Pod)
	e.mu.Lock()
	if e.clients[from] == nil {
		e.clients[from] = sync.OnceValue(func() *route.Config {
			defer c.survive()
			return compileClient(e.world, c.settings, from)
		})
	}
	routes := e.clients[from]
	e.mu.Unlock()
	return routes()
}

func encodeRoutes(name string, config *route.Config) (*xdspb.Resource, error) {
	data, err := json.Marshal(config)
	if err != nil {
		return nil, err
	}
	return xds.Encode(xds.Key{Type: wire.RoutesType, Name: name}, &xdspb.Routes{Json: data})
}
