package gateway

import (
	"context"
	"encoding/json"
	"net"

	"cluster.local/proa/internal/mesh/route"
	"cluster.local/proa/internal/mesh/wire"
	"cluster.local/proa/internal/mesh/wire/xdspb"
	"cluster.local/proa/internal/mesh/xds"
)

// follow applies each configuration until ctx ends. While there is none, the last stays in force.
func (g *gateway) follow(ctx context.Context) error {
	conn, err := xds.DialFromPod(net.Dialer{})
	if err != nil {
		return err
	}
	defer conn.Close()
	key := xds.Key{Type: wire.RoutesType, Name: wire.GatewayRoutes}
	return xds.NewClient(conn, role, []xds.Key{key}, func(change xds.Change) {
		routes, ok := change[key].(*xdspb.Routes)
		if !ok {
			g.log.Info("no Gateway has this pod's service account yet")
			return
		}
		var config route.Config
		if err := json.Unmarshal(routes.Json, &config); err != nil {
			g.log.Error("configuration not understood", "err", err)
			return
		}
		g.apply(config)
	}, g.log).Run(ctx)
}
