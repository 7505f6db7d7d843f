package hbone

import (
	"encoding/binary"
	"errors"
	"net"
	"sync"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

// bufferSize is the most that one read of a socket takes, and the largest frame
// that is accepted: a whole number of TLS records.
const bufferSize = 128 << 10

// A buffer belongs to whoever took it from the pool, or was handed it since.
type buffer struct {
	n    int
	data *[bufferSize]byte
}

var buffers = sync.Pool{New: func() any { return new([bufferSize]byte) }}

func takeBuffer() buffer { return buffer{data: buffers.Get().(*[bufferSize]byte)} }

func (b buffer) release() { buffers.Put(b.data) }

// write has f write frames, and ends the session if that fails.
func (s *Session) write(f func() error) error {
	s.writeMu.Lock()
	err := f()
	s.writeMu.Unlock()
	if err != nil {
		s.fail(err)
	}
	return err
}

// writeSoon is write for the reader, which must not wait.
func (s *Session) writeSoon(f func() error) {
	if s.control.Add(1) > maxQueuedControl {
		s.fail(errors.New("the peer does not read its replies"))
		return
	}
	go func() {
		defer s.control.Add(-1)
		_ = s.write(f) // the session has the error
	}()
}

// writeData sends a DATA frame in place: frame starts with room for its header.
func (s *Session) writeData(id uint32, frame []byte) error {
	binary.BigEndian.PutUint32(frame, uint32(len(frame)-frameHeaderLen)<<8|uint32(http2.FrameData))
	frame[4] = 0 // flags
	binary.BigEndian.PutUint32(frame[5:], id)
	return s.write(func() error {
		if len(frame) <= defaultMaxFrame {
			_, err := s.tls.Write(frame)
			return err
		}
		s.transport.hold()
		_, err := s.tls.Write(frame)
		return errors.Join(err, s.transport.flush())
	})
}

// writeHeaders needs writeMu.
func (s *Session) writeHeaders(id uint32, end bool, fields ...hpack.HeaderField) error {
	s.block.Reset()
	for _, field := range fields {
		if err := s.encoder.WriteField(field); err != nil {
			return err
		}
	}
	return s.writer.WriteHeaders(http2.HeadersFrameParam{StreamID: id, BlockFragment: s.block.Bytes(), EndHeaders: true, EndStream: end})
}

// batchConn lies under TLS, and joins the records of a large frame into one
// system call.
type batchConn struct {
	net.Conn

	mu   sync.Mutex
	held *[]byte
}

var batches = sync.Pool{New: func() any { return new(make([]byte, 0, bufferSize+1024)) }}

func (c *batchConn) hold() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.held = batches.Get().(*[]byte)
}

func (c *batchConn) Write(record []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.held == nil {
		return c.Conn.Write(record)
	}
	*c.held = append(*c.held, record...)
	return len(record), nil
}

func (c *batchConn) flush() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, err := c.Conn.Write(*c.held)
	*c.held = (*c.held)[:0]
	batches.Put(c.held)
	c.held = nil
	return err
}
