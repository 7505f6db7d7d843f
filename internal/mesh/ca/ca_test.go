package ca

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	istioca "istio.io/api/security/v1alpha1"

	"cluster.local/proa/internal/mesh/spiffe"
	"cluster.local/proa/internal/pki"
)

// direct calls a server without a network between.
type direct struct{ *Server }

func (d direct) CreateCertificate(ctx context.Context, request *istioca.IstioCertificateRequest, _ ...grpc.CallOption) (*istioca.IstioCertificateResponse, error) {
	return d.Server.CreateCertificate(ctx, request)
}

// newKeyring is entitled to every identity but those of kube-system.
func newKeyring(t *testing.T) *Keyring {
	authority, err := pki.LoadOrCreateAuthority(t.TempDir(), "mesh")
	if err != nil {
		t.Fatal(err)
	}
	return NewKeyring(direct{&Server{Signer: func() *Signer { return SelfSigned(authority) }, Entitled: func(_ context.Context, id spiffe.ID) error {
		if id.Namespace == "kube-system" {
			return errors.New("not yours")
		}
		return nil
	}}}, slog.New(slog.DiscardHandler))
}

func acquire(t *testing.T, keyring *Keyring, id spiffe.ID) *Credential {
	credential, err := keyring.Acquire(t.Context(), id)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { keyring.Release(credential) })
	return credential
}

// shake returns the errors of both sides of a handshake.
func shake(t *testing.T, client, server *tls.Config) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	served := make(chan error)
	go func() {
		conn, err := listener.Accept()
		if err == nil {
			defer conn.Close()
			err = tls.Server(conn, server).Handshake()
		}
		served <- err
	}()
	conn, err := tls.Dial("tcp", listener.Addr().String(), client)
	if err == nil {
		defer conn.Close()
	}
	return fmt.Sprintf("client: %v; server: %v", err, <-served)
}

func TestBothSidesProveTheirIdentity(t *testing.T) {
	ours := newKeyring(t)
	client, server := acquire(t, ours, spiffe.New("ns", "client")), acquire(t, ours, spiffe.New("ns", "server"))
	foreign := acquire(t, newKeyring(t), server.ID)
	otherDomain := acquire(t, ours, spiffe.ID{TrustDomain: "other", Namespace: "ns", ServiceAccount: "client"})
	showing := func(certificates []tls.Certificate) *tls.Config {
		config := client.ClientConfig(server.ID)
		config.Certificates = certificates
		return config
	}
	for _, c := range []struct {
		client, server *tls.Config
		want           string
	}{
		{client.ClientConfig(server.ID), server.ServerConfig(), "client: <nil>; server: <nil>"},
		{client.ClientConfig(spiffe.New("ns", "db")), server.ServerConfig(), "client: the peer is spiffe://cluster.local/ns/ns/sa/server, not"},
		{client.ClientConfig(server.ID), foreign.ServerConfig(), "client: x509: certificate signed by unknown authority"},
		{showing(foreign.ServerConfig().Certificates), server.ServerConfig(), "server: x509: certificate signed by unknown authority"},
		{showing(nil), server.ServerConfig(), "server: tls: client didn't provide a certificate"},
		{otherDomain.ClientConfig(server.ID), server.ServerConfig(), "another trust domain"},
	} {
		if got := shake(t, c.client, c.server); !strings.Contains(got, c.want) {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
	if _, err := ours.Acquire(t.Context(), spiffe.New("kube-system", "admin")); !strings.Contains(fmt.Sprint(err), "PermissionDenied") {
		t.Errorf("got %v for an identity that is not the caller's", err)
	}
}

func TestCertificatesAreRenewedAtHalfLife(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		credential := acquire(t, newKeyring(t), spiffe.New("ns", "web"))
		for range 100 {
			time.Sleep(time.Hour) // fake time
			synctest.Wait()
			if left := time.Until(credential.ServerConfig().Certificates[0].Leaf.NotAfter); left < Lifetime/2 || left > Lifetime {
				t.Fatalf("the certificate has %s left", left)
			}
		}
	})
}

func TestATrustDomainHasSeveralNames(t *testing.T) {
	keyring := newKeyring(t)
	in := func(domain string) *Credential {
		return acquire(t, keyring, spiffe.New("ns", domain).In(domain))
	}
	alias, stranger := in("old.example"), in("other.example")
	roots := keyring.client.(direct).Signer().Trust("shop.example", "old.example")
	keyring.Trust(roots)
	server := in("cluster.local")
	if got := server.current.Load().pair.Leaf.URIs[0].Host; got != "shop.example" {
		t.Errorf("the certificate is of %s", got)
	}
	for client, want := range map[*Credential]string{alias: "client: <nil>; server: <nil>", stranger: "another trust domain"} {
		if got := shake(t, client.ClientConfig(server.ID.In("shop.example")), server.ServerConfig()); !strings.Contains(got, want) {
			t.Errorf("%s: got %q, want %q", client.ID, got, want)
		}
	}
}
