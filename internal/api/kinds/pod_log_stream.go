package kinds

import (
	"context"
	"errors"
	"io"

	genericrest "k8s.io/apiserver/pkg/registry/generic/rest"
)

// A logStream tells of its end only in a read of its own, because the library
// that copies it to a WebSocket drops any bytes that come with the end.
type logStream struct{ *genericrest.LocationStreamer }

func (s logStream) InputStream(ctx context.Context, version, accept string) (io.ReadCloser, bool, string, error) {
	body, flush, contentType, err := s.LocationStreamer.InputStream(ctx, version, accept)
	if body != nil {
		body = lateEnd{body}
	}
	return body, flush, contentType, err
}

type lateEnd struct{ io.ReadCloser }

func (r lateEnd) Read(p []byte) (int, error) {
	n, err := r.ReadCloser.Read(p)
	if n > 0 && errors.Is(err, io.EOF) {
		return n, nil
	}
	return n, err
}
