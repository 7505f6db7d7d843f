package image

import (
	"archive/tar"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"cluster.local/proa/internal/untar"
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

// archive gives random access to a tar stream, whose manifest may come last.
type archive struct {
	content *os.File
	members map[string]member
	held    int64 // bytes of documents read
}

type member struct {
	offset, size int64
	link         string // the member that this one stands for
}

// spool copies the files of a tar stream, end to end, into a new file.
func spool(r io.Reader, file string) (*archive, error) {
	stream, err := decompress(r)
	if err != nil {
		return nil, err
	}
	defer stream.Close()
	content, err := os.Create(file)
	if err != nil {
		return nil, err
	}
	a := &archive{content: content, members: map[string]member{}}
	if err := a.fill(tar.NewReader(stream)); err != nil {
		content.Close()
		return nil, err
	}
	_, _ = io.CopyN(io.Discard, stream, 1<<20) // padding, so that a pipe's writer ends well
	return a, nil
}

func (a *archive) fill(stream *tar.Reader) error {
	budget := untar.Budget{Dir: a.content.Name()}
	for offset := int64(0); ; {
		h, err := stream.Next()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case len(a.members) == 0 && (errors.Is(err, tar.ErrHeader) || errors.Is(err, io.ErrUnexpectedEOF)):
			return errors.New("it is not a tar file, plain or compressed with gzip or zstd")
		case err != nil:
			return fmt.Errorf("it is damaged or cut short: %w", err)
		}
		if err := budget.Admit(h); err != nil {
			return err
		}
		name := path.Join("/", h.Name)
		switch h.Typeflag {
		case tar.TypeSymlink:
			a.members[name] = member{link: path.Join(path.Dir(name), h.Linkname)}
		case tar.TypeLink:
			a.members[name] = member{link: path.Join("/", h.Linkname)}
		case tar.TypeReg:
			if err := a.append(name, stream); err != nil {
				return err
			}
			a.members[name] = member{offset: offset, size: h.Size}
			offset += h.Size
		}
	}
}

// append copies a member, and checks it if it is named for its digest.
func (a *archive) append(name string, r io.Reader) error {
	sum := sha256.New()
	want, isBlob := strings.CutPrefix(name, "/blobs/sha256/")
	if isBlob {
		r = io.TeeReader(r, sum)
	}
	if _, err := io.Copy(a.content, r); errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("it is cut short in %s", name[1:])
	} else if err != nil {
		return err
	}
	if got := formatDigest(sum); isBlob && got != "sha256:"+want {
		return fmt.Errorf("%s is damaged: its digest is %s", name[1:], got)
	}
	return nil
}

func (a *archive) has(name string) bool {
	_, ok := a.members[path.Join("/", name)]
	return ok
}

func (a *archive) open(name string) (*io.SectionReader, error) {
	m, ok := a.members[path.Join("/", name)]
	for hops := 0; ok && m.link != ""; hops++ {
		m, ok = a.members[m.link]
		ok = ok && hops < maxNesting
	}
	if !ok {
		return nil, fmt.Errorf("the archive lacks %s", name)
	}
	return io.NewSectionReader(a.content, m.offset, m.size), nil
}

func (a *archive) read(name string) ([]byte, error) {
	r, err := a.open(name)
	if err != nil {
		return nil, err
	}
	if r.Size() > maxDocument {
		return nil, fmt.Errorf("%s is larger than %d MiB", name, maxDocument>>20)
	} else if a.held += r.Size(); a.held > allDocuments {
		return nil, fmt.Errorf("its manifests and configurations come to more than %d MiB", allDocuments>>20)
	}
	return io.ReadAll(r)
}

func decode[T any](a *archive, name string) (document T, err error) {
	data, err := a.read(name)
	if err != nil {
		return document, err
	}
	if err := json.Unmarshal(data, &document); err != nil {
		return document, fmt.Errorf("read %s: %w", name, err)
	}
	return document, nil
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
