// Package survey asks a cluster's mesh about its proxies.
//
// A proxy follows one replica of the control plane, so only all their answers together are whole.
package survey

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"cluster.local/proa/internal/mesh/wire"
	"cluster.local/proa/internal/mesh/wire/xdspb"
	"cluster.local/proa/internal/mesh/xds"
)

const (
	patience   = 10 * time.Second
	sideBySide = 8
)

// A Proxy is one client of the control plane.
type Proxy struct {
	Name      string `json:"name"`
	Namespace string `json:"namespace,omitempty"`
	Kind      string `json:"kind"`
	Version   string `json:"version,omitempty"`
	Replica   string `json:"replica"`
	// State is the worst of its types'.
	State     string     `json:"state"`
	Types     []Entry    `json:"types"`
	Resources []Resource `json:"resources,omitempty"`
}

// An Entry is the state of one type: SYNCED, NOT_SENT, STALE or ERROR.
type Entry struct {
	Type  string `json:"type"`
	State string `json:"state"`
	Error string `json:"error,omitempty"`
}

var shortNames = map[string]string{
	wire.AddressType: "addresses", wire.AuthorizationType: "policies", wire.TrustType: "trust", wire.RoutesType: "routes",
	wire.ListenerType: "LDS", wire.RouteType: "RDS", wire.ClusterType: "CDS", wire.EndpointType: "EDS",
}

func proxyOf(replica string, client *xdspb.ClientConfig) Proxy {
	p := Proxy{Name: client.Node.GetId(), Replica: replica}
	p.Namespace, p.Kind, p.Version = xds.Describe(client.Node)
	p.Kind = cmp.Or(p.Kind, "application")
	var worst xdspb.ClientConfig_State
	for _, e := range client.GenericXdsConfigs {
		entry := Entry{cmp.Or(shortNames[e.TypeUrl], e.TypeUrl), e.ConfigStatus.String(), e.ErrorState.GetDetails()}
		if e.Name != "" {
			p.Resources = append(p.Resources, resourceOf(entry, e))
		} else {
			p.Types, worst = append(p.Types, entry), max(worst, e.ConfigStatus)
		}
	}
	p.State = worst.String()
	return p
}

// Status lists the proxies. With an error it still returns those of the informants that answered.
func Status(ctx context.Context, informants []Informant) ([]Proxy, error) {
	return gather(ctx, informants, xds.Syncz)
}

// Config is Status for one name, with what each of its streams holds.
func Config(ctx context.Context, informants []Informant, name string) ([]Proxy, error) {
	return gather(ctx, informants, xds.ConfigDump, name)
}

func gather(ctx context.Context, informants []Informant, question string, names ...string) (proxies []Proxy, err error) {
	var mu sync.Mutex
	var asking errgroup.Group
	asking.SetLimit(sideBySide)
	heard := map[string]bool{} // Several sidecars may lead to one replica.
	for _, informant := range informants {
		asking.Go(func() error {
			replica, clients, failure := informant.ask(ctx, question, names)
			mu.Lock()
			defer mu.Unlock()
			if failure != nil {
				err = errors.Join(err, fmt.Errorf("%s did not answer: %w", informant.name, failure))
			} else if view := replica + " " + informant.scope; !heard[view] {
				heard[view] = true
				for _, client := range clients {
					proxies = append(proxies, proxyOf(replica, client))
				}
			}
			return nil
		})
	}
	_ = asking.Wait() // None fails.
	order := func(a, b Proxy) int {
		return cmp.Or(strings.Compare(a.Namespace, b.Namespace), strings.Compare(a.Name, b.Name), strings.Compare(a.Kind, b.Kind), strings.Compare(a.Replica, b.Replica))
	}
	slices.SortFunc(proxies, order)
	return slices.CompactFunc(proxies, func(a, b Proxy) bool { return order(a, b) == 0 && slices.Equal(a.Types, b.Types) }), err
}
