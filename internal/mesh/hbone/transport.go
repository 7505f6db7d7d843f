package hbone

import (
	"net"
	"sync"
	"syscall"

	"cluster.local/proa/internal/mesh/pump"
)

// transport lies under TLS, and moves many records with each system call.
type transport struct {
	net.Conn
	socket syscall.RawConn

	// Owned by the reader.
	source   pump.Source
	received pump.Buffer
	consumed int

	mu   sync.Mutex
	held *[]byte
}

func (t *transport) Read(p []byte) (n int, err error) {
	if t.received.N == 0 {
		if t.received, err = t.source.Read(0, pump.BufferSize); err != nil {
			return 0, err
		}
	}
	n = copy(p, t.received.Data[t.consumed:t.received.N])
	if t.consumed += n; t.consumed == t.received.N {
		t.received.Release()
		t.received, t.consumed = pump.Buffer{}, 0
	}
	return n, nil
}

var batches = sync.Pool{New: func() any { return new(make([]byte, 0, pump.BufferSize+1024)) }}

// hold keeps records back until flush.
func (t *transport) hold() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.held = batches.Get().(*[]byte)
}

func (t *transport) Write(record []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.held == nil {
		return pump.Write(t.socket, record)
	}
	*t.held = append(*t.held, record...)
	return len(record), nil
}

func (t *transport) flush() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	_, err := pump.Write(t.socket, *t.held)
	*t.held = (*t.held)[:0]
	batches.Put(t.held)
	t.held = nil
	return err
}
