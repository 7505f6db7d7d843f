package image

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"path"
	"path/filepath"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

const (
	fullNameAnnotation = "io.containerd.image.name"
	refNameAnnotation  = "org.opencontainers.image.ref.name"

	maxDocument  = 8 << 20  // bytes in a manifest or configuration
	allDocuments = 64 << 20 // in one archive, however often it names each
	maxNesting   = 4        // links to links, and indexes of indexes
)

// Import adds the images in an OCI or `docker save` archive, which may be
// compressed, and returns their names. It adds all of them or none.
func (s *Store) Import(ctx context.Context, r io.Reader) (names []string, err error) {
	return s.load(ctx, r, true)
}

func (s *Store) load(ctx context.Context, r io.Reader, imported bool) (names []string, err error) {
	err = s.withScratch(func(scratch string) error {
		a, err := spool(cancellable{ctx, r}, filepath.Join(scratch, "archive"))
		if err != nil {
			return fmt.Errorf("read image archive: %w", err)
		}
		defer a.content.Close()
		sources, err := a.sources()
		if err != nil {
			return err
		}
		images := make([]Image, len(sources))
		for i, src := range sources {
			if images[i], err = s.ingest(ctx, scratch, src); err != nil {
				return fmt.Errorf("image %s: %w", src.names[0], err)
			}
			images[i].Imported = imported
			names = union(names, src.names)
		}
		return s.add(images...)
	})
	if err != nil {
		return nil, err
	}
	return names, nil
}

func blobPath(d v1.Descriptor) string { return path.Join("blobs", d.Digest.Algorithm, d.Digest.Hex) }

// sources finds the named images. Docker's newer archives are in both formats:
// the OCI index has the manifests' digests, but may lack the names.
func (a *archive) sources() (sources []source, err error) {
	if !a.has("index.json") && !a.has("manifest.json") {
		return nil, errors.New("not an image archive: it has neither index.json nor manifest.json; make one with `docker save` or `proa image pack`")
	}
	if a.has("index.json") {
		sources, err = a.ociSources()
	}
	if len(sources) == 0 && a.has("manifest.json") {
		sources, err = a.dockerSources()
	}
	if err == nil && len(sources) == 0 {
		err = errors.New("the archive gives no image a name; save the image by name, not by ID")
	}
	return sources, err
}

func (a *archive) dockerSources() ([]source, error) {
	manifests, err := decode[[]struct {
		Config           string
		RepoTags, Layers []string
	}](a, "manifest.json")
	if err != nil {
		return nil, err
	}
	var sources []source
	for _, m := range manifests {
		if len(m.RepoTags) == 0 {
			continue
		}
		src, err := a.source(m.RepoTags, m.Config, m.Layers)
		if err != nil {
			return nil, err
		}
		// The older format names the configuration HEX.json or sha256:HEX.
		want := strings.TrimPrefix(strings.TrimSuffix(path.Base(m.Config), ".json"), "sha256:")
		if got := digestOf(src.config); len(want) == 2*sha256.Size && got != "sha256:"+want {
			return nil, fmt.Errorf("%s is damaged: its digest is %s", m.Config, got)
		}
		sources = append(sources, src)
	}
	return sources, nil
}

func (a *archive) ociSources() ([]source, error) {
	index, err := decode[v1.IndexManifest](a, "index.json")
	if err != nil {
		return nil, err
	}
	var sources []source
	var skipped error
	if slices.ContainsFunc(index.Manifests, func(d v1.Descriptor) bool { return !runsHere(d.Platform) }) {
		skipped = errOtherPlatform
	}
	taken := map[string]bool{"": true}
	for _, d := range candidates(index.Manifests) {
		name := annotatedName(d.Annotations)
		if taken[name] {
			continue
		}
		manifest, err := a.manifest(d, 0)
		if errors.Is(err, errOtherPlatform) {
			skipped = err
			continue
		} else if err != nil {
			return nil, err
		} else if err := requireImage(&manifest); err != nil {
			skipped = fmt.Errorf("%s: %w", name, err)
			continue
		}
		taken[name] = true
		layers := make([]string, len(manifest.Layers))
		for i, layer := range manifest.Layers {
			layers[i] = blobPath(layer)
		}
		src, err := a.source([]string{name}, blobPath(manifest.Config), layers)
		if err != nil {
			return nil, err
		}
		src.digests = digestReferences(src.names, d.Digest.String())
		sources = append(sources, src)
	}
	if len(sources) == 0 {
		return nil, skipped
	}
	return sources, nil
}

// annotatedName returns an image's name, if it has more than a bare tag.
func annotatedName(annotations map[string]string) string {
	if name := annotations[fullNameAnnotation]; name != "" {
		return name
	}
	if name := annotations[refNameAnnotation]; strings.ContainsAny(name, "/:") {
		return name
	}
	return ""
}

// manifest follows a descriptor, through any indexes, to this platform's manifest.
func (a *archive) manifest(d v1.Descriptor, depth int) (v1.Manifest, error) {
	if depth > maxNesting {
		return v1.Manifest{}, errOtherPlatform
	}
	if !d.MediaType.IsIndex() {
		return decode[v1.Manifest](a, blobPath(d))
	}
	index, err := decode[v1.IndexManifest](a, blobPath(d))
	if err != nil {
		return v1.Manifest{}, err
	}
	for _, child := range candidates(index.Manifests) {
		if a.has(blobPath(child)) {
			return a.manifest(child, depth+1)
		}
	}
	return v1.Manifest{}, errOtherPlatform
}

func (a *archive) source(names []string, config string, layers []string) (src source, err error) {
	for _, name := range names {
		full, err := Normalize(name)
		if err != nil {
			return source{}, err
		}
		src.names = append(src.names, full)
	}
	for _, layer := range layers {
		src.layers = append(src.layers, func() (io.ReadCloser, error) {
			r, err := a.open(layer)
			return io.NopCloser(r), err
		})
	}
	src.config, err = a.read(config)
	return src, err
}
