package kinds

import (
	"strings"

	certificatesv1 "k8s.io/api/certificates/v1"
	"k8s.io/apimachinery/pkg/fields"

	"cluster.local/proa/internal/api/check"
)

func clusterTrustBundles() row {
	type bundle = certificatesv1.ClusterTrustBundle
	return kind[*bundle]{
		Plural: "clustertrustbundles", ClusterScoped: true, Name: pathSegment, VersionRequired: true,
		Validate: validateTrustBundle,
		ValidateUpdate: func(f check.Field, b, old *bundle) {
			check.Immutable(f.At("spec", "signerName"), b.Spec.SignerName, old.Spec.SignerName)
		},
		Fields:  func(b *bundle) fields.Set { return fields.Set{"spec.signerName": b.Spec.SignerName} },
		Columns: []column[*bundle]{nameColumn[*bundle](), text("SignerName", func(b *bundle) string { return orNone(b.Spec.SignerName) })},
	}
}

func validateTrustBundle(f check.Field, b *certificatesv1.ClusterTrustBundle) {
	f.At("spec", "signerName").May(b.Spec.SignerName, check.SignerName)
	var prefix string
	if b.Spec.SignerName != "" {
		prefix = strings.ReplaceAll(b.Spec.SignerName, "/", ":") + ":"
	}
	if own, ok := strings.CutPrefix(b.Name, prefix); ok {
		f.At("metadata", "name").Is(own, check.DNSSubdomain)
	} else {
		f.At("metadata", "name").Invalid(b.Name, "must have the prefix "+prefix)
	}
	f, seen := f.At("spec", "trustBundle"), map[string]bool{}
	f.MaxLength(b.Spec.TrustBundle, 1<<20)
	for _, anchor := range parseCertificates(f, b.Spec.TrustBundle) {
		if !anchor.IsCA || seen[string(anchor.Raw)] {
			f.Invalid(anchor.Subject.String(), "every certificate must be a CA's, and appear once")
		}
		seen[string(anchor.Raw)] = true
	}
}
