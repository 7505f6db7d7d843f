// Package controlplane tells proxies about workloads, Services and policies,
// and gives them their certificates.
//
// It sleeps until a proxy first connects: before that it watches nothing and
// has no authority. It answers no proxy until its caches have loaded.
//
// It listens on a Unix socket that only root can reach, and takes whoever
// connects for the proxy of its own node. Other nodes' proxies come by Accept.
package controlplane

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"path/filepath"

	"google.golang.org/grpc"
	istioca "istio.io/api/security/v1alpha1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"

	"cluster.local/proa/internal/mesh/ca"
	"cluster.local/proa/internal/mesh/socket"
	"cluster.local/proa/internal/mesh/xds"
	"cluster.local/proa/internal/pki"
)

// Config describes the control plane.
type Config struct {
	PKIDir   string // keeps the mesh's root, mesh-ca.pem, across restarts
	RunDir   string // holds the socket
	NodeName string // the node whose proxy uses the socket
	Domain   string // the cluster's DNS domain
}

// A Server is the mesh's control plane.
type Server struct {
	cfg      Config
	view     *view
	arrivals chan arrival
	log      *slog.Logger
}

// New registers the informers on Kubernetes' kinds that Run reads. Those on
// Istio's kinds are its own.
func New(cfg Config, client kubernetes.Interface, istio dynamic.Interface, factory informers.SharedInformerFactory, log *slog.Logger) *Server {
	return &Server{cfg: cfg, view: newView(cfg.Domain, client, istio, factory, log), arrivals: make(chan arrival), log: log}
}

// Run serves until ctx ends.
func (s *Server) Run(ctx context.Context) error {
	listener, err := socket.Listen("unix", filepath.Join(s.cfg.RunDir, xds.Socket))
	if err != nil {
		return fmt.Errorf("mesh control plane: %w", err)
	}
	defer listener.Close()
	running, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				stop(err)
				return
			}
			s.Accept(running, conn, s.cfg.NodeName)
		}
	}()
	proxies := &queue{arrivals: s.arrivals, ctx: running, stop: stop}
	if proxies.first, err = proxies.Accept(); err == nil {
		defer proxies.first.Close()
		err = s.serve(running, proxies)
	}
	if ctx.Err() != nil {
		return nil
	}
	return fmt.Errorf("mesh control plane: %w", err)
}

func (s *Server) serve(ctx context.Context, listener net.Listener) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer s.view.informing.Wait()
	defer cancel(nil)
	s.view.watch(ctx)
	authority, err := pki.LoadOrCreateAuthority(s.cfg.PKIDir, "mesh-ca")
	if err != nil {
		return err
	}
	if err := s.view.load(ctx, authority); err != nil {
		return err
	}
	s.log.Info("mesh control plane started")

	server := grpc.NewServer(grpc.WaitForHandlers(true))
	defer server.Stop()
	xds.Register(server, s.view.store, s.view.settle, s.log)
	istioca.RegisterIstioCertificateServiceServer(server, &ca.Server{Signer: s.view.signer.Load, Entitled: s.view.entitled})
	go func() { cancel(server.Serve(listener)) }()
	return errors.Join(s.view.follow(ctx), context.Cause(ctx))
}
