package main

import (
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"os"

	"cluster.local/proa/internal/pki"
)

// serveWebhook refuses every admission review in its pod's name. It first prints
// the caBundle for its certificate.
func serveWebhook(name string) error {
	ca, err := pki.LoadOrCreateAuthority(os.TempDir(), "ca")
	if err != nil {
		return err
	}
	listener, err := tls.Listen("tcp", ":8443", &tls.Config{GetCertificate: ca.Source(pki.Subject{DNS: []string{name}}).ForServer})
	if err != nil {
		return err
	}
	fmt.Println(base64.StdEncoding.EncodeToString(ca.CertPEM()))
	return http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review struct{ Request struct{ UID string } }
		if err := json.NewDecoder(r.Body).Decode(&review); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": {"uid": %q, "allowed": false, "status": {"message": %q}}}`,
			review.Request.UID, "refused by "+os.Getenv("HOSTNAME"))
	}))
}
