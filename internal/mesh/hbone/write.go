package hbone

import (
	"encoding/binary"
	"errors"
	"runtime"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"cluster.local/proa/internal/mesh/pump"
)

// write has f write frames, and ends the session if that fails.
func (s *Session) write(f func() error) error {
	s.writeMu.Lock()
	err := s.sendGathered()
	if err == nil {
		err = f()
	}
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
// If the session is shared, a small frame waits for those of the streams that
// are ready to run, since a packet costs far more than its bytes.
func (s *Session) writeData(id uint32, frame []byte, shared bool) error {
	binary.BigEndian.PutUint32(frame, uint32(len(frame)-frameHeaderLen)<<8|uint32(http2.FrameData))
	frame[4] = 0 // flags
	binary.BigEndian.PutUint32(frame[5:], id)
	if shared && len(frame) <= defaultMaxFrame {
		if gathered, first := s.gather(frame); first {
			runtime.Gosched()
			return s.write(func() error { return nil })
		} else if gathered {
			return nil
		}
	}
	return s.write(func() error { return s.sendFrames(frame) })
}

// gather keeps a frame for the next write, which the first to gather must make.
func (s *Session) gather(frame []byte) (gathered, first bool) {
	s.writeMu.Lock()
	defer s.writeMu.Unlock()
	if first = s.gathered.N == 0; first {
		s.gathered = pump.Take()
	} else if s.gathered.N+len(frame) > pump.BufferSize {
		return false, false
	}
	s.gathered.N += copy(s.gathered.Data[s.gathered.N:], frame)
	return true, first
}

// sendGathered needs writeMu.
func (s *Session) sendGathered() error {
	frames := s.gathered
	if frames.N == 0 {
		return nil
	}
	s.gathered = pump.Buffer{}
	defer frames.Release()
	return s.sendFrames(frames.Data[:frames.N])
}

// sendFrames needs writeMu.
func (s *Session) sendFrames(frames []byte) error {
	s.transport.hold()
	_, err := s.tls.Write(frames)
	return errors.Join(err, s.transport.flush())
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
