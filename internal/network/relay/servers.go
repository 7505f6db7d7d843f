package relay

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"cluster.local/proa/internal/lifeline"
	"cluster.local/proa/internal/netns"
)

// ServersFile is the name, in the relay's run directory, of the list of the
// cluster's servers: HOST:PORT, one to a line. It is read for each connection.
const ServersFile = "servers"

// errHandedOver says that a connection needs no relaying.
var errHandedOver = errors.New("the server has taken the connection")

// dialServer connects to the server that last answered, or else to any.
func (r *Relay) dialServer(ctx context.Context, client net.Conn) (net.Conn, error) {
	list, err := os.ReadFile(r.cfg.Servers)
	if err != nil {
		return nil, err
	}
	servers := strings.Fields(string(list))
	dial := lifeline.Brief.Dial
	if len(servers) == 1 { // There is no other to turn to, and a slow reader may look silent.
		if tcp, ok := client.(*net.TCPConn); ok && handOver(tcp, handoverSocket(filepath.Dir(r.cfg.Servers), servers[0])) == nil {
			return nil, errHandedOver
		}
		dial = (&net.Dialer{Timeout: dialTimeout}).DialContext
	}
	if last := r.lastServer.Load(); last != nil {
		i := max(slices.Index(servers, *last), 0)
		servers = slices.Concat(servers[i:], servers[:i])
	}
	conn, server, err := lifeline.First(ctx, servers, func(ctx context.Context, server string) (conn net.Conn, err error) {
		err = netns.DoFile(r.cfg.Switch, func() error {
			conn, err = dial(ctx, "tcp", server)
			return err
		})
		return conn, err
	})
	if err == nil {
		r.lastServer.Store(&server)
	}
	return conn, err
}
