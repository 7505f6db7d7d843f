package image

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"runtime"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
)

const (
	dockerHub = "docker.io"
	// stallLimit is how long a registry may keep us waiting for a layer's next bytes.
	stallLimit = 2 * time.Minute
)

// Pull fetches an image from its registry's mirrors, or else from the registry.
// Auth, which may be nil, is shown to the registry alone, in place of the node's
// own credentials. Layers that the store has are not fetched again.
func (s *Store) Pull(ctx context.Context, ref string, auth authn.Authenticator) (Image, error) {
	full, err := Normalize(ref)
	if err != nil {
		return Image{}, err
	} else if full == BuiltIn {
		return s.makeBuiltIn(ctx)
	}
	registries, err := ReadRegistries(s.RegistriesFile)
	if err != nil {
		return Image{}, err
	}
	host, path, _ := strings.Cut(full, "/")
	var failures strings.Builder // as text, for what a mirror lacks may still exist
	for _, mirror := range registries.find(host).Mirrors {
		img, err := s.pullFrom(ctx, registries, mirror+"/"+path, full, nil)
		if err == nil || ctx.Err() != nil {
			return img, err
		}
		fmt.Fprintf(&failures, "; and from the mirror %s: %v", mirror, err)
	}
	img, err := s.pullFrom(ctx, registries, full, full, auth)
	if refusal, ok := errors.AsType[*transport.Error](err); ok && refusal.StatusCode == http.StatusNotFound {
		err = fmt.Errorf("%w: %w", ErrNotFound, err)
	} else if _, ok := errors.AsType[x509.UnknownAuthorityError](err); ok {
		err = fmt.Errorf("%w; name its CA in %s", err, cmp.Or(s.RegistriesFile, DefaultRegistries))
	}
	if err != nil {
		return Image{}, fmt.Errorf("pull %s: %w%s", full, err, &failures)
	}
	return img, nil
}

// pullFrom fetches the image at place, and lists it under its full name.
func (s *Store) pullFrom(ctx context.Context, registries Registries, place, full string, auth authn.Authenticator) (img Image, err error) {
	host, path, _ := strings.Cut(place, "/")
	registry := registries.find(host)
	if auth == nil || auth == authn.Anonymous {
		if auth, err = registry.login(ctx, host); err != nil {
			return img, err
		}
	}
	through, err := s.newTransport(host, registry)
	if err != nil {
		return img, err
	}
	defer through.CloseIdleConnections()
	options := []name.Option{name.WithDefaultRegistry(host)} // or a host without a dot would be sought on Docker Hub
	if registry.PlainHTTP || host == "localhost" {
		options = append(options, name.Insecure)
	}
	if !strings.ContainsAny(host, ".:") {
		place = path
	}
	ref, err := name.ParseReference(place, options...)
	if err != nil {
		return img, err
	}
	ctx, abandon := context.WithCancelCause(ctx)
	defer abandon(nil)
	err = s.withScratch(func(scratch string) error {
		src, err := resolve(ctx, ref, full, abandon, remote.WithAuth(auth), remote.WithTransport(through))
		if err != nil {
			return err
		}
		if img, err = s.ingest(ctx, scratch, src); err != nil {
			return cmp.Or(context.Cause(ctx), err)
		}
		return s.add(img)
	})
	if err != nil {
		return Image{}, err
	}
	return s.Get(img.ID)
}

// resolve fetches the manifest and configuration for this platform.
// The library checks each blob against its digest as it is read.
func resolve(ctx context.Context, ref name.Reference, full string, abandon func(error), options ...remote.Option) (source, error) {
	descriptor, err := remote.Get(ref, append(options, remote.WithContext(ctx),
		remote.WithUserAgent("proa"), remote.WithPlatform(v1.Platform{OS: "linux", Architecture: runtime.GOARCH}))...)
	if err != nil {
		return source{}, err
	}
	img, err := descriptor.Image()
	if err != nil {
		return source{}, err
	}
	manifest, err := img.Manifest()
	if err != nil {
		return source{}, err
	}
	if manifest.Config.Size < 0 || manifest.Config.Size > maxDocument {
		return source{}, fmt.Errorf("its configuration is larger than %d MiB", maxDocument>>20)
	}
	src := source{names: []string{full}, digests: digestReferences([]string{full}, descriptor.Digest.String())}
	if src.config, err = img.RawConfigFile(); err != nil {
		return source{}, err
	}
	layers, err := img.Layers()
	for _, layer := range layers {
		src.layers = append(src.layers, func() (io.ReadCloser, error) {
			blob, err := layer.Compressed()
			return impatient{blob, abandon}, err
		})
	}
	return src, err
}

// impatient is a download that is abandoned if it stalls.
type impatient struct {
	io.ReadCloser
	abandon func(error)
}

func (d impatient) Read(p []byte) (int, error) {
	defer time.AfterFunc(stallLimit, func() { d.abandon(fmt.Errorf("the registry sent nothing for %v", stallLimit)) }).Stop()
	return d.ReadCloser.Read(p)
}

// tlsOnly refuses plain HTTP except to loopback, and to one host that is allowed it. The
// library alone would fall back to it for private addresses too, and follow redirects to it.
type tlsOnly struct {
	*http.Transport
	plain string
}

func (s *Store) newTransport(host string, registry Registry) (tlsOnly, error) {
	config, err := registry.tlsConfig()
	t := tlsOnly{Transport: &http.Transport{
		Proxy:                 http.ProxyFromEnvironment,
		DialContext:           s.dial,
		TLSClientConfig:       config,
		ForceAttemptHTTP2:     true,
		TLSHandshakeTimeout:   10 * time.Second,
		ResponseHeaderTimeout: time.Minute,
		IdleConnTimeout:       30 * time.Second,
	}}
	if registry.PlainHTTP {
		t.plain = host
	}
	return t, err
}

func (t tlsOnly) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.URL.Scheme != "https" && !isLoopback(r.URL.Hostname()) && r.URL.Host != t.plain {
		return nil, fmt.Errorf("%s must serve HTTPS, unless the registries file gives it plainHTTP", r.URL.Host)
	}
	return t.Transport.RoundTrip(r)
}

func isLoopback(host string) bool {
	addr, err := netip.ParseAddr(host)
	return host == "localhost" || err == nil && addr.IsLoopback()
}
