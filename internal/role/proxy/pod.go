package proxy

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"
	"time"

	"google.golang.org/grpc"

	"cluster.local/proa/internal/await"
	"cluster.local/proa/internal/daemon"
	"cluster.local/proa/internal/doorman"
	"cluster.local/proa/internal/mesh/l4"
	"cluster.local/proa/internal/mesh/route"
	"cluster.local/proa/internal/mesh/xds"
	"cluster.local/proa/internal/resolvconf"
)

// standbyInterval is how often a proxy that has been succeeded looks whether the node still has one.
const standbyInterval = 500 * time.Millisecond

// runInPod serves a node of another Kubernetes. A proxy that has been succeeded
// must not exit: its container would be restarted, and take the pods back.
func runInPod(cfg l4.Config) error {
	log := slog.New(slog.NewTextHandler(os.Stdout, nil))
	terminated, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	defer stop()
	var ready atomic.Bool
	health, err := net.Listen("tcp", fmt.Sprint(":", route.HealthPort))
	if err != nil {
		return err
	}
	defer health.Close()
	go func() {
		handler := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			if !ready.Load() {
				http.Error(w, "the node's agent, istio-cni-node, has not handed over its pods", http.StatusServiceUnavailable)
			}
		})
		_ = (&http.Server{Handler: handler, ReadTimeout: 10 * time.Second}).Serve(doorman.Guard(health, doorman.Few)) // until it is closed
	}()
	if servers := resolvconf.Read("/etc/resolv.conf").Addresses(); len(servers) > 0 {
		cfg.DNS = servers[0]
	}
	cfg.Metrics, cfg.Serving = fmt.Sprint(":", route.MetricsPort), func() { ready.Store(true) }
	cfg.Dial = func() (*grpc.ClientConn, error) { return xds.DialFromPod(net.Dialer{}) }
	for {
		if err := serveTerm(terminated, cfg, log); err != nil {
			return err
		}
		if !awaitVacancy(terminated, cfg.RunDir) {
			return nil
		}
		log.Warn("the successor has gone; taking over again")
	}
}

// serveTerm lets a proxy that has been succeeded finish its connections, until it is killed.
func serveTerm(terminated context.Context, cfg l4.Config, log *slog.Logger) error {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	ignoreTermination := context.AfterFunc(terminated, cancel)
	defer ignoreTermination()
	cfg.Retiring = func() { ignoreTermination() }
	return l4.Run(ctx, cfg, log)
}

func awaitVacancy(ctx context.Context, runDir string) bool {
	for await.Pause(ctx, standbyInterval) {
		if lock, err := daemon.Claim(runDir, role); err == nil {
			lock.Close()
			return true
		}
	}
	return false
}
