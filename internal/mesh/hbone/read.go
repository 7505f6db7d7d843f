package hbone

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/net/http2"

	"cluster.local/proa/internal/mesh/pump"
	"cluster.local/proa/internal/panics"
)

var (
	errProtocol    = http2.ConnectionError(http2.ErrCodeProtocol)
	errFlowControl = http2.ConnectionError(http2.ErrCodeFlowControl)
)

// read handles frames until the session fails.
func (s *Session) read() (err error) {
	defer panics.Into(&err)
	for {
		header, err := s.reader.ReadFrameHeader()
		if err != nil {
			return err
		}
		if header.Type == http2.FrameData {
			err = s.readData(header)
		} else {
			err = s.readControl(header)
		}
		if broken, ok := errors.AsType[http2.StreamError](err); ok {
			s.withStream(broken.StreamID, func(stream *Stream) { stream.failLocked(broken) })
			s.writeSoon(func() error { return s.writer.WriteRSTStream(broken.StreamID, broken.Code) })
		} else if err != nil {
			s.complain(err)
			return err
		}
	}
}

// complain tells the peer of its error, if it reads within a moment.
func (s *Session) complain(err error) {
	if code, ok := errors.AsType[http2.ConnectionError](err); ok && s.transport.SetWriteDeadline(time.Now().Add(drainedTimeout)) == nil {
		_ = s.write(func() error { return s.writer.WriteGoAway(s.lastAccepted, http2.ErrCode(code), nil) }) // the session ends anyway
	}
}

// withStream calls f under the lock, if the stream is still open on this side.
func (s *Session) withStream(id uint32, f func(*Stream)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if stream := s.streams[id]; stream != nil {
		f(stream)
		stream.changed.Broadcast()
	}
}

// passOn writes a small payload straight to a socket that waits for it, which
// saves waking a goroutine. What the socket does not take at once stays in payload.
func (s *Session) passOn(id uint32, payload *pump.Buffer) {
	if payload.N == 0 || payload.N > defaultMaxFrame {
		return
	}
	var socket syscall.RawConn
	s.mu.Lock()
	stream := s.streams[id]
	// Only download can return the window, so it gets the payload that makes that due.
	if stream != nil && len(stream.queue) == 0 && stream.err == nil && !stream.peerDone && stream.unreturned+payload.N < streamWindow/4 {
		socket = stream.waiting
	}
	s.mu.Unlock()
	if socket == nil {
		return
	}
	if n := pump.Offer(socket, payload.Data[:payload.N]); n > 0 {
		payload.N = copy(payload.Data[:], payload.Data[n:payload.N])
		stream.passed.Add(int64(n))
	}
}

// readData passes the framer by, to decrypt into the buffer that is queued.
func (s *Session) readData(header http2.FrameHeader) (err error) {
	if header.StreamID == 0 {
		return errProtocol
	}
	payload := pump.Take()
	payload.N = int(header.Length)
	if _, err := io.ReadFull(s.tls, payload.Data[:payload.N]); err != nil {
		return err
	}
	if header.Flags.Has(http2.FlagDataPadded) {
		if payload.N <= int(payload.Data[0]) {
			return errProtocol
		}
		payload.N = copy(payload.Data[:], payload.Data[1:payload.N-int(payload.Data[0])])
	}
	if s.unreturned += header.Length; s.unreturned >= sessionWindow/2 {
		credit := s.unreturned
		s.unreturned = 0
		s.writeSoon(func() error { return s.writer.WriteWindowUpdate(0, credit) })
	}
	kept := false
	s.passOn(header.StreamID, &payload)
	s.mu.Lock()
	if stream := s.streams[header.StreamID]; stream != nil {
		if stream.unreturned += int(header.Length); stream.unreturned > streamWindow {
			err = errFlowControl
		} else if !stream.peerDone {
			kept = stream.enqueue(payload)
			stream.peerDone = header.Flags.Has(http2.FlagDataEndStream)
		}
		if payload.N > 0 || stream.peerDone {
			stream.changed.Broadcast()
		}
	}
	s.mu.Unlock()
	if !kept {
		payload.Release()
	}
	return err
}

