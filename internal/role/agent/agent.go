// Package agent wires the agent role: a node that has joined a cluster, and
// reaches it through the network.
//
// Once it has joined, it starts from what it remembers and waits for no server.
package agent

import (
	"context"
	"errors"
	"log/slog"
	"path/filepath"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"

	"cluster.local/proa/internal/api"
	"cluster.local/proa/internal/disk"
	"cluster.local/proa/internal/join"
	"cluster.local/proa/internal/link"
	"cluster.local/proa/internal/mesh/socket"
	"cluster.local/proa/internal/mesh/xds"
	"cluster.local/proa/internal/network/peers"
	"cluster.local/proa/internal/role/node"
	"cluster.local/proa/internal/role/parts"
)

// Config describes an agent.
type Config struct {
	Node    node.Config
	Joining node.Joining
}

// Run serves until ctx is cancelled or a part fails. It calls ready once the
// node takes pods.
func Run(ctx context.Context, cfg Config, ready func(), log *slog.Logger) error {
	began := time.Now()
	klog.SetSlogLogger(api.Quiet(log.With("component", "kubernetes"))) // the one global that upstream's libraries force on us
	lock, err := node.Claim(node.AgentRole)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := disk.Check(cfg.Node.DataDir, 0); err != nil { // On a full disk it starts, and makes room.
		return err
	}
	held, err := disk.Lock(cfg.Node.DataDir)
	if err != nil {
		return err
	}
	defer held.Close()
	state, err := cfg.Node.Remember(node.AgentRole, cfg.Joining)
	if err == nil && state == nil {
		state, err = cfg.Node.Join(ctx, cfg.Joining, join.Request{}, log)
	}
	if err != nil {
		return err
	}
	set := &parts.Set{Log: log}
	if err := wire(cfg, state, set); err != nil {
		return err
	}
	return set.Run(ctx, func() {
		log.Info("agent ready", "node", state.Name, "took", time.Since(began))
		ready()
	})
}

func wire(cfg Config, state *join.State, set *parts.Set) error {
	if err := cfg.Node.Adopt(state, cfg.Joining, set); err != nil {
		return err
	}
	credentials, err := join.LoadCredentials(state)
	if err != nil {
		return err
	}
	uplink := link.NewUplink(link.UplinkConfig{
		State: state, Given: cfg.Joining.Servers, Authority: credentials.Authority, Certificate: credentials.Current, Renew: credentials.Renew,
	}, set.LogFor("link"))
	client, err := kubernetes.NewForConfig(uplink.ClientConfig())
	if err != nil {
		return err
	}
	shared := peers.NodeInformers(client, cfg.Node.Name)
	others, followOthers, othersErr := peers.OnDemand(client)
	mesh, meshErr := socket.Listen("unix", filepath.Join(node.RunDir, xds.Socket))
	wired, nodeErr := node.Wire(cfg.Node, node.Cluster{
		Client: client, Informers: shared, Peers: others, Certificate: credentials.Current, CAs: credentials.Authority,
	}, set)
	if err := errors.Join(othersErr, meshErr, nodeErr, uplink.Follow(shared.Discovery().V1().EndpointSlices().Informer())); err != nil {
		return err
	}
	set.Add("link", func(ctx context.Context) error { return uplink.Run(ctx, cfg.Node.Services(wired)) })
	set.Add("mesh socket", func(ctx context.Context) error { return uplink.ForwardMesh(ctx, mesh) })
	set.Add("peers", followOthers)
	set.Add("informers", func(ctx context.Context) error {
		shared.Start(ctx.Done())
		return nil
	})
	return nil
}
