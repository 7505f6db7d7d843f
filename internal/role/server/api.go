package server

import (
	"context"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"path/filepath"

	"cluster.local/proa/internal/api"
	meshkinds "cluster.local/proa/internal/mesh/kinds"
	"cluster.local/proa/internal/pki"
	"cluster.local/proa/internal/role/parts"
)

// The API's optional configuration files, below a server's data directory.
const (
	AuthenticationFile = "config/authentication.yaml"
	AuditPolicyFile    = "config/audit-policy.yaml"
	EncryptionFile     = "config/encryption.yaml"
)

func apiConfig(dataDir, logDir string, listener net.Listener, services []netip.Prefix) (api.Config, error) {
	ifPresent := func(name string) string {
		path := filepath.Join(dataDir, name)
		if _, err := os.Lstat(path); os.IsNotExist(err) {
			return ""
		}
		return path
	}
	address := listener.Addr().(*net.TCPAddr).AddrPort()
	cfg := api.Config{
		DataDir: dataDir, Listener: listener, Advertise: netip.AddrPortFrom(address.Addr().Unmap(), address.Port()),
		ServiceCIDRs: services, CRDs: meshkinds.CRDs(),
		AuthenticationConfig: ifPresent(AuthenticationFile), AuditPolicy: ifPresent(AuditPolicyFile), EncryptionConfig: ifPresent(EncryptionFile),
	}
	if cfg.AuditPolicy != "" {
		cfg.AuditLog = filepath.Join(logDir, "audit.log")
	}
	var err error
	cfg.CA, err = pki.LoadOrCreateAuthority(filepath.Join(dataDir, "pki"), "ca")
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
	lock, err := begin(a.RunDir, log)
	if err != nil {
		return err
	}
	defer lock.Close()
	cfg, err := apiConfig(a.DataDir, a.LogDir, a.Listener, []netip.Prefix{a.ServiceCIDR})
	if err != nil {
		return err
	}
	server := api.New(cfg, log.With("component", "api"))
	go func() {
		if parts.AllClosed(ctx, server.Ready()) {
			ready()
		}
	}()
	return server.Run(ctx)
}
