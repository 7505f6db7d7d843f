package image

import (
	"archive/tar"
	"bytes"
	"strings"
	"testing"
)

// Only the header of the huge file is there, so nothing else can have been read.
func TestAnArchiveThatExpandsHugelyIsRefusedAtOnce(t *testing.T) {
	var huge bytes.Buffer
	must(0, tar.NewWriter(&huge).WriteHeader(&tar.Header{Name: "zeros", Size: 1 << 40}))
	config := strings.Repeat(" ", maxDocument-2) + "{}"
	for want, archive := range map[string][]byte{
		"read image archive: it expands to more than 256 GiB": gzipped(huge.Bytes()),
		`unpack "zeros": it expands to more than 256 GiB`:     oldDockerArchive(gzipped(huge.Bytes()), digestOf(nil)),
		"come to more than 64 MiB":                            tarOf(file("c", config), file("manifest.json", "["+strings.Repeat(`{"Config":"c","RepoTags":["a:1"]},`, 10_000)+"{}]")),
		"window size exceeded":                                {0x28, 0xb5, 0x2f, 0xfd, 0, 18 << 3, 1, 0, 0},
	} {
		s := must(Open(t.TempDir(), nil))
		_, err := s.Import(t.Context(), bytes.NewReader(archive))
		if wantError(t, err, want); count(s, "tmp")+count(s, "layers") > 0 {
			t.Errorf("%s: files are left", want)
		}
	}
}
