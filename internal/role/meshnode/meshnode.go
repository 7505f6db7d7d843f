// Package meshnode is the role that does the mesh's work on a node of another
// Kubernetes, in a pod of the DaemonSet istio-cni-node.
//
// When it is merely restarted or upgraded it leaves the plugin and all capture
// in place, so that no pod slips past the mesh meanwhile.
package meshnode

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/rest"

	"cluster.local/proa/internal/doorman"
	"cluster.local/proa/internal/mesh/cni"
	"cluster.local/proa/internal/mesh/cni/plugin"
	"cluster.local/proa/internal/mesh/enroll"
	"cluster.local/proa/internal/mesh/install/layout"
	"cluster.local/proa/internal/mesh/repair"
	"cluster.local/proa/internal/network/nft"
	"cluster.local/proa/internal/network/peers"
	"cluster.local/proa/internal/resolvconf"
)

// Config describes one node's agent.
type Config struct {
	API               *rest.Config
	NodeName          string
	ConfFile          string
	Standalone        bool
	ExcludeNamespaces []string
	Repair            repair.Config
}

type agent struct {
	Config
	*enroll.Node
	client    kubernetes.Interface
	pods      corelisters.PodLister
	probes    probes
	installer *cni.Installer
	unready   atomic.Pointer[error]
	log       *slog.Logger
}

// Run works until ctx ends.
func Run(ctx context.Context, cfg Config, log *slog.Logger) (err error) {
	a := &agent{Config: cfg, log: log}
	cfg.API.QPS, cfg.API.ContentType = -1, runtime.ContentTypeProtobuf
	if a.client, err = kubernetes.NewForConfig(cfg.API); err != nil {
		return err
	}
	a.installer = &cni.Installer{
		Program: "/proc/self/exe", BinDir: layout.BinDir, ConfDir: layout.ConfDir, RunDir: layout.RunDir,
		Settings: plugin.Settings{Type: plugin.Name, RunDir: layout.RunDir, ExcludeNamespaces: cfg.ExcludeNamespaces},
		FileName: cfg.ConfFile, Standalone: cfg.Standalone, Server: cfg.API.Host, AccountDir: "/var/run/secrets/kubernetes.io/serviceaccount",
		Report: func(err error) { a.unready.Store(&err) }, Log: log,
	}
	a.installer.Report(errors.New("reading the node's pods from the API"))
	shared := peers.NodeInformers(a.client, cfg.NodeName)
	a.pods, a.probes.captured = shared.Core().V1().Pods().Lister(), a.captured
	mesh := enroll.Config{NodeName: cfg.NodeName, RunDir: layout.RunDir, ProbeSource: probeSource, ProxyInPod: true, Moved: a.probes.write}
	if servers := resolvconf.Read("/etc/resolv.conf").Addresses(); len(servers) > 0 {
		mesh.DNS = servers[0]
	}
	if a.Node, err = enroll.New(mesh, a.client, shared, peers.Shared(shared), log); err != nil {
		return err
	}
	if err := a.work(ctx, shared); err != nil {
		return err
	}
	return a.depart(context.WithoutCancel(ctx))
}

func (a *agent) work(ctx context.Context, shared informers.SharedInformerFactory) error {
	a.Repair.Excludes, a.Repair.NetNS = a.installer.Settings.Excludes, repair.Host{Proc: layout.Proc, NetNSDir: layout.NetNSDir}.NetNS
	repairs := repair.New(a.Repair, a, a.client, shared.Core().V1().Pods().Informer(), a.log)
	if err := a.probes.write(); err != nil {
		return fmt.Errorf("write the node's nftables table: %w", err)
	}
	group, ctx := errgroup.WithContext(ctx)
	shared.Start(ctx.Done())
	group.Go(func() error { return a.serveStatus(ctx, repairs.Treated) })
	group.Go(func() error { return a.Run(ctx) })
	group.Go(func() error {
		return nft.Watch(ctx, func() {
			if err := a.probes.write(); err != nil {
				a.log.Error("the node's nftables table was deleted, and is not restored", "err", err)
			}
		})
	})
	group.Go(func() error {
		if shared.WaitForCacheSync(ctx.Done()); ctx.Err() != nil {
			return nil
		}
		listener, err := cni.Listen(layout.RunDir)
		if err != nil {
			return err
		}
		group.Go(func() error { return repairs.Run(ctx) })
		group.Go(func() error { return a.installer.Run(ctx) })
		return cni.Serve(ctx, listener, a.handle)
	})
	return group.Wait()
}

func (a *agent) serveStatus(ctx context.Context, repairs prometheus.Collector) error {
	registry, mux := prometheus.NewRegistry(), http.NewServeMux()
	registry.MustRegister(repairs)
	mux.Handle("/metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	mux.HandleFunc(layout.AgentReadyPath, func(w http.ResponseWriter, _ *http.Request) {
		if err := *a.unready.Load(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		}
	})
	listener, err := net.Listen("tcp", fmt.Sprint(":", layout.AgentPort))
	if err != nil {
		return err
	}
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute}
	defer context.AfterFunc(ctx, func() { server.Close() })()
	if err := server.Serve(doorman.Guard(listener, doorman.Few)); ctx.Err() == nil {
		return err
	}
	return nil
}
