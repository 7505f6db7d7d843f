package image

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
)

const dockerHub = "docker.io"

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
	var origin string
	if place != full {
		origin, _, _ = strings.Cut(full, "/")
	}
	through, err := s.newCourier(host, origin, registry)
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
	err = s.withScratch(func(scratch string) error {
		src, err := resolve(ref, full, remote.WithContext(ctx), remote.WithUserAgent("proa"), remote.WithAuth(auth), remote.WithTransport(through))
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
func resolve(ref name.Reference, full string, options ...remote.Option) (source, error) {
	descriptor, err := remote.Get(ref, options...)
	if err != nil {
		return source{}, err
	}
	img, err := imageIn(descriptor)
	if err != nil {
		return source{}, err
	}
	manifest, err := img.Manifest()
	if err != nil {
		return source{}, err
	} else if err := requireImage(manifest); err != nil {
		return source{}, err
	} else if manifest.Config.Size < 0 || manifest.Config.Size > maxDocument {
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

// imageIn follows any indexes to this platform's image.
func imageIn(descriptor *remote.Descriptor) (v1.Image, error) {
	if !descriptor.MediaType.IsIndex() {
		return descriptor.Image()
	}
	index, err := descriptor.ImageIndex()
	for depth := 0; err == nil && depth < maxNesting; depth++ {
		var listing *v1.IndexManifest
		if listing, err = index.IndexManifest(); err != nil {
			break
		}
		found := candidates(listing.Manifests)
		if len(found) == 0 {
			break
		} else if !found[0].MediaType.IsIndex() {
			return index.Image(found[0].Digest)
		}
		index, err = index.ImageIndex(found[0].Digest)
	}
	return nil, cmp.Or(err, errOtherPlatform)
}
