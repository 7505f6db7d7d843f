package l4

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"cluster.local/proa/internal/mesh/wire"
	"cluster.local/proa/internal/mesh/wire/workloadpb"
	"cluster.local/proa/internal/mesh/xds"
)

func TestBackendsAreRankedByRegionZoneAndNode(t *testing.T) {
	at := func(place string) *workloadpb.Workload {
		return &workloadpb.Workload{Name: place, Locality: &workloadpb.Locality{Region: place[:1], Zone: place[1:2]}, Node: place[2:]}
	}
	zone := []workloadpb.LoadBalancing_Scope{workloadpb.LoadBalancing_REGION, workloadpb.LoadBalancing_ZONE}
	node := append(slices.Clone(zone), workloadpb.LoadBalancing_NODE)
	// A place is a region, a zone and a node. The client is at Ea1.
	for _, c := range []struct {
		scopes       []workloadpb.LoadBalancing_Scope
		places, want string
	}{
		{zone, "Wa5 Eb3 Ea2 Ea1", "Ea1 Ea2"},
		{zone, "Wa5 Eb3 Ec4", "Eb3 Ec4"},
		{zone, "Wa5 Wb6", "Wa5 Wb6"}, // a zone's name counts only within its region
		{node, "Eb3 Ea2 Ea1", "Ea1"},
		{node, "Ea2 Eb3", "Ea2"},
		{nil, "Ea1 Wb6", "Ea1 Wb6"},
	} {
		var backends []backend
		for place := range strings.FieldsSeq(c.places) {
			backends = append(backends, backend{workload: at(place)})
		}
		seen := map[string]bool{}
		for range 200 {
			chosen, _ := pick(backends, at("Ea1"), &workloadpb.LoadBalancing{RoutingPreference: c.scopes, Mode: workloadpb.LoadBalancing_FAILOVER})
			seen[chosen.workload.GetName()] = true
		}
		if got := strings.Join(slices.Sorted(maps.Keys(seen)), " "); got != c.want {
			t.Errorf("%v among %s: got %s, want %s", c.scopes, c.places, got, c.want)
		}
	}
}

func TestAServiceIsFoundByItsNames(t *testing.T) {
	d, key := newDirectory(), xds.Key{Type: wire.AddressType, Name: "web"}
	web := &workloadpb.Service{Name: "web", Namespace: "shop", Hostname: "web.shop.svc.cluster.local", Addresses: []*workloadpb.NetworkAddress{{Address: []byte{10, 96, 0, 9}}}}
	d.apply(xds.Change{key: &workloadpb.Address{Type: &workloadpb.Address_Service{Service: web}}})
	for host, want := range map[string]bool{"web.shop": true, "web.shop.svc": true, web.Hostname: true, "web": false, "web.bank": false, "web.shop.example": false} {
		if got := d.serviceAddress(host, "bank"); got.IsValid() != want {
			t.Errorf("%s, from another namespace: got %v", host, got)
		}
	}
	if got := d.serviceAddress("web", "shop"); got.String() != "10.96.0.9" {
		t.Errorf("from its own namespace: got %v", got)
	}
	d.apply(xds.Change{key: nil})
	if got := d.serviceAddress("web", "shop"); got.IsValid() {
		t.Errorf("once it has gone: got %v", got)
	}
}
