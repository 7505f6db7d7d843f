// Package meshcontrol is the role that runs the mesh's control plane in pods of
// any Kubernetes. Its replicas share nothing but the cluster's objects.
package meshcontrol

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"runtime/debug"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"cluster.local/proa/internal/doorman"
	"cluster.local/proa/internal/mesh/controlplane"
	"cluster.local/proa/internal/mesh/gateway"
	"cluster.local/proa/internal/mesh/inject"
	"cluster.local/proa/internal/mesh/install/layout"
	"cluster.local/proa/internal/mesh/reach"
	"cluster.local/proa/internal/mesh/wire"
	"cluster.local/proa/internal/mesh/xds"
	"cluster.local/proa/internal/pki"
)

// NodeProxyAccount is the service account of the node proxies.
const NodeProxyAccount = layout.Proxy

// Config describes one replica.
type Config struct {
	API    *rest.Config
	Name   string // its pod's
	Listen string // HOST:PORT
	Domain string // the cluster's DNS domain
	// Image is the one in which /proa is this program. Without it the replica only serves proxies.
	Image        string
	PullPolicy   corev1.PullPolicy
	NodeCaptures bool // Nodes write the rules of sidecars.
}

// Run serves until ctx ends.
func Run(ctx context.Context, cfg Config, log *slog.Logger) error {
	// The heap is mostly that of idle connections, and changes little.
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(15)
	}
	cfg.API.QPS, cfg.API.ContentType = -1, runtime.ContentTypeProtobuf
	client, clientErr := kubernetes.NewForConfig(cfg.API)
	custom, customErr := dynamic.NewForConfig(cfg.API)
	if err := errors.Join(clientErr, customErr); err != nil {
		return err
	}
	root, err := loadOrCreateRoot(ctx, client)
	if err != nil {
		return err
	}
	shared := informers.NewSharedInformerFactoryWithOptions(client, 0, informers.WithTransform(trim))
	way := reach.Way{Address: net.JoinHostPort(xds.ServerName, xds.Port), Root: string(root.CertPEM())}
	gateways := gateway.New(gateway.Settings{Domain: cfg.Domain, Image: cfg.Image, PullPolicy: cfg.PullPolicy, Way: way}, client, custom, shared, log)
	mesh := controlplane.New(controlplane.Config{
		Name: cfg.Name, Root: func() (*pki.Authority, error) { return root, nil }, Domain: cfg.Domain, NodeProxyAccount: NodeProxyAccount, Routes: gateways,
	}, client, custom, shared, log)

	group, ctx := errgroup.WithContext(ctx)
	if cfg.Image != "" {
		settings := inject.Settings{Image: cfg.Image, Way: way, NodeCaptures: cfg.NodeCaptures}
		configMaps := shared.Core().V1().ConfigMaps()
		configMaps.Informer()
		listener, err := listen(fmt.Sprint(":", layout.WebhookPort), "http/1.1", root)
		if err != nil {
			return err
		}
		group.Go(func() error {
			cache.WaitFor(ctx, "", configMaps.Informer().HasSyncedChecker())
			return serveWebhooks(ctx, listener, settings, configMaps.Lister().ConfigMaps(wire.RootNamespace))
		})
		leader := leader{api: cfg.API, custom: custom, client: client, gateways: gateways, root: root.CertPEM(), log: log}
		group.Go(func() error { return campaign(ctx, client, cfg.Name, leader.run) })
	}
	shared.Start(ctx.Done())
	group.Go(func() error { return mesh.Run(ctx) })
	group.Go(func() error { return gateways.Run(ctx) })
	group.Go(func() error { return serve(ctx, mesh, cfg.Listen, root) })
	return group.Wait()
}

// serve opens the port only once it can answer, so that a probe of it tells readiness.
func serve(ctx context.Context, mesh *controlplane.Server, address string, root *pki.Authority) error {
	select {
	case <-mesh.Loaded():
	case <-ctx.Done():
		return nil
	}
	listener, err := listen(address, "h2", root)
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { listener.Close() })
	if err := mesh.AcceptTLS(ctx, listener); ctx.Err() == nil {
		return err
	}
	return nil
}

func listen(address, protocol string, root *pki.Authority) (net.Listener, error) {
	own := root.Source(pki.Subject{Name: xds.ServerName, DNS: []string{xds.ServerName}, Lifetime: 24 * time.Hour})
	tcp, err := net.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	return tls.NewListener(doorman.Guard(tcp, doorman.Many), &tls.Config{GetCertificate: own.ForServer, NextProtos: []string{protocol}, SessionTicketsDisabled: true}), nil
}
