package gateway

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"

	corev1 "k8s.io/api/core/v1"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"cluster.local/proa/internal/mesh/route"
	"cluster.local/proa/internal/textfile"
)

func (c *compiler) readServerTLS(gateway *gatewayv1.Gateway, from referrer, l *listener) {
	l.tls = &route.ServerTLS{}
	if len(l.TLS.CertificateRefs) == 0 {
		l.unusable = faultf("InvalidCertificateRef", "name a Secret in tls.certificateRefs")
	}
	for _, ref := range l.TLS.CertificateRefs {
		if pair, invalid := c.keyPair(from, ref, "InvalidCertificateRef"); invalid != nil {
			l.unusable = invalid
		} else {
			l.tls.Certificates = append(l.tls.Certificates, *pair)
		}
	}
	l.unresolved = l.unusable
	validation := frontendValidation(gateway, l.Port)
	if validation == nil {
		return
	}
	for _, ref := range validation.CACertificateRefs {
		bundle, invalid := c.authority(referrer{"Gateway", gateway.Namespace}, ref, "InvalidCACertificateKind")
		l.tls.ClientCAs, l.unresolved = l.tls.ClientCAs+bundle, cmp.Or(l.unresolved, invalid)
	}
	if l.tls.ClientCAs == "" {
		l.rejection = faultf("NoValidCACertificate", "no authority for clients' certificates is valid")
	}
	insecure := validation.Mode == gatewayv1.AllowInsecureFallback
	l.tls.ClientOptional, l.tls.ClientUnverified = insecure, insecure
}

func frontendValidation(gateway *gatewayv1.Gateway, port int32) *gatewayv1.FrontendTLSValidation {
	if gateway.Spec.TLS == nil || gateway.Spec.TLS.Frontend == nil {
		return nil
	}
	for _, special := range gateway.Spec.TLS.Frontend.PerPort {
		if special.Port == port {
			return special.TLS.Validation
		}
	}
	return gateway.Spec.TLS.Frontend.Default.Validation
}

func (w world) keyPair(from referrer, ref gatewayv1.SecretObjectReference, reason string) (*route.KeyPair, *fault) {
	namespace, name := valueOr(ref.Namespace, from.namespace), string(ref.Name)
	if valueOr(ref.Group, "") != "" || valueOr(ref.Kind, "Secret") != "Secret" {
		return nil, faultf(reason, "a certificate must be in a Secret")
	}
	if refused := w.permits(from, "Secret", namespace, name); refused != nil {
		return nil, refused
	}
	secret := get[*corev1.Secret](w, namespace, name)
	if secret == nil {
		return nil, faultf(reason, "there is no Secret %s/%s", namespace, name)
	}
	certificate, key := textfile.Clean(secret.Data[corev1.TLSCertKey]), textfile.Clean(secret.Data[corev1.TLSPrivateKeyKey])
	if _, err := tls.X509KeyPair(certificate, key); err != nil {
		return nil, faultf(reason, "the Secret %s/%s needs a pair in tls.crt and tls.key: %v", namespace, name, err)
	}
	return &route.KeyPair{Certificate: string(certificate), Key: string(key)}, nil
}

// authority returns the PEM under ca.crt in a ConfigMap or a Secret.
func (w world) authority(from referrer, ref gatewayv1.ObjectReference, wrongKind string) (string, *fault) {
	namespace, name := valueOr(ref.Namespace, from.namespace), string(ref.Name)
	if ref.Group != "" || ref.Kind != "ConfigMap" && ref.Kind != "Secret" {
		return "", faultf(wrongKind, "an authority must be in a ConfigMap or a Secret")
	}
	if refused := w.permits(from, string(ref.Kind), namespace, name); refused != nil {
		return "", refused
	}
	var bundle string
	if found := get[*corev1.ConfigMap](w, namespace, name); found != nil && ref.Kind == "ConfigMap" {
		bundle = found.Data["ca.crt"]
	} else if found := get[*corev1.Secret](w, namespace, name); found != nil && ref.Kind == "Secret" {
		bundle = string(found.Data["ca.crt"])
	}
	if bundle = string(textfile.Clean([]byte(bundle))); !x509.NewCertPool().AppendCertsFromPEM([]byte(bundle)) {
		return "", faultf("InvalidCACertificateRef", "there is no %s %s/%s with a certificate in ca.crt", ref.Kind, namespace, name)
	}
	return bundle + "\n", nil
}
