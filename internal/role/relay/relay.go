// Package relay takes over a process that was started as `proa relay`, before
// the rest of the program is initialised. Import it for that effect.
//
// Its arguments are RUN-DIR SUBNET... Descriptor 3 is the switch's
// network namespace, and 4 the socket on which the API is published.
package relay

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"os/signal"
	"syscall"

	"cluster.local/proa/internal/daemon"
	"cluster.local/proa/internal/network/relay"
	"cluster.local/proa/internal/rootless"
)

func init() {
	if len(os.Args) < 4 || os.Args[1] != "relay" {
		return
	}
	log, announce := slog.New(slog.NewTextHandler(os.Stderr, nil)), daemon.Announcer()
	if err := run(os.Args[2], os.Args[3:], announce, log); err != nil {
		announce(err)
		log.Error("relay failed", "error", err)
		os.Exit(1)
	}
	os.Exit(0)
}

func run(runDir string, subnets []string, announce func(error), log *slog.Logger) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	defer stop()
	lock, err := daemon.Claim(runDir, "relay")
	if err != nil {
		return err
	}
	defer lock.Close()
	// The path of a socket may be only 107 bytes long, so it is given from here.
	if err := os.Chdir(runDir); err != nil {
		return err
	}
	os.Remove(relay.PullSocket)

	cfg := relay.Config{Switch: os.NewFile(3, "switch"), Servers: relay.ServersFile, ResolvConf: "/etc/resolv.conf", Publish: rootless.Active()}
	published := os.NewFile(4, "api")
	errs := make([]error, 2)
	cfg.API, errs[0] = net.FileListener(published)
	cfg.Pulls, errs[1] = net.Listen("unix", relay.PullSocket)
	for _, text := range subnets {
		subnet, err := netip.ParsePrefix(text)
		cfg.Subnets, errs = append(cfg.Subnets, subnet), append(errs, err)
	}
	published.Close()
	if err := errors.Join(errs...); err != nil {
		return err
	}
	r, err := relay.Listen(cfg, log)
	if err != nil {
		return err
	}
	announce(nil)
	return r.Run(ctx)
}
