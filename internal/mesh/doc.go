// Package mesh holds the tests that run the mesh's parts together, with a real
// proxy process and real packets.
//
//	controlplane  watches the API, derives resources with model, serves xds and ca
//	enroll        follows the labels on a node: capture, then zds to the proxy
//	l4            the proxy: hbone between pods, authz at the destination
//	kinds         Istio's kinds, for the API server
package mesh
