// Package controlplane tells proxies about workloads, Services, policies and
// routes, and gives them their certificates.
//
// It sleeps until a proxy first connects: before that it watches nothing and
// has no authority. It answers no proxy until its caches have loaded.
//
// Whoever reaches its Unix socket, which only root can, is the proxy of its own
// node, and whoever comes by Accept that of another. All others bring a token.
package controlplane

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"path/filepath"
	"sync"

	"google.golang.org/grpc"
	istioca "istio.io/api/security/v1alpha1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"

	"cluster.local/proa/internal/doorman"
	"cluster.local/proa/internal/mesh/ca"
	"cluster.local/proa/internal/mesh/socket"
	"cluster.local/proa/internal/mesh/wire/xdspb"
	"cluster.local/proa/internal/mesh/xds"
	"cluster.local/proa/internal/panics"
	"cluster.local/proa/internal/pki"
)

const (
	// maxRequest leaves room for the versions that a returning proxy holds.
	maxRequest = 32 << 20
	maxStreams = 1000
)

// Config describes the control plane.
type Config struct {
	// Name tells it from its replicas.
	Name string
	// Root returns the authority that signs unless a Secret names another.
	Root   func() (*pki.Authority, error)
	Domain string // the cluster's DNS domain
	// RunDir, if set, holds the socket for the proxy of the node called Name.
	RunDir string
	// NodeProxyAccount, if set, is the service account in the root namespace whose pods act for their nodes.
	NodeProxyAccount string
	// Routes may be nil.
	Routes Routes
	// Revisions, if set, follows the writes to some resources, which spares reading them for each new pod.
	Revisions func(...schema.GroupResource) func(context.Context) (uint64, error)
}

// Routes makes the resources that differ from one client to the next.
type Routes interface {
	Types() []string
	Resources(caller xds.Caller, typeURL string, names []string) ([]*xdspb.Resource, bool)
	Superseded() <-chan struct{}
}

// A Server is the mesh's control plane.
type Server struct {
	cfg      Config
	view     *view
	arrivals chan net.Conn
	log      *slog.Logger

	wake           func()
	wanted, loaded chan struct{}
	grpc           *grpc.Server // set once loaded
}

// New registers the informers on Kubernetes' kinds that Run reads. Those on
// Istio's kinds are its own.
func New(cfg Config, client kubernetes.Interface, istio dynamic.Interface, factory informers.SharedInformerFactory, log *slog.Logger) *Server {
	s := &Server{
		cfg: cfg, view: newView(cfg.Domain, client, istio, factory, log), log: log,
		arrivals: make(chan net.Conn), wanted: make(chan struct{}), loaded: make(chan struct{}),
	}
	if cfg.Revisions != nil {
		var policies []schema.GroupResource
		for _, kind := range s.view.policyKinds() {
			policies = append(policies, kind.resource.GroupResource())
		}
		s.view.compared.revision = cfg.Revisions(policies...)
	}
	s.wake = sync.OnceFunc(func() { close(s.wanted) })
	return s
}

// Loaded wakes the server, and returns a channel that closes once it answers.
func (s *Server) Loaded() <-chan struct{} {
	s.wake()
	return s.loaded
}

// Run serves until ctx ends.
func (s *Server) Run(ctx context.Context) (err error) {
	running, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	if s.cfg.RunDir != "" {
		listener, err := socket.Listen("unix", filepath.Join(s.cfg.RunDir, xds.Socket))
		if err != nil {
			return fmt.Errorf("mesh control plane: %w", err)
		}
		defer listener.Close()
		go func() { stop(s.acceptOwnNode(running, listener)) }()
	}
	select {
	case <-s.wanted:
		err = s.serve(running, &queue{arrivals: s.arrivals, ctx: running, stop: stop})
	case <-running.Done():
		err = context.Cause(running)
	}
	if ctx.Err() != nil {
		return nil
	}
	return fmt.Errorf("mesh control plane: %w", err)
}

func (s *Server) acceptOwnNode(ctx context.Context, listener net.Listener) error {
	for {
		conn, err := doorman.Accept(listener.Accept)
		if err != nil {
			return err
		}
		s.Accept(ctx, conn, s.cfg.Name)
	}
}

func (s *Server) serve(ctx context.Context, listener net.Listener) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer s.view.informing.Wait()
	defer cancel(nil)
	s.view.watch(ctx)
	authority, err := s.cfg.Root()
	if err != nil {
		return err
	}
	if err := s.view.load(ctx, authority); err != nil {
		return err
	}
	s.log.Info("mesh control plane started")

	// A change wakes every connection at once, so none has a buffer. With fixed windows, none is sent pings.
	s.grpc = grpc.NewServer(grpc.WaitForHandlers(true), grpc.ReadBufferSize(0), grpc.WriteBufferSize(0),
		grpc.StaticStreamWindowSize(1<<20), grpc.StaticConnWindowSize(1<<20), grpc.MaxRecvMsgSize(maxRequest), grpc.MaxConcurrentStreams(maxStreams),
		grpc.UnaryInterceptor(panics.Unary), grpc.StreamInterceptor(panics.Stream))
	defer s.grpc.Stop()
	discovery := &xds.Server{Name: s.cfg.Name, Store: s.view.store, Sources: map[string]xds.Source{}, Authenticate: s.authenticate, Settle: s.view.settle, Log: s.log}
	if routes := s.cfg.Routes; routes != nil {
		for _, typeURL := range routes.Types() {
			discovery.Sources[typeURL] = routes.Resources
		}
		s.view.informing.Go(func() { s.followRoutes(ctx) })
	}
	discovery.Register(s.grpc)
	istioca.RegisterIstioCertificateServiceServer(s.grpc, &ca.Server{Signer: s.view.signer.Load, Entitled: s.entitled})
	close(s.loaded)
	go func() { cancel(s.grpc.Serve(listener)) }()
	return errors.Join(s.view.follow(ctx), context.Cause(ctx))
}

func (s *Server) followRoutes(ctx context.Context) {
	for ctx.Err() == nil {
		superseded := s.cfg.Routes.Superseded()
		s.view.store.Touch(s.cfg.Routes.Types()...)
		select {
		case <-superseded:
		case <-ctx.Done():
		}
	}
}
