package grid

import (
	"context"
	"encoding/binary"
	"io"
	"math"
	"runtime"
	"sync"
	"time"
)

// A frame is an op (1 byte), the length of its payload (3) and an ID (8).
const headerSize = 12

type op uint8

// The ops, and their payloads. Their numbers are part of the protocol.
const (
	opCall   op = iota + 1 // a head, and the request
	opOpen                 // a head
	opReply                // the response; empty where it accepts a stream
	opFail                 // an error, which ends the call or the stream for both
	opData                 // a stream's bytes
	opEnd                  // the sender writes no more
	opClose                // nor does it read any more
	opCredit               // how many more bytes the sender has room for
	opPing
	opPong
)

const (
	// MaxMessage bounds a call's request, and its response. More belongs in a stream.
	MaxMessage = 1 << 20
	maxPayload = MaxMessage + 1<<10
	// maxBacklog is how much may wait in the outbox before streams have to.
	maxBacklog = 256 << 10
	// maxUnread is how much may wait there before a peer that asks for more is given up.
	maxUnread = 64 << 20
)

// A head addresses a call or a stream: the handler (2 bytes), the milliseconds
// left to it or zero (4), the subroute's length (1) and the subroute.
type head struct {
	route
	timeout time.Duration
}

const fixedHeadSize = 7

func encodeHead(ctx context.Context, to route) []byte {
	var left int64
	if deadline, ok := ctx.Deadline(); ok {
		left = min(max(time.Until(deadline).Milliseconds(), 0)+1, math.MaxUint32)
	}
	out := binary.BigEndian.AppendUint16(make([]byte, 0, fixedHeadSize+len(to.subroute)), uint16(to.handler))
	out = binary.BigEndian.AppendUint32(out, uint32(left))
	return append(append(out, byte(len(to.subroute))), to.subroute...)
}

func decodeHead(payload []byte) (h head, rest []byte, ok bool) {
	if len(payload) < fixedHeadSize || len(payload) < fixedHeadSize+int(payload[6]) {
		return h, nil, false
	}
	end := fixedHeadSize + int(payload[6])
	h.route = route{HandlerID(binary.BigEndian.Uint16(payload)), string(payload[fixedHeadSize:end])}
	h.timeout = time.Duration(binary.BigEndian.Uint32(payload[2:])) * time.Millisecond
	return h, payload[end:], true
}

// An outbox gathers frames while the last write is under way, so that a busy
// connection makes few large writes and an idle one makes each at once.
type outbox struct {
	wake chan struct{}

	mu      sync.Mutex
	pending *[]byte       // from batches, or nil
	taken   chan struct{} // closed and replaced when a full batch leaves
}

var batches = sync.Pool{New: func() any { return new([]byte) }}

// post queues a frame. It never waits, so the reader may call it.
func (o *outbox) post(what op, id uint64, payload ...[]byte) {
	size := 0
	for _, part := range payload {
		size += len(part)
	}
	o.mu.Lock()
	if o.pending == nil {
		o.pending = batches.Get().(*[]byte)
	}
	batch := binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint32(*o.pending, uint32(what)<<24|uint32(size)), id)
	for _, part := range payload {
		batch = append(batch, part...)
	}
	*o.pending = batch
	o.mu.Unlock()
	signal(o.wake)
}

// full returns nil if there is room, and otherwise a channel that closes when there may be.
func (o *outbox) full() <-chan struct{} {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.pending != nil && len(*o.pending) >= maxBacklog {
		return o.taken
	}
	return nil
}

func (o *outbox) size() int {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.pending == nil {
		return 0
	}
	return len(*o.pending)
}

func (o *outbox) take() *[]byte {
	o.mu.Lock()
	defer o.mu.Unlock()
	batch := o.pending
	if o.pending = nil; batch != nil && len(*batch) >= maxBacklog {
		close(o.taken)
		o.taken = make(chan struct{})
	}
	return batch
}

// drain writes until that fails, or until ctx has ended and nothing is left.
func (o *outbox) drain(ctx context.Context, to io.Writer) error {
	for ended := false; !ended; {
		select {
		case <-o.wake:
			runtime.Gosched() // lets those who are about to post share this write
		case <-ctx.Done():
			ended = true
		}
		if batch := o.take(); batch != nil {
			_, err := to.Write(*batch)
			*batch = (*batch)[:0]
			if batches.Put(batch); err != nil {
				return err
			}
		}
	}
	return ctx.Err()
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
