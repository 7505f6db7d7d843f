package store

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3client"
	"go.uber.org/zap"
	"google.golang.org/grpc"

	"cluster.local/proa/internal/pki"
	"cluster.local/proa/internal/textfile"
)

// Config says where a store keeps its objects. With only Dir it is a lone member,
// which listens nowhere and whose process is the only writer.
type Config struct {
	Dir string
	// Used says that the cluster is not new, so that a missing Dir is a loss.
	Used bool
	// Peering, if set, lets the embedded member have others.
	Peering *Peering
	// External, if it has endpoints, takes the embedded member's place.
	External External
}

// Peering is an embedded member's place among its peers.
type Peering struct {
	Name    string
	Address netip.AddrPort
	// Identity is the path of its certificate and key, and CA that of the
	// authority which signs those of all members and nothing else.
	Identity, CA string
	// Join, if set, adds this member to a running cluster and returns all members.
	// It is called only while Dir holds no log.
	Join func(context.Context) ([]Member, error)
}

// External is an etcd cluster that someone else runs.
type External struct {
	Endpoints                 []string
	CAFile, CertFile, KeyFile string
}

func (c Config) String() string {
	if len(c.External.Endpoints) > 0 {
		return fmt.Sprintf("at %s", c.External.Endpoints)
	}
	return "in " + c.Dir
}

func (c Config) shared() bool { return c.Peering != nil || len(c.External.Endpoints) > 0 }

// connect returns a client of a store that answers, and the embedded member if there is one.
func (c Config) connect(ctx context.Context, log *slog.Logger) (*clientv3.Client, *embed.Etcd, error) {
	if len(c.External.Endpoints) > 0 {
		client, err := c.External.connect(ctx)
		return client, nil, err
	}
	if _, err := os.Stat(filepath.Join(c.Dir, "member")); c.Used && err != nil && (c.Peering == nil || c.Peering.Join == nil) {
		return nil, nil, damaged(errors.New("its files are gone"))
	}
	start := startLone
	if c.Peering != nil {
		start = c.Peering.start
	}
	member, err := start(ctx, c.Dir, log)
	if err != nil {
		return nil, nil, err
	}
	return v3client.New(member.Server), member, nil
}

func (e External) connect(ctx context.Context) (*clientv3.Client, error) {
	trust, err := e.tls()
	if err != nil {
		return nil, err
	}
	client, err := clientv3.New(clientv3.Config{
		Endpoints: e.Endpoints, TLS: trust, Logger: zap.NewNop(), DialKeepAliveTime: 10 * time.Second, DialKeepAliveTimeout: 3 * time.Second,
	})
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	// The plain client gives the connection's own error, where the usual one only times out.
	if _, err := etcdserverpb.NewKVClient(client.ActiveConnection()).Range(ctx, &etcdserverpb.RangeRequest{Key: []byte(objectRoot)}, grpc.WaitForReady(true)); err != nil {
		client.Close()
		return nil, fmt.Errorf("%w; check --etcd-endpoints, --etcd-cafile, --etcd-certfile and --etcd-keyfile", err)
	}
	return client, nil
}

func (e External) tls() (*tls.Config, error) {
	if e.CAFile == "" && e.CertFile == "" && e.KeyFile == "" {
		return nil, nil
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if e.CAFile != "" {
		bundle, err := textfile.Read(e.CAFile)
		if err != nil {
			return nil, err
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(bundle) {
			return nil, errors.New(e.CAFile + " holds no PEM certificate")
		}
	}
	if e.CertFile != "" || e.KeyFile != "" {
		load := func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { // anew each time, as they may be renewed
			pair, err := pki.LoadPair(e.CertFile, e.KeyFile)
			return &pair, err
		}
		if _, err := load(nil); err != nil {
			return nil, fmt.Errorf("load --etcd-certfile and --etcd-keyfile: %w", err)
		}
		config.GetClientCertificate = load
	}
	return config, nil
}
