package keeper

import (
	"encoding/binary"
	"slices"
	"time"

	"cluster.local/proa/internal/node/wire"
)

// stallLimit is how long an attached client may hold up a container's output.
const stallLimit = 10 * time.Second

// relay copies standard output (1) or error (2) to the log and to whoever is attached.
func (t *task) relay(i int) {
	lines := lineEncoder{stream: streamNames[i]}
	kind := stdoutData
	if i == 2 {
		kind = stderrData
	}
	wire.Relay(t.streams[i], func(data []byte) {
		t.log.write(lines.encode(time.Now(), data))
		t.mu.Lock()
		attached := t.attached
		t.mu.Unlock()
		for _, conn := range attached {
			if conn.SetWriteDeadline(time.Now().Add(stallLimit)) != nil || conn.Send(kind, data) != nil {
				conn.Close()
			}
			_ = conn.SetWriteDeadline(time.Time{}) // fails only if it is closed
		}
	})
	t.log.write(lines.flush(time.Now()))
}

// attach connects a client to the task's streams, until either ends.
func (t *task) attach(conn *wire.Conn) error {
	t.mu.Lock()
	err := conn.Send(doneReply, nil) // under the lock, so that it precedes all output
	t.attached = append(slices.Clone(t.attached), conn)
	t.mu.Unlock()
	defer func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.attached = slices.DeleteFunc(slices.Clone(t.attached), func(c *wire.Conn) bool { return c == conn })
	}()
	gone := make(chan struct{})
	go func() {
		defer close(gone)
		t.feed(conn)
	}()
	select {
	case <-t.done:
	case <-gone:
	}
	return err
}

// feed passes on a client's input until it hangs up.
func (t *task) feed(conn *wire.Conn) {
	stdin, gaveInput := t.streams[0], false
	for {
		m, err := conn.Receive()
		switch {
		case err != nil:
			if gaveInput {
				t.endInput(true)
			}
			return
		case m.Kind == stdinData && t.Stdin:
			gaveInput = true
			_, _ = stdin.Write(m.Data) // input that the container cannot take is dropped
		case m.Kind == stdinEnd:
			gaveInput = false
			t.endInput(false)
		case m.Kind == resizeData && t.TTY && len(m.Data) == 4:
			wire.Resize(stdin, binary.NativeEndian.Uint16(m.Data), binary.NativeEndian.Uint16(m.Data[2:]))
		}
	}
}

// endInput gives a StdinOnce container its end of file. A terminal is also the
// output, so it is closed, which hangs it up, only when the client has gone.
func (t *task) endInput(clientGone bool) {
	const endOfTransmission = 4
	switch {
	case !t.Stdin || !t.StdinOnce:
	case t.TTY && !clientGone:
		_, _ = t.streams[0].Write([]byte{endOfTransmission})
	default:
		t.streams[0].Close()
	}
}
