package server

import (
	"context"
	"log/slog"
	"net"
	"net/netip"
	"path/filepath"

	"cluster.local/proa/internal/api"
	"cluster.local/proa/internal/await"
	"cluster.local/proa/internal/daemon"
	"cluster.local/proa/internal/disk"
	"cluster.local/proa/internal/mesh/gateway"
	meshkinds "cluster.local/proa/internal/mesh/kinds"
	"cluster.local/proa/internal/role/node"
	"cluster.local/proa/internal/role/parts"
)

func apiConfig(dataDir, logDir string, listener net.Listener, files Files, services []netip.Prefix) (api.Config, error) {
	files = files.within(dataDir)
	address := listener.Addr().(*net.TCPAddr).AddrPort()
	cfg := api.Config{
		DataDir: dataDir, Listener: listener, Advertise: netip.AddrPortFrom(address.Addr().Unmap(), address.Port()),
		ServiceCIDRs: services, CRDs: meshkinds.CRDs(), Objects: gateway.Classes(),
		AuthenticationConfig: files.Authentication, AuditPolicy: files.AuditPolicy, EncryptionConfig: files.Encryption,
	}
	if cfg.AuditPolicy != "" {
		cfg.AuditLog = filepath.Join(logDir, "audit.log")
	}
	var err error
	cfg.CA, err = Authority(dataDir)
	return cfg, err
}

// APIOnly describes a server with no controllers and no node. It needs no privilege.
type APIOnly struct {
	DataDir, RunDir, LogDir string
	Listener                net.Listener
	ServiceCIDR             netip.Prefix
}

// Run serves until ctx is cancelled. It calls ready once requests are answered.
func (a APIOnly) Run(ctx context.Context, ready func(), log *slog.Logger) error {
	begin(log)
	lock, err := daemon.Claim(a.RunDir, node.ServerRole)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := disk.Require(ctx, a.DataDir, log); err != nil {
		return err
	}
	held, err := disk.Lock(a.DataDir)
	if err != nil {
		return err
	}
	defer held.Close()
	cfg, err := apiConfig(a.DataDir, a.LogDir, a.Listener, Files{}, []netip.Prefix{a.ServiceCIDR})
	if err != nil {
		return err
	}
	w := &wiring{ca: cfg.CA, Set: parts.Set{Log: log}}
	cfg.Front = w.frontForSnapshots
	server := api.New(cfg, log.With("component", "api"))
	w.api.Server = server
	go func() {
		if await.AllClosed(ctx, server.Ready()) {
			ready()
		}
	}()
	return server.Run(ctx)
}
