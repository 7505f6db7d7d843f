// Package sidecar holds the roles of injected containers: `proa sidecar` is the
// pod's own proxy, and `proa capture` writes or checks the rules that lead to it.
//
// Importing it makes them take the process over during initialisation, before
// the packages that only other roles need have cost time and memory.
package sidecar

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/signal"
	"runtime"
	"syscall"
	"time"

	"cluster.local/proa/internal/doorman"
	"cluster.local/proa/internal/mesh/capture"
	"cluster.local/proa/internal/mesh/l4"
	"cluster.local/proa/internal/mesh/route"
	"cluster.local/proa/internal/mesh/statusport"
	"cluster.local/proa/internal/mesh/xds"
	"cluster.local/proa/internal/mesh/zds"
	"cluster.local/proa/internal/resolvconf"
	"cluster.local/proa/internal/wallclock"
)

func init() {
	if len(os.Args) < 2 || os.Args[1] != "sidecar" && os.Args[1] != "capture" {
		return
	}
	run := runProxy
	if os.Args[1] == "capture" {
		run = runCapture
	}
	// This goroutine is tied to the main thread, which makes every switch to it slow.
	done := make(chan error)
	go func() { done <- run(os.Args[2:]) }()
	err := <-done
	if err == nil {
		os.Exit(0)
	}
	fmt.Fprintf(os.Stderr, "proa %s: %v\n", os.Args[1], err)
	if errors.Is(err, errUncaptured) {
		os.Exit(capture.Missing)
	}
	os.Exit(1)
}

const (
	// A sidecar is stopped after its application, so only last bytes are left.
	sidecarDrain = 250 * time.Millisecond
	// A gateway goes on accepting while its clients learn that it is leaving.
	gatewayNotice, gatewayDrain = 2 * time.Second, 25 * time.Second
	// startPatience is how long a probe is kept waiting, which spares the pod a period.
	startPatience = 2 * time.Second
)

func runProxy(args []string) error {
	cfg := l4.SidecarConfig{DNS: nameserver(), Pod: zds.Workload{
		UID: os.Getenv("POD_UID"), Namespace: os.Getenv("POD_NAMESPACE"), Name: os.Getenv("POD_NAME"), ServiceAccount: os.Getenv("SERVICE_ACCOUNT"),
	}}
	var level slog.Level
	flags := flag.NewFlagSet("proa sidecar", flag.ExitOnError)
	flags.BoolVar(&cfg.Gateway, "gateway", false, "serve the Gateways that select this pod, and capture nothing")
	flags.DurationVar(&cfg.Drain, "drain", -1, "how long connections have to finish after SIGTERM")
	flags.TextVar(&level, "log-level", level, "the least `level` to log")
	statusPort := flags.Int("status-port", route.MetricsPort, "the `port` for metrics and the application's probes; 0 for none")
	bootstrap := flags.String("bootstrap", "", "write this `file` for gRPC, and relay its xDS on a socket beside it")
	if err := flags.Parse(args); err != nil {
		return err
	} else if cfg.Pod.UID == "" || cfg.Pod.Namespace == "" || cfg.Pod.Name == "" {
		return errors.New("this runs in a pod, where injection puts it; see `proa mesh inject`")
	}
	var notice time.Duration
	usualDrain := sidecarDrain
	if cfg.Gateway {
		notice, usualDrain = gatewayNotice, gatewayDrain
	} else if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(min(2, runtime.GOMAXPROCS(0))) // as in Istio
	}
	if cfg.Drain < 0 {
		cfg.Drain = usualDrain
	}
	wallclock.Watch()
	control, err := xds.DialFromPod(net.Dialer{})
	if err != nil {
		return err
	}
	defer control.Close()
	proxy, err := l4.NewSidecar(cfg, control, slog.New(slog.NewTextHandler(os.Stdout, &slog.HandlerOptions{Level: level})))
	if err != nil {
		return err
	}
	staying, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	defer stop()
	ready := health(staying, proxy)
	err = errors.Join(serve(route.HealthPort, ready, http.NotFoundHandler()), serveStatus(*statusPort, ready, proxy), serveTap(control), serveRelay(*bootstrap, cfg.Pod, control))
	if err != nil {
		return err
	} else if !cfg.Gateway && !capture.Witnessed() {
		return errUncaptured
	}
	serving, leave := context.WithCancel(context.Background())
	defer leave()
	context.AfterFunc(staying, func() { time.AfterFunc(notice, leave) })
	return proxy.Run(serving)
}

// nameserver returns the pod's first, or the zero address.
func nameserver() (first netip.Addr) {
	if all := resolvconf.Read("/etc/resolv.conf").Addresses(); len(all) > 0 {
		return all[0]
	}
	return first
}

// health fails a pod whose rules have gone, so that it leaves its Services.
func health(staying context.Context, proxy *l4.Sidecar) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		select {
		case <-proxy.Ready():
		case <-time.After(startPatience):
			http.Error(w, "waiting for the mesh's control plane", http.StatusServiceUnavailable)
			return
		}
		if staying.Err() != nil {
			http.Error(w, "draining", http.StatusServiceUnavailable)
		} else if !proxy.Gateway && !capture.Witnessed() {
			http.Error(w, errUncaptured.Error(), http.StatusServiceUnavailable)
		}
	}
}

func serveStatus(port int, ready http.Handler, proxy *l4.Sidecar) error {
	if port == 0 {
		return nil
	}
	server := &statusport.Server{Address: proxy.Address().String(), Metrics: proxy.Metrics()}
	if err := errors.Join(fromVariable(statusport.ProbesVariable, &server.Probes), fromVariable(statusport.ScrapeVariable, &server.Scrape)); err != nil {
		return err
	}
	return serve(port, ready, server)
}

func fromVariable[T any](name string, into *T) error {
	if text := os.Getenv(name); text != "" {
		if err := json.Unmarshal([]byte(text), into); err != nil {
			return fmt.Errorf("read %s: %w", name, err)
		}
	}
	return nil
}

// serve answers until the process ends.
func serve(port int, ready, rest http.Handler) error {
	handler := http.NewServeMux()
	handler.Handle(route.HealthPath, ready)
	handler.Handle("/", rest)
	listener, err := net.Listen("tcp", fmt.Sprint(":", port))
	if err != nil {
		return err
	}
	go func() {
		_ = (&http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute}).Serve(doorman.Guard(listener, doorman.Few))
	}()
	return nil
}
