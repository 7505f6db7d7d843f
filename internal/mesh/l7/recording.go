package l7

import (
	"bytes"
	"errors"
	"io"
	"sync"
	"sync/atomic"
)

const (
	// smallBody is the size up to which a body is read before it is forwarded.
	smallBody = 16 << 10
	// maxRecorded is the size up to which a body can be retried and mirrored.
	maxRecorded = 1 << 20
)

// recording passes a request's body on as it arrives, and keeps it for another
// attempt. An abandoned attempt may still be reading. Nil is no body.
type recording struct {
	from  io.Reader
	limit int
	// complete is given a body that has ended within the limit.
	complete func(body []byte)
	total    atomic.Int64

	reading sync.Mutex // held while waiting for the client

	mu   sync.Mutex
	kept []byte
	err  error
}

// record takes the request's body over, and sees to its mirrors.
func (r *request) record(mirrors []mirror) (*recording, error) {
	complete := r.mirror(mirrors)
	if r.body == nil {
		complete(nil)
		return nil, nil
	}
	if r.proceed != nil {
		r.proceed()
	}
	rec := &recording{from: r.body, complete: complete}
	r.received = &rec.total
	if len(mirrors) > 0 || r.rule.Retry != nil && r.rule.Retry.Attempts > 0 {
		rec.limit = maxRecorded
	}
	if r.length > 0 && r.length <= smallBody {
		rec.kept, rec.err = make([]byte, r.length), io.EOF
		if _, err := io.ReadFull(r.body, rec.kept); err != nil {
			return nil, errBody
		}
		rec.total.Store(r.length)
		complete(rec.kept)
	}
	return rec, nil
}

func (rec *recording) replayable() bool {
	if rec == nil {
		return true
	}
	rec.mu.Lock()
	defer rec.mu.Unlock()
	return int64(len(rec.kept)) == rec.total.Load()
}

// open returns the body from its start, and whether all of it is at hand and small.
func (rec *recording) open() (body io.Reader, whole bool) {
	if rec == nil {
		return nil, true
	}
	rec.mu.Lock()
	defer rec.mu.Unlock()
	if errors.Is(rec.err, io.EOF) && int64(len(rec.kept)) == rec.total.Load() {
		return bytes.NewReader(rec.kept), len(rec.kept) <= smallBody
	}
	return &playback{recording: rec}, false
}

type playback struct {
	*recording
	offset int64
}

func (p *playback) Read(b []byte) (int, error) {
	if n, err := p.replay(b); n > 0 || err != nil {
		return n, err
	}
	p.reading.Lock()
	defer p.reading.Unlock()
	if n, err := p.replay(b); n > 0 || err != nil {
		return n, err
	}
	n, err := p.from.Read(b)
	if err != nil && !errors.Is(err, io.EOF) {
		err = errBody
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.offset, p.err = p.total.Add(int64(n)), err
	if p.offset <= int64(p.limit) {
		if p.kept = append(p.kept, b[:n]...); errors.Is(err, io.EOF) {
			p.complete(p.kept)
		}
	}
	return n, err
}

// replay returns what is known already, or nothing if the client must be awaited.
func (p *playback) replay(b []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.offset < int64(len(p.kept)):
		n := copy(b, p.kept[p.offset:])
		p.offset += int64(n)
		return n, nil
	case p.offset < p.total.Load():
		return 0, errBody
	}
	return 0, p.err
}
