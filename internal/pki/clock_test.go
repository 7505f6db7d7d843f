package pki

import (
	"crypto/x509"
	"testing"
	"testing/synctest"
	"time"
)

func TestCertificatesOutlastAClockThatIsSetBack(t *testing.T) {
	authority, err := LoadOrCreateAuthority(t.TempDir(), "test")
	if err != nil {
		t.Fatal(err)
	}
	stored, err := authority.Issue(Subject{Name: "admin", Stored: true})
	if err == nil {
		_, err = stored.Leaf.Verify(x509.VerifyOptions{Roots: authority.Pool(), CurrentTime: time.Now().AddDate(0, -11, 0)})
	}
	source := authority.Source(Subject{Name: "server"})
	if _, issueErr := source(); err != nil || issueErr != nil {
		t.Fatal(err, issueErr)
	}
	synctest.Test(t, func(t *testing.T) { // It is the year 2000 there.
		for range 2 {
			if current, err := source(); err != nil || time.Now().Before(current.Leaf.NotBefore) || time.Now().After(current.Leaf.NotAfter) {
				t.Fatalf("the certificate is not valid at %s: %v", time.Now(), err)
			}
			time.Sleep(2 * defaultLifetime) // fake time
		}
	})
}
