// Package hbone carries TCP connections as HTTP/2 CONNECT streams over mutual
// TLS, as Istio's ambient mesh does.
//
// It speaks only that much of HTTP/2, straight on the framer, so that bytes
// take the shortest way:
//
//	socket -> Stream.upload -> Session.write -> TLS
//	TLS -> Session.readData -> the stream's queue -> Stream.download -> socket
//	TLS -> Session.readData -> socket, for a small frame that it takes at once
//
// A session's reader never waits for a socket or for the writer, so a stalled
// stream holds up no other. A stream's queue is bounded by its window, and an
// idle stream holds no buffer.
package hbone

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"cluster.local/proa/internal/mesh/pump"
)

const (
	streamWindow  = 4 << 20
	sessionWindow = 1 << 30 // refilled on receipt, so that only streams' windows hold data back
	maxStreams    = 1000
	maxHeaderList = 16 << 10
	// maxQueuedControl bounds the replies owed to a peer that does not read.
	maxQueuedControl = 4 * maxStreams

	handshakeTimeout = 10 * time.Second
	idleTimeout      = 100 * time.Second
	// drainedTimeout replaces it in a session that takes no more streams.
	drainedTimeout = time.Second

	// HTTP/2's own figures.
	frameHeaderLen  = 9
	defaultWindow   = 65535
	defaultMaxFrame = 16 << 10
	headerTableSize = 4096
	maxWindow       = 1<<31 - 1
)

var errIdle = errors.New("the tunnel was idle")

// A Session is one TLS connection and its streams.
type Session struct {
	transport *transport
	tls       *tls.Conn
	handle    func(*Stream) // nil on the client's side
	handlers  sync.WaitGroup
	control   atomic.Int32 // frames that writeSoon has yet to write

	// Owned by the reader.
	reader       *http2.Framer
	unreturned   uint32 // of the session's window
	lastAccepted uint32

	// Taken before mu.
	writeMu  sync.Mutex
	writer   *http2.Framer
	encoder  *hpack.Encoder
	block    bytes.Buffer
	gathered pump.Buffer // small frames, which precede whatever is written next

	mu       sync.Mutex
	streams  map[uint32]*Stream
	nextID   uint32
	window   int64 // what may still be sent
	peer     limits
	draining bool // no new streams
	idle     *time.Timer
	err      error // why the session ended
}

// limits are a peer's settings.
type limits struct {
	window  int64
	frame   int
	streams int
}

func newSession(conn Socket, secure func(net.Conn, *tls.Config) *tls.Conn, config *tls.Config) (*Session, error) {
	socket, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	s := &Session{
		transport: &transport{Conn: conn, socket: socket, source: pump.Source{Socket: socket}},
		streams:   map[uint32]*Stream{},
		nextID:    1,
		window:    defaultWindow,
		peer:      limits{window: defaultWindow, frame: defaultMaxFrame, streams: maxStreams},
	}
	s.tls = secure(s.transport, config)
	s.writer, s.encoder = http2.NewFramer(s.tls, nil), hpack.NewEncoder(&s.block)
	s.encoder.SetMaxDynamicTableSize(0) // suits every peer's setting
	s.reader = http2.NewFramer(nil, s.tls)
	s.reader.SetMaxReadFrameSize(pump.BufferSize)
	s.reader.MaxHeaderListSize = maxHeaderList
	s.reader.ReadMetaHeaders = hpack.NewDecoder(headerTableSize, nil)
	return s, nil
}

// Dial starts the client's side of a session on conn, which it then owns. The
// session ends with ctx, or after it has been idle for a while.
func Dial(ctx context.Context, conn Socket, config *tls.Config) (*Session, error) {
	s, err := newSession(conn, tls.Client, config)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { s.fail(context.Cause(ctx)) })
	if err := s.handshake(); err != nil {
		stop()
		return nil, err
	}
	s.idle = time.AfterFunc(idleTimeout, s.closeIfIdle)
	go func() {
		defer stop()
		defer s.idle.Stop()
		s.fail(s.read())
	}()
	return s, nil
}

