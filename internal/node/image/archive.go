package image

import (
	"archive/tar"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strings"

	"cluster.local/proa/internal/untar"
)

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
