// Package meshcontrol is the role that runs the mesh's control plane in pods of
// any Kubernetes. Its replicas share nothing but the cluster's objects.
package meshcontrol

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"os"
	"runtime/debug"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"cluster.local/proa/internal/mesh/controlplane"
	"cluster.local/proa/internal/mesh/gateway"
	"cluster.local/proa/internal/mesh/reach"
	"cluster.local/proa/internal/mesh/xds"
	"cluster.local/proa/internal/pki"
)

// NodeProxyAccount is the service account of the node proxies, by Istio's name.
const NodeProxyAccount = "ztunnel"

// Config describes one replica.
type Config struct {
	API    *rest.Config
	Name   string // its pod's
	Listen string // HOST:PORT
	Domain string // the cluster's DNS domain
	Image  string // in which /proa is this program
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
	gateways := gateway.New(gateway.Settings{Domain: cfg.Domain, Image: cfg.Image, Way: way}, client, custom, shared, log)
	mesh := controlplane.New(controlplane.Config{
		Name: cfg.Name, Root: func() (*pki.Authority, error) { return root, nil }, Domain: cfg.Domain, NodeProxyAccount: NodeProxyAccount, Routes: gateways,
	}, client, custom, shared, log)

	group, ctx := errgroup.WithContext(ctx)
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
	own := root.Source(pki.Subject{Name: xds.ServerName, DNS: []string{xds.ServerName}, Lifetime: 24 * time.Hour})
	listener, err := tls.Listen("tcp", address, &tls.Config{GetCertificate: own.ForServer, NextProtos: []string{"h2"}, SessionTicketsDisabled: true})
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { listener.Close() })
	if err := mesh.AcceptTLS(ctx, listener); ctx.Err() == nil {
		return err
	}
	return nil
}
