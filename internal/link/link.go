// Package link connects each node to each server, by the grid.
//
// The node dials, so a server needs no route to it. A server reaches through the
// link what it would otherwise dial itself: the kubelet's paths, and pods. A node
// reaches the mesh's control plane, as itself and as nobody else.
package link

import (
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"cluster.local/proa/internal/grid"
)

// The handlers. An ID is never given another meaning.
const (
	// At a server.
	helloID grid.HandlerID = 1
	meshID  grid.HandlerID = 2 // a connection to the mesh's control plane
	holdID  grid.HandlerID = 6 // open for as long as the connection is the node's link
	// At a node.
	endpointsID grid.HandlerID = 3 // HTTP/1.1 to the kubelet's paths
	dialID      grid.HandlerID = 4 // TCP to the subroute, which is HOST:PORT
	imagesID    grid.HandlerID = 5 // an archive one way, and its images' names the other
)

const protocol = "proa-grid/1"

// A greeting names a server.
type greeting struct {
	Server string `json:"server"`
}

func hello() grid.Method[struct{}, greeting] { return grid.Method[struct{}, greeting]{ID: helloID} }

// Services are what a node does for servers.
type Services struct {
	Endpoints http.Handler
	Import    func(context.Context, io.Reader) (names []string, err error)
}

func (s Services) routes(log *slog.Logger) *grid.Routes {
	var routes grid.Routes
	routes.HandleStream(endpointsID, "", func(ctx context.Context, stream *grid.Stream) error {
		server := &http.Server{
			Handler: s.Endpoints, BaseContext: func(net.Listener) context.Context { return ctx },
			ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelDebug),
		}
		lend(ctx, stream, func(conn net.Conn) { _ = server.Serve(&single{conn, conn.LocalAddr()}) }) // It says only that there is no second one.
		return nil
	})
	routes.HandleStream(dialID, "", func(ctx context.Context, stream *grid.Stream) error {
		far, err := (&net.Dialer{Timeout: 10 * time.Second}).DialContext(ctx, "tcp", stream.Subroute)
		if err != nil {
			return err
		}
		stream.Accept()
		splice(stream, far)
		return nil
	})
	routes.HandleStream(imagesID, "", func(ctx context.Context, stream *grid.Stream) error {
		stream.Accept()
		names, err := s.Import(ctx, stream)
		if err != nil {
			return err
		}
		return json.NewEncoder(stream).Encode(names)
	})
	return &routes
}

// lend accepts a stream, hands it to someone who returns at once, and waits until they close it.
func lend(ctx context.Context, stream *grid.Stream, take func(net.Conn)) {
	ctx, returned := context.WithCancel(ctx)
	defer returned()
	stream.Accept()
	take(lent{stream, returned})
	<-ctx.Done()
}

type lent struct {
	*grid.Stream
	returned func()
}

func (l lent) Close() error {
	defer l.returned()
	return l.Stream.Close()
}

// single is a listener that has one connection.
type single struct {
	conn    net.Conn
	address net.Addr
}

func (s *single) Accept() (conn net.Conn, err error) {
	if conn, s.conn = s.conn, nil; conn == nil {
		return nil, net.ErrClosed
	}
	return conn, nil
}

func (s *single) Addr() net.Addr { return s.address }
func (*single) Close() error     { return nil }

// splice copies both ways until both have ended or one has failed, and closes the two.
func splice(a, b net.Conn) {
	end := func() {
		a.Close()
		b.Close()
	}
	defer end()
	pour := func(to, from net.Conn) {
		_, err := io.Copy(to, from)
		if half, ok := to.(interface{ CloseWrite() error }); err != nil || !ok || half.CloseWrite() != nil {
			end()
		}
	}
	var other sync.WaitGroup
	other.Go(func() { pour(a, b) })
	pour(b, a)
	other.Wait()
}
