package gateway

import (
	"cmp"
	"encoding/json"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"cluster.local/proa/internal/mesh/inject"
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

// Resources is an xds.Source. A gateway or a waypoint is sent its own
// configuration, and any pod the routes that it would apply itself.
func (c *Control) Resources(caller xds.Caller, typeURL string, names []string) (found []*xdspb.Resource, ready bool) {
	defer c.survive()
	c.want()
	current := c.latest.Load()
	if current.configs == nil {
		return nil, false
	}
	pod := get[*corev1.Pod](current.world, caller.Namespace, caller.Pod)
	switch {
	case typeURL == wire.RoutesType && slices.Contains(names, wire.GatewayRoutes):
		account := types.NamespacedName{Namespace: caller.Namespace, Name: caller.ServiceAccount}
		if own := cmp.Or(current.configs[injectedKey(caller.Namespace, caller.Pod)], current.configs[account]); own != nil {
			found = append(found, own)
		}
		return found, true
	case typeURL == wire.RoutesType && caller.Pod != "" && pod == nil:
		return nil, false // Its arrival makes a new edition. If it has been deleted, it keeps what it has.
	case typeURL == wire.RoutesType && pod != nil && inject.Has(pod):
		return current.clients.sidecar(pod).resources, true
	case typeURL == wire.RoutesType, len(names) == 0:
		return nil, true
	}
	b := current.clients.basis()
	from := b.viewpointOf(caller.Namespace, pod)
	config := current.clients.proxyless.get(from, func() *route.Config { return b.compileProxyless(from) })
	client := proxyless.Client{Config: config, Namespace: caller.Namespace, Domain: c.settings.Domain}
	for _, name := range names {
		if message := client.Resource(typeURL, name); message != nil {
			if resource, err := xds.Encode(xds.Key{Type: typeURL, Name: name}, message); err == nil {
				found = append(found, resource)
			}
		}
	}
	return found, true
}

// mustEncode panics if it cannot, which those who compile survive.
func mustEncode[T route.Config | route.Scope](name string, value *T) *xdspb.Resource {
	data, jsonErr := json.Marshal(value)
	resource, err := xds.Encode(xds.Key{Type: wire.RoutesType, Name: name}, &xdspb.Routes{Json: data})
	if err := errors.Join(jsonErr, err); err != nil {
		panic(err)
	}
	return resource
}
