// Package server wires the server role: the API, the controllers and a node, in
// one process. It decides nothing but who gets what, and in which order.
//
// Components meet at the API, each with an identity of its own.
package server

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"os"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"cluster.local/proa/internal/api"
	"cluster.local/proa/internal/control/loadbalancer"
	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/daemon"
	"cluster.local/proa/internal/node/metrics"
	"cluster.local/proa/internal/pki"
	"cluster.local/proa/internal/role/node"
	"cluster.local/proa/internal/role/parts"
)

// Where a server keeps things, and where it listens.
const (
	DataDir = node.DefaultDataDir
	pkiDir  = DataDir + "/pki"
	apiPort = 6443
)

// Config describes a server and its node.
type Config struct {
	Node           node.Config
	SimulatedNodes int // how many to keep beside the real one
	// LoadBalancerPool has the ranges, as CIDR or FIRST-LAST, from which Services get addresses by default.
	LoadBalancerPool []string
}

// wiring is what the parts of a server share.
type wiring struct {
	Config
	ca  *pki.Authority
	api *api.Server
	parts.Set

	metrics http.Handler  // the node's
	wired   chan struct{} // closed once all parts exist
}

// Run serves until ctx is cancelled or a part fails. It calls ready once the
// node takes pods.
func Run(ctx context.Context, cfg Config, ready func(), log *slog.Logger) error {
	began := time.Now()
	lock, err := begin(node.RunDir, log)
	if err != nil {
		return err
	}
	defer lock.Close()
	w := &wiring{Config: cfg, Set: parts.Set{Log: log}, wired: make(chan struct{})}
	if err := w.wireAPI(); err != nil {
		return err
	}

	g, running := errgroup.WithContext(ctx)
	g.Go(func() error { return w.api.Run(running) })
	g.Go(func() error { // while the API starts
		for _, wire := range []func() error{w.wireControllers, w.wireMeshControl, w.wireNode, w.awaitDefaultAccount} {
			if err := wire(); err != nil {
				return err
			}
		}
		close(w.wired)
		w.api.Informers().Start(running.Done())
		return w.Run(running, func() {
			log.Info("server ready", "took", time.Since(began))
			ready()
		})
	})
	if err := g.Wait(); ctx.Err() == nil {
		return err
	}
	return nil
}

// begin makes this process the one server of a run directory.
func begin(runDir string, log *slog.Logger) (lock *os.File, err error) {
	klog.SetSlogLogger(api.Quiet(log.With("component", "kubernetes"))) // the one global that upstream's libraries force on us
	tuneMemory()
	return daemon.Claim(runDir, "server")
}

func (w *wiring) wireAPI() error {
	listener, err := net.Listen("tcp", netip.AddrPortFrom(w.Node.IPs[0], apiPort).String())
	if err != nil {
		return err
	}
	cfg, err := apiConfig(DataDir, node.LogDir, listener, w.Node.ServiceCIDRs)
	if err != nil {
		return err
	}
	cfg.Warn, cfg.DNS = warnings, node.DNSAddresses(w.Node.ServiceCIDRs)
	cfg.CRDs = append(cfg.CRDs, loadbalancer.CRDs()...)
	cfg.Groups = []api.Group{{Version: metrics.Version, Resources: metrics.Resources(), Handler: http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		if parts.AllClosed(r.Context(), w.wired) {
			w.metrics.ServeHTTP(rw, r)
		}
	})}}
	w.ca, w.api = cfg.CA, api.New(cfg, w.LogFor("api"))
	return nil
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
