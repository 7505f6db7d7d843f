package istioroute

import (
	"testing"

	"cluster.local/proa/internal/mesh/spiffe"
)

func FuzzMeshConfig(f *testing.F) {
	f.Add("trustDomain: a.b\ntrustDomainAliases: [c]\nextensionProviders: [{name: a, envoyExtAuthzHttp: {service: a, port: 1, timeout: 1s}}]")
	f.Fuzz(func(t *testing.T, text string) {
		id := ParseMeshConfig(text).Identity("a", "b")
		if parsed, err := spiffe.Parse(id.String()); parsed != id {
			t.Fatalf("%s: %v", id, err)
		}
	})
}
