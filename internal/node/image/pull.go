package image

import (
	"context"
	"errors"
	"fmt"
	"net"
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

// Pull fetches an image from its registry, anonymously if auth is nil.
// Layers that the store has are not fetched again.
func (s *Store) Pull(ctx context.Context, ref string, auth authn.Authenticator) (Image, error) {
	full, err := Normalize(ref)
	if err != nil {
		return Image{}, err
	}
	var img Image
	err = s.withScratch(func(scratch string) error {
		src, err := s.resolve(ctx, full, auth)
		if err != nil {
			return err
		}
		if img, err = s.ingest(ctx, scratch, src); err != nil {
			return err
		}
		return s.add(img)
	})
	if refusal, ok := errors.AsType[*transport.Error](err); ok && refusal.StatusCode == http.StatusNotFound {
		err = fmt.Errorf("%w: %w", ErrNotFound, err)
	}
	if err != nil {
		return Image{}, fmt.Errorf("pull %s: %w", full, err)
	}
	return s.Get(img.ID)
}

// resolve fetches the manifest and configuration for this platform.
// The library checks each blob against its digest as it is read.
func (s *Store) resolve(ctx context.Context, full string, auth authn.Authenticator) (source, error) {
	ref, err := name.ParseReference(full)
	if host, path, _ := strings.Cut(full, "/"); host == "localhost" {
		// Without a port, the library would look for it on Docker Hub.
		ref, err = name.ParseReference(path, name.WithDefaultRegistry(host), name.Insecure)
	}
	if err != nil {
		return source{}, err
	}
	if auth == nil {
		auth = authn.Anonymous
	}
	descriptor, err := remote.Get(ref, remote.WithContext(ctx), remote.WithAuth(auth), remote.WithTransport(s.transport),
		remote.WithUserAgent("proa"), remote.WithPlatform(v1.Platform{OS: "linux", Architecture: runtime.GOARCH}))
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
		src.layers = append(src.layers, layer.Compressed)
	}
	return src, err
}

// tlsOnly refuses plain HTTP except to loopback. The library alone would fall
// back to it for private addresses too, and follow redirects to it.
type tlsOnly struct{ next http.RoundTripper }

func newTransport(dial func(ctx context.Context, network, addr string) (net.Conn, error)) tlsOnly {
	if dial == nil {
		dial = (&net.Dialer{Timeout: 30 * time.Second}).DialContext
	}
	return tlsOnly{&http.Transport{
		Proxy:                 http.ProxyFromEnvironment,
		DialContext:           dial,
		ForceAttemptHTTP2:     true,
		TLSHandshakeTimeout:   10 * time.Second,
		ResponseHeaderTimeout: time.Minute,
		IdleConnTimeout:       30 * time.Second,
	}}
}

func (t tlsOnly) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.URL.Scheme != "https" && !isLoopback(r.URL.Hostname()) {
		return nil, fmt.Errorf("%s must serve HTTPS: plain HTTP is used only on loopback", r.URL.Host)
	}
	return t.next.RoundTrip(r)
}

func isLoopback(host string) bool {
	addr, err := netip.ParseAddr(host)
	return host == "localhost" || err == nil && addr.IsLoopback()
}