// Serve is the server's side. It calls handle in a goroutine for each stream,
// and closes the stream afterwards. It returns when the session has ended and
// the handlers have returned, with an error only if the handshake failed.
// Once retiring ends, the client is asked to take its new streams elsewhere.
func Serve(ctx, retiring context.Context, conn Socket, config *tls.Config, handle func(*Stream)) error {
	s, err := newSession(conn, tls.Server, config)
	if err != nil {
		return err
	}
	s.handle = handle
	defer context.AfterFunc(ctx, func() { s.fail(context.Cause(ctx)) })()
	if err := s.handshake(); err != nil {
		return err
	}
	defer context.AfterFunc(retiring, func() {
		_ = s.write(func() error { return s.writer.WriteGoAway(math.MaxInt32, http2.ErrCodeNo, nil) }) // the session has the error
	})()
	s.fail(s.read())
	s.handlers.Wait()
	return nil
}

func (s *Session) handshake() error {
	err := s.transport.SetDeadline(time.Now().Add(handshakeTimeout))
	if err == nil {
		err = s.exchangeSettings()
	}
	if err == nil {
		err = s.transport.SetDeadline(time.Time{})
	}
	if err != nil {
		s.fail(err)
		return fmt.Errorf("tunnel handshake: %w", err)
	}
	return nil
}

func (s *Session) exchangeSettings() error {
	if err := s.tls.Handshake(); err != nil {
		return err
	}
	var opening bytes.Buffer
	if s.handle == nil {
		opening.WriteString(http2.ClientPreface)
	}
	framer := http2.NewFramer(&opening, nil)
	if err := errors.Join(framer.WriteSettings(
		http2.Setting{ID: http2.SettingEnablePush},
		http2.Setting{ID: http2.SettingInitialWindowSize, Val: streamWindow},
		http2.Setting{ID: http2.SettingMaxFrameSize, Val: pump.BufferSize},
		http2.Setting{ID: http2.SettingMaxConcurrentStreams, Val: maxStreams},
		http2.Setting{ID: http2.SettingMaxHeaderListSize, Val: maxHeaderList},
	), framer.WriteWindowUpdate(0, sessionWindow-defaultWindow)); err != nil {
		return err
	}
	if _, err := s.tls.Write(opening.Bytes()); err != nil {
		return err
	}
	if s.handle != nil {
		preface := make([]byte, len(http2.ClientPreface))
		if _, err := io.ReadFull(s.tls, preface); err != nil {
			return err
		} else if string(preface) != http2.ClientPreface {
			return errors.New("the peer does not speak HTTP/2")
		}
	}
	frame, err := s.reader.ReadFrame()
	if err != nil {
		return err
	}
	if settings, ok := frame.(*http2.SettingsFrame); ok {
		return s.onSettings(settings)
	}
	return http2.ConnectionError(http2.ErrCodeProtocol)
}

// fail ends the session. Its streams still deliver what they have received.
func (s *Session) fail(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err != nil {
		return
	}
	s.err = fmt.Errorf("tunnel closed: %w", err)
	s.transport.Close()
	for _, stream := range s.streams {
		stream.failLocked(s.err)
	}
}

// awaitIdleLocked starts the wait that ends a client's session without streams.
func (s *Session) awaitIdleLocked() {
	switch {
	case len(s.streams) > 0 || s.idle == nil || s.err != nil:
	case s.draining:
		s.idle.Reset(drainedTimeout)
	default:
		s.idle.Reset(idleTimeout)
	}
}

func (s *Session) closeIfIdle() {
	s.mu.Lock()
	idle := len(s.streams) == 0
	s.draining = s.draining || idle
	s.mu.Unlock()
	if idle {
		s.fail(errIdle)
	}
}

func (s *Session) ended() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.err != nil
}
