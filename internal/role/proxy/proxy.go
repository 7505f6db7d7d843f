// Package proxy is the role that runs a node's mesh proxy.
//
// Importing it makes `proa proxy` take the process over during initialisation,
// before the packages that only other roles need have cost time and memory.
package proxy

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"syscall"

	"cluster.local/proa/internal/daemon"
	"cluster.local/proa/internal/mesh/l4"
	"cluster.local/proa/internal/wallclock"
)

const role = l4.Role

func init() {
	if len(os.Args) < 2 || os.Args[1] != role {
		return
	}
	// This goroutine is tied to the main thread, which must stay out of pods.
	done := make(chan error)
	go func() { done <- run(os.Args[2:]) }()
	if err := <-done; err != nil {
		fmt.Fprintln(os.Stderr, "proa proxy:", err)
		os.Exit(1)
	}
	os.Exit(0)
}

func run(args []string) error {
	var cfg l4.Config
	flags := flag.NewFlagSet("proa proxy", flag.ExitOnError)
	flags.StringVar(&cfg.NodeName, "node", "", "the node's `name`")
	flags.StringVar(&cfg.RunDir, "run-dir", "", "the `folder` with the node's sockets")
	flags.StringVar(&cfg.Metrics, "metrics", "", "the `address` and port for Prometheus")
	flags.TextVar(&cfg.DNS, "dns", cfg.DNS, "the `address` of the cluster's DNS")
	logDir := flags.String("log-dir", "", "the `folder` for proxy.log")
	inPod := flags.Bool("in-pod", false, "run as a pod of the DaemonSet ztunnel")
	if err := flags.Parse(args); err != nil {
		return err
	}
	if cfg.NodeName == "" || cfg.RunDir == "" || *logDir == "" && !*inPod {
		return errors.New("--node, --run-dir and --log-dir are required; a node starts its proxy by itself")
	}
	if os.Getenv("GOMAXPROCS") == "" {
		// The applications at both ends need the rest, and fewer threads gather larger batches.
		runtime.GOMAXPROCS(max(1, runtime.GOMAXPROCS(0)/2))
	}
	wallclock.Watch()
	if *inPod {
		return runInPod(cfg)
	}
	output, err := openLog(filepath.Join(*logDir, "proxy.log"), maxLogSize)
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	defer stop()
	log := slog.New(slog.NewTextHandler(output, nil))
	slog.SetDefault(log)
	restartOnHangup(args, log)
	if err = l4.Run(ctx, cfg, log); err != nil {
		log.Error("proxy stopped", "err", err)
	}
	return err
}

// restartOnHangup answers SIGHUP by starting a successor.
func restartOnHangup(args []string, log *slog.Logger) {
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	go func() {
		for range hangups {
			if err := daemon.Command(role, args...).Run(); err != nil {
				log.Warn("successor ended", "err", err)
			}
		}
	}()
}
