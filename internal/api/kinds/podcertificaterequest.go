package kinds

import (
	"bytes"
	"cmp"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/rsa"
	"crypto/x509"
	"slices"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"cluster.local/proa/internal/api/check"
	"cluster.local/proa/internal/api/podspec"
	"cluster.local/proa/internal/semantic"
)

type podCertificateRequest = certificatesv1.PodCertificateRequest

func podCertificateRequests() row {
	return kind[*podCertificateRequest]{
		Plural: "podcertificaterequests", Status: true, VersionRequired: true,
		Default: func(r *podCertificateRequest) {
			r.Spec.MaxExpirationSeconds = cmp.Or(r.Spec.MaxExpirationSeconds, new(int32(86400)))
		},
		OnStatus:       func(r, old *podCertificateRequest) { metav1.ResetObjectMetaForStatus(r, old) },
		ValidateCreate: validatePodCertificateRequest,
		ValidateUpdate: func(f check.Field, r, old *podCertificateRequest) { check.Immutable(f.At("spec"), r.Spec, old.Spec) },
		ValidateStatus: validatePodCertificateStatus,
		Fields: func(r *podCertificateRequest) fields.Set {
			return fields.Set{"spec.signerName": r.Spec.SignerName, "spec.podName": r.Spec.PodName, "spec.nodeName": string(r.Spec.NodeName)}
		},
		Columns: []column[*podCertificateRequest]{
			nameColumn[*podCertificateRequest](),
			text("PodName", func(r *podCertificateRequest) string { return r.Spec.PodName }),
			text("ServiceAccountName", func(r *podCertificateRequest) string { return r.Spec.ServiceAccountName }),
			text("NodeName", func(r *podCertificateRequest) string { return string(r.Spec.NodeName) }),
			text("SignerName", func(r *podCertificateRequest) string { return r.Spec.SignerName }),
			text("State", func(r *podCertificateRequest) string {
				if len(r.Status.Conditions) == 0 {
					return "Pending"
				}
				return r.Status.Conditions[0].Type
			}),
		},
	}
}

func validatePodCertificateRequest(f check.Field, r *podCertificateRequest) {
	f, spec := f.At("spec"), &r.Spec
	podspec.ValidateCertificateTerms(f, spec.SignerName, spec.MaxExpirationSeconds)
	podspec.ValidateSignerAnnotations(f.At("unverifiedUserAnnotations"), spec.UnverifiedUserAnnotations)
	f.At("podName").Must(spec.PodName, check.DNSSubdomain)
	f.At("serviceAccountName").Must(spec.ServiceAccountName, check.DNSSubdomain)
	f.At("nodeName").Must(string(spec.NodeName), check.DNSSubdomain)
	f.Require(map[string]string{"podUID": string(spec.PodUID), "serviceAccountUID": string(spec.ServiceAccountUID), "nodeUID": string(spec.NodeUID)})
	request := parseRequest(f.At("stubPKCS10Request"), spec.StubPKCS10Request)
	if request == nil {
		return
	}
	strong := false
	switch key := request.PublicKey.(type) {
	case *rsa.PublicKey:
		strong = slices.Contains([]int{3072, 4096}, key.N.BitLen())
	case *ecdsa.PublicKey:
		strong = key.Params().BitSize >= 256
	case ed25519.PublicKey:
		strong = true
	}
	if !strong {
		f.At("stubPKCS10Request").Invalid("<value omitted>", "the key must be RSA3072, RSA4096, ECDSAP256, ECDSAP384, ECDSAP521 or ED25519")
	}
}

func validatePodCertificateStatus(f check.Field, r, old *podCertificateRequest) {
	f, status := f.At("status"), &r.Status
	if len(old.Status.Conditions) > 0 {
		check.Immutable(f, status, &old.Status)
		return
	}
	f.At("conditions").Conditions(status.Conditions)
	issued := false
	for at, c := range check.AtMost(f.At("conditions"), status.Conditions, 1) {
		check.OneOf(at.At("type"), c.Type, "Denied", "Failed", "Issued")
		check.OneOf(at.At("status"), c.Status, metav1.ConditionTrue)
		issued = c.Type == certificatesv1.PodCertificateRequestConditionTypeIssued
	}
	if issued {
		validateIssuedChain(f, r)
	} else if !semantic.Equal(*status, certificatesv1.PodCertificateRequestStatus{Conditions: status.Conditions}) {
		f.Forbidden("a certificate and its times need the Issued condition")
	}
}

func validateIssuedChain(f check.Field, r *podCertificateRequest) {
	status := &r.Status
	chain := parseCertificates(f.At("certificateChain"), status.CertificateChain)
	request, err := x509.ParseCertificateRequest(r.Spec.StubPKCS10Request)
	if len(chain) == 0 || err != nil {
		return
	}
	leaf := chain[0]
	if !bytes.Equal(leaf.RawSubjectPublicKeyInfo, request.RawSubjectPublicKeyInfo) {
		f.At("certificateChain").Invalid("<value omitted>", "the leaf certificate was not issued to the requested key")
	}
	if life := leaf.NotAfter.Sub(leaf.NotBefore); life < time.Hour || life > time.Duration(*r.Spec.MaxExpirationSeconds)*time.Second {
		f.At("certificateChain").Invalid(life.String(), "the leaf certificate must last between an hour and spec.maxExpirationSeconds")
	}
	within := func(name string, given *metav1.Time, first, last time.Time) {
		if given == nil || given.Time.Before(first) || given.After(last) {
			f.At(name).Invalid(given, "must agree with the validity of the leaf certificate")
		}
	}
	within("notBefore", status.NotBefore, leaf.NotBefore, leaf.NotBefore)
	within("notAfter", status.NotAfter, leaf.NotAfter, leaf.NotAfter)
	within("beginRefreshAt", status.BeginRefreshAt, leaf.NotBefore.Add(10*time.Minute), leaf.NotAfter.Add(-10*time.Minute))
}
