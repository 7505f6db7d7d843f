// Package server wires the server role: the API, the controllers and a node, in
// one process. It decides nothing but who gets what, and in which order.
//
// Components meet at the API, each with an identity of its own.
package server

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"cluster.local/proa/internal/api"
	"cluster.local/proa/internal/api/store"
	"cluster.local/proa/internal/await"
	"cluster.local/proa/internal/control/loadbalancer"
	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/disk"
	"cluster.local/proa/internal/join"
	"cluster.local/proa/internal/link"
	"cluster.local/proa/internal/mesh/controlplane"
	"cluster.local/proa/internal/mesh/gateway"
	"cluster.local/proa/internal/network/relay"
	"cluster.local/proa/internal/node/metrics"
	"cluster.local/proa/internal/pki"
	"cluster.local/proa/internal/role/node"
	"cluster.local/proa/internal/role/parts"
	"cluster.local/proa/internal/storage"
)

// Config describes a server and its node.
type Config struct {
	Node    node.Config
	Joining node.Joining
	// Ranges are for a new cluster. Those left out get their defaults.
	Ranges join.Ranges
	Names  []string // for the API's certificate, beside the node's own
	Files  Files
	Etcd   store.External
	// ExpectPeers starts the embedded etcd ready for more members.
	ExpectPeers             bool
	NodeCertificateLifetime time.Duration
	SimulatedNodes          int // how many to keep beside the real ones
	// LoadBalancerPool has the ranges, as CIDR or FIRST-LAST, from which Services get addresses by default.
	LoadBalancerPool []string
	Snapshots        Schedule
}

// ParseName checks one of Config's Names.
func ParseName(name string) (string, error) {
	name = strings.ToLower(name)
	if _, err := netip.ParseAddr(name); err != nil && len(validation.IsDNS1123Subdomain(strings.TrimPrefix(name, "*."))) > 0 {
		return "", errors.New("it is neither a DNS name nor an address")
	}
	return name, nil
}

// wiring is what the parts of a server share. Controllers may use only the first six.
type wiring struct {
	Config
	ca  *pki.Authority
	api access
	parts.Set
	gateways  *gateway.Control
	endpoints func(node string) http.RoundTripper // nil for a node that is out of reach

	state      *join.State
	store      string // as the state had it at the start
	grow       chan struct{}
	doorClient kubernetes.Interface
	guard      *join.Guard
	hub        link.Hub

	mesh    *controlplane.Server
	metrics http.Handler  // the nodes'
	wired   chan struct{} // closed once all parts exist
}

// Run serves until ctx is cancelled or a part fails. It calls ready once the
// node takes pods.
func Run(ctx context.Context, cfg Config, ready func(), log *slog.Logger) error {
	began := time.Now()
	if cfg.NodeCertificateLifetime < 2*time.Second {
		return errors.New("--node-certificate-lifetime must be at least 2s")
	}
	begin(log)
	lock, err := node.Claim(node.ServerRole)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := disk.Require(ctx, cfg.Node.DataDir, log); err != nil {
		return err
	}
	held, err := disk.Lock(cfg.Node.DataDir)
	if err != nil {
		return err
	}
	defer held.Close()
	state, err := cfg.establish(ctx, log)
	if err != nil {
		return err
	}
	w := &wiring{Config: cfg, Set: parts.Set{Log: log}, state: state, store: state.Store, grow: make(chan struct{}, 1), wired: make(chan struct{})}
	if err := w.Node.Adopt(state, w.Joining, &w.Set); err != nil {
		return err
	}
	if err := w.wireAPI(); err != nil {
		return err
	}

	g, running := errgroup.WithContext(ctx)
	g.Go(func() error { return w.api.Run(running) })
	g.Go(func() error { // while the API starts
		for _, wire := range []func() error{w.wireGateways, w.wireLeadership, w.wireMeshControl, w.wireNode, w.awaitDefaultAccount} {
			if err := wire(); err != nil {
				return err
			}
		}
		w.wireSnapshots()
		close(w.wired)
		w.api.Informers().Start(running.Done())
		return w.Run(running, func() {
			log.Info("server ready", "took", time.Since(began))
			ready()
		})
	})
	switch err := g.Wait(); {
	case ctx.Err() != nil:
		return nil
	case errors.Is(err, store.ErrLeftBehind):
		return fmt.Errorf("%w: %w", err, parts.ErrRestart)
	default:
		return err
	}
}

// begin readies this process for being a server.
func begin(log *slog.Logger) {
	klog.SetSlogLogger(api.Quiet(log.With("component", "kubernetes"))) // the one global that upstream's libraries force on us
	tuneMemory()
}

func (w *wiring) wireAPI() error {
	listener, err := net.Listen("tcp", fmt.Sprint(":", join.Port))
	if err == nil && w.Node.Relay != "" {
		listener, err = relay.Inherit(listener, filepath.Dir(w.Node.Relay), w.self().API.String())
	}
	if err != nil {
		return fmt.Errorf("serve the API: %w", err)
	}
	cfg, err := apiConfig(w.Node.DataDir, node.LogDir, listener, w.Files, w.Node.ServiceCIDRs)
	if err != nil {
		return err
	}
	w.ca, cfg.Advertise, cfg.Etcd = cfg.CA, w.self().API, w.Etcd
	cfg.Names, cfg.Tunnel, cfg.Front = append(slices.Clone(w.Names), w.Node.Name), &w.hub, w.front
	for _, ip := range w.Node.IPs[1:] {
		cfg.Names = append(cfg.Names, ip.String())
	}
	if w.store != join.Lone {
		err = w.makeSharedKeys()
	}
	if err == nil && w.store == join.Embedded {
		cfg.Peering, err = w.peering()
	}
	if err == nil && (w.Node.Relay == "" || w.Node.ExternalCloud()) { // A local cluster has one that leads to its relay, which a static pod cannot use.
		err = w.keepKubeconfig(cfg.Advertise.String())
	}
	if err != nil {
		return err
	}
	cfg.Warn, cfg.Injector, cfg.DNS = warnings, injector(), node.DNSAddresses(w.Node.ServiceCIDRs)
	cfg.Objects = append(cfg.Objects, storage.Standard())
	cfg.CRDs = append(cfg.CRDs, loadbalancer.CRDs()...)
	cfg.Groups = []api.Group{{Version: metrics.Version, Resources: metrics.Resources(), Handler: http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		if await.AllClosed(r.Context(), w.wired) {
			w.metrics.ServeHTTP(rw, r)
		}
	})}}
	server := api.New(cfg, w.LogFor("api"))
	w.api = access{server, server.Informers()}
	return w.wireDoor()
}

// awaitDefaultAccount holds readiness back until a pod can be created.
func (w *wiring) awaitDefaultAccount() error {
	return w.await(w.api.Informers().Core().V1().ServiceAccounts().Informer(), 1, func(account loop.Object) bool {
		return account.GetNamespace() == metav1.NamespaceDefault && account.GetName() == "default"
	})
}

// await holds readiness back until an informer has shown n objects that match.
func (w *wiring) await(informer cache.SharedIndexInformer, n int, matches func(loop.Object) bool) error {
	seen := make(chan struct{})
	w.Await(seen)
	_, err := informer.AddEventHandler(loop.Handler(func(before, after loop.Object) {
		if before == nil && matches(after) {
			if n--; n == 0 {
				close(seen)
			}
		}
	}))
	return err
}
