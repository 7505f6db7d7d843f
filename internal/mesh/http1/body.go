package http1

import (
	"bufio"
	"errors"
	"io"
	"net/http/httputil"
	"strconv"
	"sync/atomic"
)

// Body reads one message's body from its connection. A body that is cut short
// ends in an error, never in io.EOF.
type Body struct {
	// Trailer is set once Read has returned io.EOF.
	Trailer Header

	from   *bufio.Reader
	chunks io.Reader
	left   int64
	done   atomic.Bool
}

// Reset makes b the body of that length. An Unstated one ends with the connection.
func (b *Body) Reset(r *bufio.Reader, length int64) {
	b.from, b.left, b.chunks, b.Trailer = r, length, nil, nil
	b.done.Store(length == 0)
	if length == Chunked {
		b.chunks = httputil.NewChunkedReader(r)
	}
}

// Done reports whether the connection stands at the next message. It may be
// called while another goroutine reads.
func (b *Body) Done() bool { return b.done.Load() }

func (b *Body) Read(p []byte) (n int, err error) {
	switch {
	case b.Done():
		return 0, io.EOF
	case b.left == Unstated:
		return b.from.Read(p)
	case b.left == Chunked:
		if n, err = b.chunks.Read(p); errors.Is(err, io.EOF) {
			err = b.readTrailer()
		}
		return n, err
	}
	n, err = b.from.Read(p[:min(int64(len(p)), b.left)])
	if b.left -= int64(n); b.left == 0 {
		b.done.Store(true)
		return n, io.EOF
	}
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return n, err
}

func (b *Body) readTrailer() error {
	text, err := readLines(b.from, "\r\n")
	if err == nil && text != "\r\n" {
		b.Trailer, err = parseFields(text)
	}
	if err != nil {
		return err
	}
	b.done.Store(true)
	return io.EOF
}

// WriteFraming writes the field that announces a body of that length, if any does.
func WriteFraming(w *bufio.Writer, length int64) {
	switch length {
	case Unstated:
	case Chunked:
		Put(w, "Transfer-Encoding: chunked\r\n")
	default:
		Put(w, "Content-Length: ")
		_, _ = w.Write(append(strconv.AppendInt(w.AvailableBuffer(), length, 10), '\r', '\n'))
	}
}

// WriteBody copies a body through buf, and flushes whenever it would wait for
// more. It leaves the end unflushed. trailer is called once the body has ended.
func WriteBody(w *bufio.Writer, body io.Reader, length int64, trailer func() Header, buf []byte) (total int64, err error) {
	for {
		n, err := body.Read(buf)
		if total += int64(n); length >= 0 && total > length {
			return total, malformed("the body is longer than announced")
		}
		if n > 0 && length == Chunked {
			_, _ = w.Write(append(strconv.AppendInt(w.AvailableBuffer(), int64(n), 16), '\r', '\n'))
			_, _ = w.Write(buf[:n])
			Put(w, "\r\n")
		} else {
			_, _ = w.Write(buf[:n])
		}
		switch {
		case err == nil:
			if err := w.Flush(); err != nil {
				return total, err
			}
			continue
		case !errors.Is(err, io.EOF):
			return total, err
		case total < length:
			return total, io.ErrUnexpectedEOF
		case length == Chunked:
			Put(w, "0\r\n")
			trailer().Write(w)
		}
		return total, nil
	}
}
