package model_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cluster.local/proa/internal/mesh/model"
	"cluster.local/proa/internal/mesh/waypoint"
)

func TestEntriesThatOverlap(t *testing.T) {
	const plain = "shop {hosts: [a.test], resolution: DNS, ports: [{number: %d}]}"
	const addressed = "shop {hosts: [%s], addresses: [192.0.2.1], ports: [{number: 80}]}"
	// The younger of each pair, policy8, has a policy.
	policies := model.NewPolicies(model.Written{Authorizations: objects(t, "shop {targetRefs: [{kind: ServiceEntry, name: policy8}]}")}, "local")
	for _, c := range []struct{ older, younger, want string }{
		{fmt.Sprintf(plain, 80), fmt.Sprintf(plain, 443), "policy8:443 refused, policy9:80 open, 1 address"},
		{fmt.Sprintf(plain, 80), fmt.Sprintf(plain, 80), "policy9:80 refused, 1 address"},
		{fmt.Sprintf(addressed, "a.test"), fmt.Sprintf(addressed, "b.test"), "policy9:80 refused, 1 address"},
		{fmt.Sprintf(addressed, "b.test"), fmt.Sprintf(plain, 80), "policy8:80 refused, 1 address"},
	} {
		entries := model.NewEntries(model.Hosts(objects(t, c.older, c.younger), nil, nil), func(entry metav1.Object) model.Passage {
			return policies.Passage(entry, nil, waypoint.Service, nil)
		}, "local")
		var said []string
		addresses := map[string]bool{}
		for _, s := range entries.Resources {
			said = append(said, fmt.Sprintf("%s:%d %s", s.Name, s.Entry.Ports[0].Number, map[bool]string{true: "refused", false: "open"}[s.Guarded]))
			addresses[string(s.Addresses[0].Address)] = true
		}
		slices.Sort(said)
		if got := fmt.Sprintf("%s, %d address", strings.Join(said, ", "), len(addresses)); got != c.want {
			t.Errorf("%s, then %s: got %q, want %q", c.older, c.younger, got, c.want)
		}
	}
}
