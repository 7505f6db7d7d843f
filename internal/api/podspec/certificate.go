package podspec

import (
	"strings"

	corev1 "k8s.io/api/core/v1"

	"cluster.local/proa/internal/api/check"
)

// ValidateCertificateTerms checks who is to sign a pod's certificate, and for how long.
func ValidateCertificateTerms(f check.Field, signer string, maxSeconds *int32) {
	f.At("signerName").Must(signer, check.SignerName)
	longest := int32(91 * 86400)
	if domain, _, _ := strings.Cut(signer, "/"); strings.HasSuffix("."+domain, ".kubernetes.io") {
		longest = 86400
	}
	check.Between(f.At("maxExpirationSeconds"), maxSeconds, 3600, longest)
}

// ValidateSignerAnnotations checks what a pod passes to the signer of its certificate.
func ValidateSignerAnnotations(f check.Field, annotations map[string]string) {
	f.Annotations(annotations)
	for key := range annotations {
		if !strings.Contains(key, "/") {
			f.Invalid(key, "must be a domain-prefixed key")
		}
	}
}

// validateCertificateFiles returns the paths that a pod's key and certificate are written to.
func validateCertificateFiles(f check.Field, s *corev1.PodCertificateProjection) (paths []string) {
	ValidateCertificateTerms(f, s.SignerName, s.MaxExpirationSeconds)
	ValidateSignerAnnotations(f.At("userAnnotations"), s.UserAnnotations)
	check.OneOf(f.At("keyType"), s.KeyType, "ECDSAP256", "ECDSAP384", "ECDSAP521", "ED25519", "RSA3072", "RSA4096")
	for name, file := range map[string]string{"credentialBundlePath": s.CredentialBundlePath, "keyPath": s.KeyPath, "certificateChainPath": s.CertificateChainPath} {
		if file != "" {
			f.At(name).Is(file, check.VolumeFile)
			paths = append(paths, file)
		}
	}
	if len(paths) == 0 {
		f.Required("specify at least one of credentialBundlePath, keyPath, and certificateChainPath")
	}
	return paths
}

func validateTrustBundleFile(f check.Field, s *corev1.ClusterTrustBundleProjection) {
	f.At("path").Must(s.Path, check.VolumeFile)
	f.At("signerName").NilOr(s.SignerName, check.SignerName)
	f.At("labelSelector").Selector(s.LabelSelector)
	if (s.Name == nil) == (s.SignerName == nil) {
		f.Invalid(s, "exactly one of name and signerName must be specified")
	} else if s.Name != nil {
		f.At("name").Must(*s.Name, check.PathSegment)
		f.Forbid("must be unset if name is specified", map[string]bool{"labelSelector": s.LabelSelector != nil})
	}
}
