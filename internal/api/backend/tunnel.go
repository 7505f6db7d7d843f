package backend

import (
	"context"
	"net"
	"net/http"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apiserver/pkg/util/webhook"
	"k8s.io/client-go/rest"
)

// A Tunnel carries the server's own connections to nodes and their pods.
type Tunnel interface {
	// Reaches tells whether a node's endpoints are reached by DialNode, and not at its address.
	Reaches(*corev1.Node) bool
	// DialNode returns a connection on which a node serves them in plain HTTP.
	DialNode(ctx context.Context, node string) (net.Conn, error)
	// Dial connects to any address.
	Dial(ctx context.Context, network, address string) (net.Conn, error)
}

// Direct is the Tunnel of a server that has a route to everything.
type Direct struct{}

// Reaches implements Tunnel.
func (Direct) Reaches(*corev1.Node) bool { return false }

// DialNode implements Tunnel.
func (Direct) DialNode(context.Context, string) (net.Conn, error) { return nil, http.ErrNotSupported }

// Dial implements Tunnel.
func (Direct) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	return (&net.Dialer{Timeout: 10 * time.Second}).DialContext(ctx, network, address)
}

// tunnelSuffix follows a node's name in the URLs that lead through a tunnel. No
// real host has it.
const tunnelSuffix = ".grid.invalid"

// TunnelHost is the host of a node that a Tunnel reaches, for NodeDialer.
func TunnelHost(node string) string { return node + tunnelSuffix }

// NodeDialer returns a dialer for the nodes' endpoints. It must be given no
// address that a user chose, as the tunnel's far end checks nothing.
func NodeDialer(tunnel Tunnel) func(ctx context.Context, network, address string) (net.Conn, error) {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		if node, ok := strings.CutSuffix(address, tunnelSuffix+":80"); ok {
			return tunnel.DialNode(ctx, node)
		}
		return Direct{}.Dial(ctx, network, address)
	}
}

// ForWebhooks makes a webhook's client reach a Service's pods by the resolver's tunnel.
func (r *Resolver) ForWebhooks(plain webhook.AuthenticationInfoResolver) webhook.AuthenticationInfoResolver {
	return &webhook.AuthenticationInfoResolverDelegator{
		ClientConfigForFunc: plain.ClientConfigFor,
		ClientConfigForServiceFunc: func(name, namespace string, port int) (*rest.Config, error) {
			config, err := plain.ClientConfigForService(name, namespace, port)
			if err == nil {
				config.Dial = r.Tunnel.Dial
			}
			return config, err
		},
	}
}
