package e2e

import (
	"errors"
	"net/netip"
	"net/url"
	"os"
	"slices"

	"github.com/rogpeppe/go-internal/testscript"
	"go.etcd.io/etcd/client/pkg/v3/transport"
	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"

	"cluster.local/proa/internal/pki"
)

// etcd MACHINE ADDRESS runs a stock etcd there, with mutual TLS on port 2379. It
// writes etcd-ca.crt, and etcd.pem with a certificate and its key.
func etcd(ts *testscript.TestScript, _ bool, args []string) {
	ca, err := pki.LoadOrCreateAuthority(ts.MkAbs(".etcd"), "ca")
	ts.Check(err)
	pair, err := ca.Issue(pki.Subject{Name: "etcd", IPs: []netip.Addr{netip.MustParseAddr(args[1])}})
	ts.Check(err)
	cert, key, err := pki.EncodePEM(pair)
	identity, authority := ts.MkAbs("etcd.pem"), ts.MkAbs("etcd-ca.crt")
	ts.Check(errors.Join(err, os.WriteFile(identity, slices.Concat(cert, key), 0o600), os.WriteFile(authority, ca.CertPEM(), 0o600)))

	cfg := embed.NewConfig()
	cfg.Dir, cfg.ZapLoggerBuilder, cfg.EnableGRPCGateway = ts.MkAbs(".etcd/data"), embed.NewZapLoggerBuilder(zap.NewNop()), false
	cfg.ListenPeerUrls, cfg.ListenClientUrls = nil, []url.URL{{Scheme: "https", Host: args[1] + ":2379"}}
	cfg.ClientTLSInfo = transport.TLSInfo{CertFile: identity, KeyFile: identity, TrustedCAFile: authority, ClientCertAuth: true}
	var member *embed.Etcd
	inMachine(ts, args[0], func() (err error) {
		member, err = embed.StartEtcd(cfg)
		return err
	})
	ts.Defer(member.Close)
	<-member.Server.ReadyNotify()
}
