// Package ca issues and obtains the mesh's certificates, by Istio's protocol.
//
// A private key never leaves the proxy that made it. A certificate names the
// identity that the caller was found entitled to, whatever its request says.
package ca

import (
	"context"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"net/url"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	istioca "istio.io/api/security/v1alpha1"

	"cluster.local/proa/internal/mesh/spiffe"
	"cluster.local/proa/internal/pki"
)

const (
	// Lifetime is how long a workload's certificate lasts, unless less is asked for.
	Lifetime = 24 * time.Hour
	// identityKey is the request's metadata that names the wanted identity.
	identityKey = "ImpersonatedIdentity"
)

// A Server signs certificate requests.
type Server struct {
	istioca.UnimplementedIstioCertificateServiceServer

	// Signer returns who signs now.
	Signer func() *Signer
	// Entitled returns why the caller may not have an identity, or nil.
	Entitled func(context.Context, spiffe.ID) error
}

// CreateCertificate returns the certificate, its intermediates and then the roots.
func (s *Server) CreateCertificate(ctx context.Context, request *istioca.IstioCertificateRequest) (*istioca.IstioCertificateResponse, error) {
	id, err := spiffe.Parse(request.Metadata.GetFields()[identityKey].GetStringValue())
	if err != nil {
		return nil, status.Errorf(codes.InvalidArgument, "%s: %v", identityKey, err)
	}
	if err := s.Entitled(ctx, id); err != nil {
		return nil, status.Error(codes.PermissionDenied, err.Error())
	}
	csr, err := parseRequest(request.Csr)
	if err != nil {
		return nil, status.Errorf(codes.InvalidArgument, "certificate request: %v", err)
	}
	subject := pki.Subject{Lifetime: Lifetime}
	if seconds := request.ValidityDuration; seconds > 0 && seconds < int64(Lifetime/time.Second) {
		subject.Lifetime = time.Duration(seconds) * time.Second
	}
	if subject.URI, err = url.Parse(id.String()); err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	signer := s.Signer()
	der, err := signer.authority.Sign(subject, csr.PublicKey)
	if err != nil {
		return nil, err
	}
	leaf := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
	return &istioca.IstioCertificateResponse{CertChain: slices.Concat([]string{string(leaf)}, signer.chain, []string{signer.roots})}, nil
}

func parseRequest(text string) (*x509.CertificateRequest, error) {
	block, _ := pem.Decode([]byte(text))
	if block == nil {
		return nil, errors.New("no PEM block")
	}
	csr, err := x509.ParseCertificateRequest(block.Bytes)
	if err != nil {
		return nil, err
	}
	return csr, csr.CheckSignature()
}
