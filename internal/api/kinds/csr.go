package kinds

import (
	"bytes"
	"cmp"
	"context"
	"crypto/x509"
	"encoding/pem"
	"slices"
	"strings"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/apiserver/pkg/registry/generic/registry"

	"cluster.local/proa/internal/api/check"
	"cluster.local/proa/internal/semantic"
)

type (
	csr          = certificatesv1.CertificateSigningRequest
	csrCondition = certificatesv1.CertificateSigningRequestCondition
)

func certificateSigningRequests() row {
	return kind[*csr]{
		Plural: "certificatesigningrequests", Short: []string{"csr"}, ClusterScoped: true, Name: pathSegment, Status: true,
		OnUpdate: func(c, old *csr) { c.Spec = old.Spec },
		// A signer reports through the status, and cannot decide on the request.
		OnStatus: func(c, old *csr) {
			if decided := decisions(old); !semantic.Equal(decisions(c), decided) {
				c.Status.Conditions = append(decided, slices.DeleteFunc(c.Status.Conditions, isDecision)...)
			}
			dateConditions(c, old)
		},
		ValidateCreate: validateCSR,
		ValidateStatus: validateCSRStatus,
		Fields:         func(c *csr) fields.Set { return fields.Set{"spec.signerName": c.Spec.SignerName} },
		Columns: []column[*csr]{
			nameColumn[*csr](), ageColumn[*csr](),
			text("SignerName", func(c *csr) string { return c.Spec.SignerName }),
			text("Requestor", func(c *csr) string { return c.Spec.Username }),
			text("RequestedDuration", func(c *csr) string {
				if c.Spec.ExpirationSeconds == nil {
					return orNone("")
				}
				return duration.HumanDuration(time.Duration(*c.Spec.ExpirationSeconds) * time.Second)
			}),
			text("Condition", csrState),
		},
		Extend: extendCSRs,
	}
}

func extendCSRs(r *Registry, res *resource) {
	res.BeginCreate = func(ctx context.Context, obj runtime.Object, _ *metav1.CreateOptions) (registry.FinishFunc, error) {
		spec, who := &obj.(*csr).Spec, caller(ctx)
		spec.Username, spec.UID, spec.Groups, spec.Extra = who.GetName(), who.GetUID(), who.GetGroups(), map[string]certificatesv1.ExtraValue{}
		for key, values := range who.GetExtra() {
			spec.Extra[key] = values
		}
		return nothingToFinish, nil
	}
	// An approver decides on the request, and cannot issue the certificate.
	approval := variant(res, func(k *kind[*csr]) {
		k.OnStatus = func(c, old *csr) {
			c.Status.Certificate = old.Status.Certificate
			dateConditions(c, old)
		}
	})
	r.serveBelow(res, "approval", res.part(statusStrategy[*csr]{approval}))
}

func isDecision(c csrCondition) bool {
	return c.Type == certificatesv1.CertificateApproved || c.Type == certificatesv1.CertificateDenied
}

func decisions(c *csr) []csrCondition {
	return slices.DeleteFunc(slices.Clone(c.Status.Conditions), func(c csrCondition) bool { return !isDecision(c) })
}

func csrHas(c *csr, state certificatesv1.RequestConditionType) bool {
	return slices.ContainsFunc(c.Status.Conditions, func(c csrCondition) bool { return c.Type == state })
}

func dateConditions(c, old *csr) {
	now := metav1.Now()
	for i := range c.Status.Conditions {
		condition, since := &c.Status.Conditions[i], now
		for _, was := range old.Status.Conditions {
			if was.Type == condition.Type && was.Status == condition.Status {
				since = was.LastTransitionTime
			}
		}
		condition.LastUpdateTime, condition.LastTransitionTime = cmp.Or(condition.LastUpdateTime, now), cmp.Or(condition.LastTransitionTime, since)
	}
}

func csrState(c *csr) string {
	state := "Pending"
	if decided := decisions(c); len(decided) > 0 {
		state = string(decided[0].Type)
	}
	if csrHas(c, certificatesv1.CertificateFailed) {
		state += ",Failed"
	}
	if len(c.Status.Certificate) > 0 {
		state += ",Issued"
	}
	return state
}

