package gateway

import (
	"k8s.io/apimachinery/pkg/runtime/schema"

	"cluster.local/proa/internal/mesh/kinds"
)

// istioResources are what listIstio can list.
var istioResources = []schema.GroupVersionResource{
	kinds.VirtualServices, kinds.DestinationRules, kinds.Gateways, kinds.AuthorizationPolicies, kinds.RequestAuthentications, kinds.Telemetries,
}

// decorate adds what Istio's kinds say to a proxy's configuration.
func (c *compiler) decorate(*proxy) {}
