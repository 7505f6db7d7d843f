package ca

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"cluster.local/proa/internal/mesh/spiffe"
	"cluster.local/proa/internal/pki"
)

// secret returns the data of a cacerts Secret with a new root.
func secret(t *testing.T) map[string][]byte {
	dir := t.TempDir()
	root, err := pki.LoadOrCreateAuthority(dir, "root")
	if err != nil {
		t.Fatal(err)
	}
	both, _ := os.ReadFile(filepath.Join(dir, "root.pem"))
	return map[string][]byte{"ca-cert.pem": root.CertPEM(), "ca-key.pem": both, "root-cert.pem": root.CertPEM()}
}

func TestABadSecretIsRefusedWithItsCause(t *testing.T) {
	for key, want := range map[string]string{"ca-key.pem": "does not match", "root-cert.pem": "does not lead"} {
		data := secret(t)
		data[key] = secret(t)[key]
		if _, err := Plugged(data); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("with another's %s: got %v, want %q", key, err, want)
		}
	}
}

func TestRootsRotateWithoutABreak(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var signer atomic.Pointer[Signer]
		server := &Server{Signer: signer.Load, Entitled: func(context.Context, spiffe.ID) error { return nil }}
		here, there := NewKeyring(direct{server}, slog.New(slog.DiscardHandler)), NewKeyring(direct{server}, slog.New(slog.DiscardHandler))
		plug := func() {
			next, err := Plugged(secret(t))
			if err != nil {
				t.Fatal(err)
			}
			signer.Store(next)
			here.Trust(next.Trust())
		}
		believes := func(c *Credential, shown *issued) bool {
			return c.ServerConfig().VerifyConnection(tls.ConnectionState{PeerCertificates: []*x509.Certificate{shown.pair.Leaf}}) == nil
		}
		plug()
		there.Trust(signer.Load().Trust())
		a, b := acquire(t, here, spiffe.New("ns", "a")), acquire(t, there, spiffe.New("ns", "b"))
		old := a.current.Load()

		plug()
		for second := range 10 {
			if synctest.Wait(); !believes(a, b.current.Load()) || !believes(b, a.current.Load()) {
				t.Fatalf("the nodes do not believe each other after %d s", second)
			}
			if second == 1 { // the other node hears late
				there.Trust(signer.Load().Trust())
			}
			time.Sleep(time.Second)
		}
		time.Sleep(rootGrace)
		if believes(b, old) || !believes(b, a.current.Load()) || !believes(a, b.current.Load()) {
			t.Error("the old root is still believed, or the new one is not in use")
		}
	})
}
