package admit

import (
	"context"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"strings"

	certificatesv1 "k8s.io/api/certificates/v1"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"cluster.local/proa/internal/api/rbac"
	"cluster.local/proa/internal/semantic"
)

// signers lets only those who speak for a signer approve, sign or attest in its name.
type signers struct{ policy *rbac.Authorizer }

func (s signers) check(ctx context.Context, a admission.Attributes) error {
	if bundle, ok := a.GetObject().(*certificatesv1.ClusterTrustBundle); ok && bundle.Spec.SignerName != "" {
		if old, ok := a.GetOldObject().(*certificatesv1.ClusterTrustBundle); ok && old.Spec == bundle.Spec {
			return nil
		}
		return s.require(ctx, a, "attest", bundle.Spec.SignerName)
	}
	csr, ok := a.GetObject().(*certificatesv1.CertificateSigningRequest)
	if !ok {
		return nil
	}
	old, _ := a.GetOldObject().(*certificatesv1.CertificateSigningRequest)
	switch {
	case old == nil && csr.Spec.SignerName == certificatesv1.KubeAPIServerClientSignerName && asksForMasters(csr.Spec.Request):
		return admission.NewForbidden(a, errors.New("use of kubernetes.io/kube-apiserver-client signer with system:masters group is not allowed"))
	case old == nil:
	case a.GetSubresource() == "approval":
		return s.require(ctx, a, "approve", old.Spec.SignerName)
	case a.GetSubresource() == "status" && !semantic.Equal(old.Status, csr.Status):
		return s.require(ctx, a, "sign", old.Spec.SignerName)
	}
	return nil
}

func (s signers) require(ctx context.Context, a admission.Attributes, verb, signer string) error {
	domain, _, _ := strings.Cut(signer, "/")
	for _, name := range []string{signer, domain + "/*"} {
		decision, _, _ := s.policy.Authorize(ctx, authorizer.AttributesRecord{
			User: a.GetUserInfo(), Verb: verb, ResourceRequest: true, APIGroup: certificatesv1.GroupName, APIVersion: "*", Resource: "signers", Name: name,
		})
		if decision == authorizer.DecisionAllow {
			return nil
		}
	}
	return admission.NewForbidden(a, fmt.Errorf("user not permitted to %s requests with signerName %q", verb, signer))
}

func asksForMasters(request []byte) bool {
	block, _ := pem.Decode(request)
	if block == nil {
		return false // validation has refused it
	}
	asked, err := x509.ParseCertificateRequest(block.Bytes)
	return err == nil && slices.Contains(asked.Subject.Organization, user.SystemPrivilegedGroup)
}