func (s *Session) readControl(header http2.FrameHeader) error {
	frame, err := s.reader.ReadFrameForHeader(header)
	if err != nil {
		return err
	}
	switch f := frame.(type) {
	case *http2.MetaHeadersFrame:
		if s.handle != nil && f.StreamID > s.lastAccepted {
			return s.onRequest(f)
		}
		return s.onHeaders(f)
	case *http2.WindowUpdateFrame:
		return s.onWindowUpdate(f)
	case *http2.RSTStreamFrame:
		s.withStream(f.StreamID, func(stream *Stream) {
			if stream.reset = true; f.ErrCode == http2.ErrCodeRefusedStream {
				stream.failLocked(errFull)
			}
			stream.failLocked(fmt.Errorf("reset by the peer's proxy: %s", f.ErrCode))
		})
	case *http2.SettingsFrame:
		return s.onSettings(f)
	case *http2.PingFrame:
		if data := f.Data; !f.IsAck() {
			s.writeSoon(func() error { return s.writer.WritePing(true, data) })
		}
	case *http2.GoAwayFrame:
		s.onGoAway(f.LastStreamID)
	case *http2.PushPromiseFrame:
		return errProtocol
	}
	return nil
}

// onHeaders takes an answer. A tunnel has no other headers, and no trailers.
func (s *Session) onHeaders(f *http2.MetaHeadersFrame) (err error) {
	s.withStream(f.StreamID, func(stream *Stream) {
		if s.handle != nil || stream.connected() {
			err = http2.StreamError{StreamID: f.StreamID, Code: http2.ErrCodeProtocol}
			return
		}
		if status, _ := strconv.Atoi(f.PseudoValue("status")); stream.status == 0 && status >= http.StatusOK {
			stream.status = status
		}
		stream.peerDone = stream.peerDone || f.StreamEnded()
	})
	return err
}

func (s *Session) onRequest(f *http2.MetaHeadersFrame) error {
	if f.StreamID%2 == 0 {
		return errProtocol
	}
	s.lastAccepted = f.StreamID
	s.mu.Lock()
	defer s.mu.Unlock()
	// A stream counts here until its handler returns, which is later than the
	// peer reckons; hence the slack.
	if len(s.streams) >= 2*maxStreams || s.err != nil {
		return http2.StreamError{StreamID: f.StreamID, Code: http2.ErrCodeRefusedStream}
	}
	stream := s.newStream(f.StreamID)
	stream.Authority, stream.peerDone = f.PseudoValue("authority"), f.StreamEnded()
	isConnect := f.PseudoValue("method") == http.MethodConnect && !f.Truncated
	malformed := stream.Authority == "" || f.PseudoValue("scheme")+f.PseudoValue("path")+f.PseudoValue("protocol") != ""
	s.handlers.Go(func() {
		defer stream.Close()
		defer panics.Contain()
		switch {
		case !isConnect:
			stream.Refuse(http.StatusMethodNotAllowed)
		case malformed:
			stream.Refuse(http.StatusBadRequest)
		default:
			s.handle(stream)
		}
	})
	return nil
}

func (s *Session) onWindowUpdate(f *http2.WindowUpdateFrame) (err error) {
	if f.StreamID != 0 {
		s.withStream(f.StreamID, func(stream *Stream) {
			if stream.window += int64(f.Increment); stream.window > maxWindow {
				err = errFlowControl
			}
		})
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.window <= 0 {
		for _, stream := range s.streams {
			stream.changed.Broadcast()
		}
	}
	if s.window += int64(f.Increment); s.window > maxWindow {
		return errFlowControl
	}
	return nil
}

func (s *Session) onSettings(f *http2.SettingsFrame) error {
	if f.IsAck() {
		return nil
	}
	defer s.writeSoon(s.writer.WriteSettingsAck)
	s.mu.Lock()
	defer s.mu.Unlock()
	return f.ForeachSetting(func(setting http2.Setting) error {
		if err := setting.Valid(); err != nil {
			return err
		}
		switch setting.ID {
		case http2.SettingInitialWindowSize:
			for _, stream := range s.streams {
				stream.window += int64(setting.Val) - s.peer.window
				stream.changed.Broadcast()
			}
			s.peer.window = int64(setting.Val)
		case http2.SettingMaxFrameSize:
			s.peer.frame = int(setting.Val)
		case http2.SettingMaxConcurrentStreams:
			s.peer.streams = int(min(setting.Val, maxStreams))
		}
		return nil
	})
}

func (s *Session) onGoAway(lastHandled uint32) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.draining = true
	s.awaitIdleLocked()
	for id, stream := range s.streams {
		if s.handle == nil && id > lastHandled {
			stream.failLocked(fmt.Errorf("the peer's proxy is going away: %w", errFull))
		}
	}
}
