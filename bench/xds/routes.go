package main

import (
	"context"
	"fmt"

	"cluster.local/proa/internal/mesh/wire"
)

// routed is how many of the Services have a VirtualService and a DestinationRule, if the proxies are sidecars.
const routed = 200

// types returns those that the proxies follow.
func (c cluster) types() []string {
	types := []string{wire.TrustType, wire.AuthorizationType, wire.AddressType}
	if c.sidecars {
		types = append(types, wire.RoutesType)
	}
	return types
}

// addRoutes splits a Service's requests between its two pods.
func (c cluster) addRoutes(ctx context.Context, i int) error {
	if !c.sidecars || i >= routed {
		return nil
	}
	for _, object := range []struct{ kind, resource, spec string }{
		{"DestinationRule", "destinationrules", `{"host": %[1]q, "subsets": [{"name": "v0", "labels": {"version": "v0"}}, {"name": "v1", "labels": {"version": "v1"}}]}`},
		{"VirtualService", "virtualservices", `{"hosts": [%[1]q], "http": [{"route": [
			{"destination": {"host": %[1]q, "subset": "v0"}, "weight": 90}, {"destination": {"host": %[1]q, "subset": "v1"}, "weight": 10}]}]}`},
	} {
		body := fmt.Appendf(nil, `{"apiVersion": "networking.istio.io/v1", "kind": %[2]q, "metadata": {"name": %[1]q}, "spec": `+object.spec+"}", serviceName(i), object.kind)
		request := c.Discovery().RESTClient().Post().AbsPath("/apis/networking.istio.io/v1/namespaces", namespace, object.resource)
		if err := request.SetHeader("Content-Type", "application/json").Body(body).Do(ctx).Error(); err != nil {
			return err
		}
	}
	return nil
}
