package image

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
)

// BuiltIn names the image that holds the running program as /proa. No registry
// has it: pulling it makes it.
const BuiltIn = "localhost/proa:built-in"

// systemRoots is where the image has the machine's certificate authorities.
const systemRoots = "/etc/ssl/certs/ca-certificates.crt"

// machineRoots returns the machine's bundle of authorities, or "".
func machineRoots() string {
	for _, path := range []string{os.Getenv("SSL_CERT_FILE"), systemRoots, "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"} {
		if file, err := filepath.EvalSymlinks(path); path != "" && err == nil {
			return file
		}
	}
	return ""
}

// makeBuiltIn packs the program once in its life, so the image follows an upgrade.
func (s *Store) makeBuiltIn(ctx context.Context) (Image, error) {
	s.builtIn.Lock()
	defer s.builtIn.Unlock()
	if img, err := s.Get(BuiltIn); err == nil && img.ID == s.builtIn.id {
		return img, nil
	}
	spec := PackSpec{Name: BuiltIn, Items: []string{"/proc/self/exe:/proa"}}
	if roots := machineRoots(); roots != "" {
		spec.Items = append(spec.Items, roots+":"+systemRoots)
	}
	r, w := io.Pipe()
	defer r.Close()
	go func() { w.CloseWithError(Pack(w, spec)) }()
	if _, err := s.load(ctx, r, false); err != nil {
		return Image{}, fmt.Errorf("make %s: %w", BuiltIn, err)
	}
	img, err := s.Get(BuiltIn)
	s.builtIn.id = img.ID
	return img, err
}
