package link

import (
	"context"
	"crypto/x509"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	corelisters "k8s.io/client-go/listers/core/v1"

	"cluster.local/proa/internal/grid"
	"cluster.local/proa/internal/join"
)

// A Hub is a server's end of its nodes' links. Set its fields before it serves.
type Hub struct {
	Name  string // the server's, whose own node needs no link
	Nodes corelisters.NodeLister
	// Mesh takes a connection from a node's proxy.
	Mesh func(ctx context.Context, conn net.Conn, node string)
	Log  *slog.Logger

	links links
}

// Serve turns the request of a client, whose certificate has been verified, into a link.
func (h *Hub) Serve(w http.ResponseWriter, r *http.Request, client *x509.Certificate) {
	node, isNode := join.NodeOf(client)
	if !isNode || r.Header.Get("Upgrade") != protocol {
		join.Fail(w, join.Refusal("this path is for nodes that speak "+protocol))
		return
	}
	raw, _, err := http.NewResponseController(w).Hijack() // The node sends nothing before the answer.
	if err != nil {
		join.Fail(w, err)
		return
	}
	defer raw.Close()
	if _, err := io.WriteString(raw, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: "+protocol+"\r\n\r\n"); err != nil {
		return
	}
	var routes grid.Routes
	hello().Handle(&routes, func(context.Context, struct{}) (greeting, error) { return greeting{h.Name}, nil })
	conn := grid.New(raw, grid.Acceptor, &routes)
	routes.HandleStream(meshID, "", func(ctx context.Context, stream *grid.Stream) error {
		lend(ctx, stream, func(conn net.Conn) { h.Mesh(ctx, conn, node) })
		return nil
	})
	// A node that knows this server by two addresses drops one of its connections.
	// It says which is the link by holding this stream open.
	routes.HandleStream(holdID, "", func(_ context.Context, stream *grid.Stream) error {
		defer h.links.keep(node, conn)()
		h.Log.Info("node connected", "node", node, "from", raw.RemoteAddr().String())
		stream.Accept()
		_, err := io.Copy(io.Discard, stream)
		h.Log.Info("node disconnected", "node", node, "reason", err)
		return nil
	})
	_ = conn.Run(r.Context()) // The reason has been logged.
}

// Reaches tells whether a node is one to reach by its link. The others are
// this server's own, and those that proa does not run.
func (h *Hub) Reaches(node *corev1.Node) bool {
	conn, _ := h.links.find(node.Name)
	return node.Name != h.Name && (conn != nil || node.Annotations[join.KeyAnnotation] != "")
}

func (h *Hub) link(ctx context.Context, node string) (*grid.Conn, error) {
	if conn := h.links.await(ctx, node); conn != nil {
		return conn, nil
	}
	return nil, fmt.Errorf("node %s is not connected to server %s", node, h.Name)
}

func (h *Hub) dial(ctx context.Context, node string, id grid.HandlerID, subroute string) (net.Conn, error) {
	conn, err := h.link(ctx, node)
	if err != nil {
		return nil, err
	}
	return conn.Dial(ctx, id, subroute)
}

// DialNode returns a connection on which a node serves the kubelet's paths, in
// plain HTTP and to anyone.
func (h *Hub) DialNode(ctx context.Context, node string) (net.Conn, error) {
	return h.dial(ctx, node, endpointsID, "")
}

// Endpoints returns a way to the kubelet's paths of a node, or nil if it has no link.
func (h *Hub) Endpoints(node string) http.RoundTripper {
	if conn, _ := h.links.find(node); conn == nil {
		return nil
	}
	return &http.Transport{
		DialContext:       func(ctx context.Context, _, _ string) (net.Conn, error) { return h.DialNode(ctx, node) },
		DisableKeepAlives: true, // A stream costs next to nothing.
	}
}

// Dial makes a TCP connection: from the node that has the address, if one does,
// and otherwise from here.
func (h *Hub) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	if target, err := netip.ParseAddrPort(address); err == nil {
		if node := h.holder(target.Addr()); node != nil && h.Reaches(node) {
			return h.dial(ctx, node.Name, dialID, address)
		}
	}
	return (&net.Dialer{Timeout: 10 * time.Second}).DialContext(ctx, network, address)
}

// holder returns the node whose pods' range has the address, or else the only one
// that calls it its own: a node is given its range, but may claim any address.
func (h *Hub) holder(ip netip.Addr) *corev1.Node {
	var claimants []*corev1.Node
	nodes, _ := h.Nodes.List(labels.Everything()) // a cache does not fail
	for _, node := range nodes {
		if slices.ContainsFunc(join.PodCIDRs(node), func(p netip.Prefix) bool { return p.Contains(ip) }) {
			return node
		}
		if slices.Contains(node.Status.Addresses, corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: ip.String()}) {
			claimants = append(claimants, node)
		}
	}
	if len(claimants) == 1 {
		return claimants[0]
	}
	return nil
}
