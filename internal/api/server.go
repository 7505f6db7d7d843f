// Package api serves the Kubernetes API from etcd.
//
// Every request, from the network or from this process, passes the same
// authentication, authorisation and admission. Nothing is served before the
// bootstrap objects are stored and the authorizer has read them.
package api

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/informers"

	"cluster.local/proa/internal/api/admit"
	"cluster.local/proa/internal/api/apiservice"
	"cluster.local/proa/internal/api/authn"
	"cluster.local/proa/internal/api/backend"
	"cluster.local/proa/internal/api/store"
	"cluster.local/proa/internal/doorman"
	"cluster.local/proa/internal/pki"
)

// The keys that a server makes in its data directory, and that all servers must share.
const (
	TokenKeyFile   = "service-account.key"
	FrontProxyFile = frontProxyName + ".pem"
	frontProxyName = "front-proxy-ca"
)

// Config describes an API server.
type Config struct {
	// DataDir holds the store and the key that signs service account tokens.
	DataDir string
	// Listener is where HTTPS is served. Run closes it.
	Listener net.Listener
	// Advertise is the endpoint of the `kubernetes` Service.
	Advertise netip.AddrPort
	// ServiceCIDRs has the range of cluster IPs for each family, the primary one
	// first. The first address is that Service's.
	ServiceCIDRs []netip.Prefix
	// DNS, if set, has the address of the `kube-dns` Service in each of those ranges.
	DNS []netip.Addr
	// CA is trusted for clients and nodes, and issues the server's certificates.
	CA *pki.Authority
	// Peering and Etcd are the two ways to share the store with other servers.
	Peering *store.Peering
	Etcd    store.External
	// Names are further DNS names and addresses for the serving certificate.
	Names []string
	// Tunnel, if set, is the way to nodes and pods.
	Tunnel backend.Tunnel
	// Front, if set, stands between the network and the API.
	Front func(api http.Handler) http.Handler
	// CRDs are stored at boot if absent, already established. Their schemas are
	// not stored: this process supplies them, until a user writes one of their own.
	CRDs []*apiextensionsv1.CustomResourceDefinition
	// Objects, of built-in kinds and of the CRDs', are stored at boot if absent.
	Objects []runtime.Object
	// Warn, if set, is shown each object that is created or updated, other than
	// through a subresource. What it returns goes to the client as warnings.
	Warn func(runtime.Object) []string
	// Injector, if set, is shown each new pod.
	Injector admit.Injector
	// Groups are served by this process beside the built-in ones.
	Groups []Group

	// AuthenticationConfig is the path of an AuthenticationConfiguration, which
	// names OIDC issuers. Empty is off, here and below.
	AuthenticationConfig string
	// AuditPolicy is the path of an audit Policy, and AuditLog that of the log.
	AuditPolicy, AuditLog string
	// EncryptionConfig is the path of an EncryptionConfiguration.
	EncryptionConfig string
}

// A Group is one version of an API group that a handler of this process serves.
type Group = apiservice.Group

// A Server is the API of one cluster. It can be run once.
type Server struct {
	config    Config
	log       *slog.Logger
	usage     store.Usage
	informers informers.SharedInformerFactory

	store   *store.Store  // set before wired closes
	handler http.Handler  // set before wired closes
	wired   chan struct{} // the server's own clients may go ahead
	ready   chan struct{} // everyone may
	stopped chan struct{}
}

// New returns a server that has started nothing.
func New(config Config, log *slog.Logger) *Server {
	if config.Tunnel == nil {
		config.Tunnel = backend.Direct{}
	}
	s := &Server{config: config, log: log, wired: make(chan struct{}), ready: make(chan struct{}), stopped: make(chan struct{})}
	s.informers = newInformers(s.ownConfig())
	return s
}

// Ready is closed when requests are served.
func (s *Server) Ready() <-chan struct{} { return s.ready }

// Informers returns the process's shared informers. They read everything, never
// resync, and leave out managedFields. Call Start after asking for more.
func (s *Server) Informers() informers.SharedInformerFactory { return s.informers }

// UsedResources returns every resource that held an object at boot or has had a
// create since, and a channel that closes when there are more. A resource is
// listed before its first object is written.
func (s *Server) UsedResources() (used []schema.GroupResource, grown <-chan struct{}) {
	return s.usage.Resources()
}

// Run serves until ctx ends.
func (s *Server) Run(ctx context.Context) error {
	defer close(s.stopped)
	defer s.config.Listener.Close()
	err := s.run(ctx)
	if ctx.Err() != nil {
		return nil
	}
	return err
}

func (s *Server) run(ctx context.Context) error {
	began := time.Now()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	a, err := s.newAssembly(ctx)
	if err != nil {
		return err
	}
	defer a.audit.Close()
	where := store.Config{Dir: filepath.Join(s.config.DataDir, "etcd"), Peering: s.config.Peering, External: s.config.Etcd}
	if _, err := os.Stat(filepath.Join(s.config.DataDir, TokenKeyFile)); err == nil { // which is made after the store
		where.Used = true
	}
	if a.objects, err = store.Open(ctx, where, &s.usage, s.log); err != nil {
		return err
	}
	defer a.objects.Close()
	if s.store = a.objects; len(s.config.Etcd.Endpoints) > 0 {
		if err := a.objects.Bind(ctx, s.config.CA.KeyID()); err != nil {
			return err
		}
	}
	a.objects.Encrypt(a.encryption)
	var upkeep sync.WaitGroup
	defer upkeep.Wait()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return a.objects.Run(ctx) })
	group.Go(func() error {
		if err := a.start(ctx); err != nil {
			return err
		}
		if err := a.startUpkeep(ctx, &upkeep); err != nil {
			return err
		}
		return s.serve(ctx, began)
	})
	return group.Wait()
}

func (s *Server) serve(ctx context.Context, began time.Time) error {
	tlsConfig, err := s.servingTLS()
	if err != nil {
		return err
	}
	handler := s.handler
	if s.config.Front != nil {
		handler = s.config.Front(handler)
	}
	server := &http.Server{
		Handler:           handler,
		TLSConfig:         tlsConfig,
		BaseContext:       func(net.Listener) context.Context { return ctx },
		ConnContext:       authn.WithConnection,
		MaxHeaderBytes:    256 << 10,
		ReadHeaderTimeout: 30 * time.Second,
		IdleTimeout:       90 * time.Second,
		HTTP2:             &http.HTTP2Config{MaxConcurrentStreams: 1000, MaxReadFrameSize: 256 << 10},
		ErrorLog:          slog.NewLogLogger(s.log.Handler(), slog.LevelDebug),
	}
	defer context.AfterFunc(ctx, func() { server.Close() })()
	s.log.Info("API serving", "address", s.config.Listener.Addr().String(), "took", time.Since(began))
	close(s.ready)
	if err := server.ServeTLS(doorman.Guard(s.config.Listener, doorman.Many), "", ""); !errors.Is(err, http.ErrServerClosed) {
		return fmt.Errorf("serve the API: %w", err)
	}
	return nil
}