func validateCSR(f check.Field, c *csr) {
	f, spec := f.At("spec"), &c.Spec
	if block, _ := pem.Decode(spec.Request); block == nil || block.Type != "CERTIFICATE REQUEST" {
		f.At("request").Invalid("<value omitted>", "PEM block type must be CERTIFICATE REQUEST")
	} else {
		parseRequest(f.At("request"), block.Bytes)
	}
	f.At("signerName").Must(spec.SignerName, check.SignerName)
	if spec.SignerName == "kubernetes.io/legacy-unknown" {
		f.At("signerName").Invalid(spec.SignerName, "the legacy signerName is not allowed via this API version")
	}
	check.AtLeast(f.At("expirationSeconds"), spec.ExpirationSeconds, 600)
	check.NotEmpty(f.At("usages"), spec.Usages)
	check.SetOf(f.At("usages"), spec.Usages,
		"any", "cert sign", "client auth", "code signing", "content commitment", "crl sign", "data encipherment", "decipher only",
		"digital signature", "email protection", "encipher only", "ipsec end system", "ipsec tunnel", "ipsec user", "key agreement",
		"key encipherment", "microsoft sgc", "netscape sgc", "ocsp signing", "s/mime", "server auth", "signing", "timestamping")
}

// parseRequest returns a PKCS#10 request that its own key has signed, or nil.
func parseRequest(f check.Field, der []byte) *x509.CertificateRequest {
	request, err := x509.ParseCertificateRequest(der)
	if err == nil {
		err = request.CheckSignature()
	}
	if err != nil {
		f.Invalid("<value omitted>", err.Error())
		return nil
	}
	return request
}

func validateCSRStatus(f check.Field, c, old *csr) {
	conditions, types := f.At("status", "conditions"), check.Seen[certificatesv1.RequestConditionType]{}
	final := []certificatesv1.RequestConditionType{certificatesv1.CertificateApproved, certificatesv1.CertificateDenied, certificatesv1.CertificateFailed}
	for at, condition := range check.Each(conditions, c.Status.Conditions) {
		at.At("type").Present(string(condition.Type))
		types.Once(at.At("type"), condition.Type)
		if slices.Contains(final, condition.Type) {
			check.OneOf(at.At("status"), condition.Status, corev1.ConditionTrue)
		} else {
			check.OneOf(at.At("status"), condition.Status, corev1.ConditionFalse, corev1.ConditionTrue, corev1.ConditionUnknown)
		}
	}
	if types[certificatesv1.CertificateApproved] && types[certificatesv1.CertificateDenied] {
		conditions.Invalid(certificatesv1.CertificateDenied, "Approved and Denied conditions are mutually exclusive")
	}
	for _, state := range final {
		if csrHas(old, state) && !types[state] {
			conditions.Forbidden(`updates may not remove a condition of type "` + string(state) + `"`)
		}
	}
	switch at := f.At("status", "certificate"); {
	case bytes.Equal(c.Status.Certificate, old.Status.Certificate):
	case len(old.Status.Certificate) > 0:
		at.Forbidden("updates may not modify existing certificate content")
	default:
		parseCertificates(at, string(c.Status.Certificate))
	}
}

// parseCertificates requires one or more PEM certificates, and returns them.
func parseCertificates(f check.Field, text string) (chain []*x509.Certificate) {
	for block, rest := pem.Decode([]byte(strings.TrimSpace(text))); block != nil; block, rest = pem.Decode(rest) {
		certificate, err := x509.ParseCertificate(block.Bytes)
		if err != nil || block.Type != "CERTIFICATE" || len(block.Headers) > 0 {
			f.Invalid("<value omitted>", "every PEM block must be a valid CERTIFICATE without headers")
			return nil
		}
		chain = append(chain, certificate)
	}
	if len(chain) == 0 {
		f.Invalid("<value omitted>", "must contain at least one CERTIFICATE PEM block")
	}
	return chain
}
