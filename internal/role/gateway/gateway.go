// Package gateway is the role that runs the L7 proxy in a gateway's or a waypoint's pod.
//
// Importing it makes `proa gateway` take the process over during initialisation,
// before the packages that only other roles need have cost time and memory.
package gateway

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"runtime/debug"
	"sync/atomic"
	"syscall"
	"time"

	"cluster.local/proa/internal/doorman"
	"cluster.local/proa/internal/mesh/l7"
	"cluster.local/proa/internal/mesh/metrics"
	"cluster.local/proa/internal/mesh/route"
	"cluster.local/proa/internal/textfile"
)

const role = "gateway"

func init() {
	if len(os.Args) < 2 || os.Args[1] != role {
		return
	}
	// This goroutine is tied to the main thread, which makes every switch to it slow.
	done := make(chan error)
	go func() { done <- run(os.Args[2:]) }()
	if err := <-done; err != nil {
		fmt.Fprintln(os.Stderr, "proa gateway:", err)
		os.Exit(1)
	}
	os.Exit(0)
}

func run(args []string) error {
	flags := flag.NewFlagSet("proa gateway", flag.ExitOnError)
	file := flags.String("config", "", "serve this `file`, and follow no control plane")
	notice := flags.Duration("notice", 2*time.Second, "how long to go on accepting after SIGTERM, while clients learn of it")
	drain := flags.Duration("drain", 25*time.Second, "how long requests then have to finish")
	if err := flags.Parse(args); err != nil {
		return err
	}
	// The live heap is small, so the default would collect every few thousand requests.
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(300)
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	defer stop()
	g := &gateway{log: slog.New(slog.NewTextHandler(os.Stdout, nil))}
	g.proxy = l7.New(l7.Options{Log: g.log, Metrics: &g.metrics})
	if err := serve(route.MetricsPort, route.MetricsPath, &g.metrics); err != nil {
		return err
	}
	var err error
	if *file == "" {
		err = g.follow(ctx)
	} else {
		err = g.applyFile(*file)
	}
	if err != nil {
		return err
	}
	<-ctx.Done()
	if g.version.Swap(nil) != nil {
		time.Sleep(*notice)
	}
	draining, cancel := context.WithTimeout(context.Background(), *drain)
	defer cancel()
	g.proxy.Shutdown(draining)
	return nil
}

type gateway struct {
	log     *slog.Logger
	proxy   *l7.Proxy
	metrics metrics.Registry
	// version is that of the configuration in force, or nil while not ready.
	version atomic.Pointer[string]
}

func (g *gateway) applyFile(path string) error {
	var config route.Config
	text, err := textfile.Read(path)
	if err == nil {
		err = json.Unmarshal(text, &config)
	}
	if err != nil {
		return fmt.Errorf("read %s: %w", path, err)
	}
	g.apply(config)
	return nil
}

// apply opens the health port with the first configuration, so a probe passes no sooner.
func (g *gateway) apply(config route.Config) {
	if err := g.proxy.Apply(config); err != nil {
		g.log.Error("configuration applied in part", "version", config.Version, "err", err)
	}
	if g.version.Swap(&config.Version) != nil {
		return
	}
	if err := serve(route.HealthPort, route.HealthPath, http.HandlerFunc(g.health)); err != nil {
		g.log.Error("health port not served", "err", err)
	}
}

func (g *gateway) health(w http.ResponseWriter, _ *http.Request) {
	if version := g.version.Load(); version != nil {
		fmt.Fprintln(w, *version)
		return
	}
	http.Error(w, "draining", http.StatusServiceUnavailable)
}

// serve answers one path until the process ends.
func serve(port int, path string, handler http.Handler) error {
	listener, err := net.Listen("tcp", fmt.Sprintf(":%d", port))
	if err != nil {
		return err
	}
	mux := http.NewServeMux()
	mux.Handle(path, handler)
	go func() {
		_ = (&http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute}).Serve(doorman.Guard(listener, doorman.Few))
	}()
	return nil
}
