package image

import (
	"archive/tar"
	"bufio"
	"encoding/json"
	"errors"
	"io"
	"runtime"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// DefaultPath is the PATH of a container whose image sets none.
const DefaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// PackSpec says what goes into a packed image.
type PackSpec struct {
	Name string
	// Items are programs on PATH, paths, or SRC:DEST. The first two keep their paths.
	Items []string
	// Command defaults to the first program among the items, or sh if that is busybox.
	Command []string
}

// Pack writes an OCI archive of one layer, with the items, the shared libraries
// of those that are programs, and the few files that programs take for granted.
// The same files always give the same bytes.
func Pack(w io.Writer, spec PackSpec) error {
	name, err := Normalize(spec.Name)
	if err != nil {
		return err
	}
	if len(spec.Items) == 0 {
		return errors.New("nothing to pack: name a program, a path or SRC:DEST")
	}
	files, command, err := gather(spec.Items)
	if err != nil {
		return err
	}
	if len(spec.Command) > 0 {
		command = spec.Command
	}
	// The layer is written twice, since its digest and size must precede it.
	digest, size, err := v1.SHA256(piped(files.write))
	if err != nil {
		return err
	}
	buffered := bufio.NewWriterSize(w, 256<<10)
	out := layoutWriter{tar: tar.NewWriter(buffered)}
	out.file("oci-layout", []byte(`{"imageLayoutVersion":"1.0.0"}`))
	layer := v1.Descriptor{MediaType: types.OCIUncompressedLayer, Digest: digest, Size: size}
	out.stream(blobPath(layer), size, files.write)
	config := document(&out, types.OCIConfigJSON, v1.ConfigFile{
		OS: "linux", Architecture: runtime.GOARCH,
		RootFS: v1.RootFS{Type: "layers", DiffIDs: []v1.Hash{digest}},
		Config: v1.Config{Env: []string{"PATH=" + DefaultPath}, Cmd: command},
	})
	manifest := document(&out, types.OCIManifestSchema1, v1.Manifest{
		SchemaVersion: 2, MediaType: types.OCIManifestSchema1, Config: config, Layers: []v1.Descriptor{layer},
	})
	manifest.Annotations = map[string]string{fullNameAnnotation: name, refNameAnnotation: name[strings.LastIndex(name, ":")+1:]}
	index, err := json.Marshal(v1.IndexManifest{SchemaVersion: 2, Manifests: []v1.Descriptor{manifest}})
	out.file("index.json", index)
	if err := errors.Join(err, out.err); err != nil {
		return err
	}
	return errors.Join(out.tar.Close(), buffered.Flush())
}

// piped returns what write writes. The caller must read it to the end.
func piped(write func(io.Writer) error) io.Reader {
	r, w := io.Pipe()
	go func() { w.CloseWithError(write(w)) }()
	return r
}

// layoutWriter writes the files of an OCI layout, and remembers its first error.
type layoutWriter struct {
	tar *tar.Writer
	err error
}

func (l *layoutWriter) stream(name string, size int64, write func(io.Writer) error) {
	if l.err == nil {
		l.err = l.tar.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: size})
	}
	if l.err == nil {
		l.err = write(l.tar)
	}
}

func (l *layoutWriter) file(name string, data []byte) {
	l.stream(name, int64(len(data)), func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	})
}

// document writes a JSON blob and describes it.
func document[T v1.ConfigFile | v1.Manifest](l *layoutWriter, mediaType types.MediaType, content T) v1.Descriptor {
	data, err := json.Marshal(content)
	l.err = errors.Join(l.err, err)
	digest := v1.Hash{Algorithm: "sha256", Hex: strings.TrimPrefix(digestOf(data), "sha256:")}
	d := v1.Descriptor{MediaType: mediaType, Digest: digest, Size: int64(len(data))}
	l.file(blobPath(d), data)
	return d
}
