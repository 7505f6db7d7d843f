package certificates

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"testing"

	certificatesv1 "k8s.io/api/certificates/v1"
)

func TestEachSignerGivesOnlyItsOwnKindOfCertificate(t *testing.T) {
	const (
		anyClient, nodeClient, nodeServer = certificatesv1.KubeAPIServerClientSignerName, certificatesv1.KubeAPIServerClientKubeletSignerName, certificatesv1.KubeletServingSignerName
		client, server                    = certificatesv1.UsageClientAuth, certificatesv1.UsageServerAuth
		refused                           = x509.ExtKeyUsageAny
	)
	_, key, err := ed25519.GenerateKey(rand.Reader)
	if err != nil {
		t.Fatal(err)
	}
	node, hosts := pkix.Name{CommonName: "system:node:a", Organization: []string{"system:nodes"}}, []string{"kubernetes"}
	for name, test := range map[string]struct {
		signer  string
		usage   certificatesv1.KeyUsage
		subject pkix.Name
		hosts   []string
		want    x509.ExtKeyUsage
	}{
		"a client cannot serve":      {anyClient, client, pkix.Name{CommonName: "alice"}, hosts, x509.ExtKeyUsageClientAuth},
		"nor ask to":                 {anyClient, server, pkix.Name{CommonName: "alice"}, hosts, refused},
		"a node logs in":             {nodeClient, client, node, nil, x509.ExtKeyUsageClientAuth},
		"with no other group":        {nodeClient, client, pkix.Name{CommonName: "system:node:a", Organization: []string{"system:nodes", "system:masters"}}, nil, refused},
		"and under no other name":    {nodeClient, client, pkix.Name{CommonName: "admin", Organization: node.Organization}, nil, refused},
		"a node serves":              {nodeServer, server, node, hosts, x509.ExtKeyUsageServerAuth},
		"but only under a host name": {nodeServer, server, node, nil, refused},
	} {
		der, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{Subject: test.subject, DNSNames: test.hosts}, key)
		if err != nil {
			t.Fatal(err)
		}
		subject, _, err := signers[test.signer].check(&request{Spec: certificatesv1.CertificateSigningRequestSpec{
			Request: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: der}), Usages: []certificatesv1.KeyUsage{test.usage},
		}})
		if subject.Only != test.want || (err != nil) != (test.want == refused) {
			t.Errorf("%s: got %v and %v, want %v", name, subject.Only, err, test.want)
		}
	}
}
