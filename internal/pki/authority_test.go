package pki

import (
	"crypto/x509"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestCertificatesStayTrustedAfterReload(t *testing.T) {
	dir := t.TempDir()
	first, err := LoadOrCreateAuthority(dir, "ca")
	if err != nil {
		t.Fatal(err)
	}
	pair, err := first.Issue(Subject{Name: "node", IPs: []netip.Addr{netip.MustParseAddr("127.0.0.1")}})
	if err != nil {
		t.Fatal(err)
	}
	for name, trusted := range map[string]bool{"ca": true, "other": false} {
		authority, err := LoadOrCreateAuthority(dir, name)
		if err != nil {
			t.Fatal(err)
		}
		_, err = pair.Leaf.Verify(x509.VerifyOptions{Roots: authority.Pool(), DNSName: "127.0.0.1"})
		if (err == nil) != trusted {
			t.Errorf("authority %s: verification gave %v, want trusted = %v", name, err, trusted)
		}
	}
}

func TestDamagedFilesAreReportedAndKept(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "ca.pem")
	if err := os.WriteFile(path, []byte("junk"), 0o600); err != nil {
		t.Fatal(err)
	}
	_, authorityErr := LoadOrCreateAuthority(dir, "ca")
	_, keyErr := LoadOrCreateKey(path)
	for _, err := range []error{authorityErr, keyErr} {
		if err == nil || !strings.Contains(err.Error(), path) {
			t.Errorf("got %v, want an error that names the file", err)
		}
	}
	if data, _ := os.ReadFile(path); string(data) != "junk" {
		t.Error("the damaged file was overwritten")
	}
}
