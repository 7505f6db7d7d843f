// Package lifeline makes TCP connections that soon notice a machine that has
// vanished. The kernel does the watching, so a peer that is merely busy is not
// taken for lost.
package lifeline

import (
	"context"
	"errors"
	"net"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A Patience is how long a peer's kernel may be silent.
type Patience time.Duration

const (
	// Brief is for a connection that another server can take over.
	Brief = Patience(3 * time.Second)
	// Long is for one whose loss ends users' sessions.
	Long = Patience(10 * time.Second)
)

// Dial connects. It has the form of net.Dialer's DialContext.
func (p Patience) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	dialer := net.Dialer{
		Timeout:         time.Duration(Brief),
		KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: time.Duration(p) / 3, Interval: time.Second},
		Control: func(_, _ string, raw syscall.RawConn) (err error) {
			controlErr := raw.Control(func(fd uintptr) {
				err = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(time.Duration(p).Milliseconds()))
			})
			return errors.Join(controlErr, err)
		},
	}
	return dialer.DialContext(ctx, network, address)
}

// stagger is how long one address has to itself before the next is tried beside it.
const stagger = 250 * time.Millisecond

// First returns the first connection that dial makes to any of the addresses,
// which it tries in order, and its address.
func First(ctx context.Context, addresses []string, dial func(context.Context, string) (net.Conn, error)) (net.Conn, string, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type result struct {
		conn    net.Conn
		address string
		err     error
	}
	results, err := make(chan result), errors.New("there is no address to try")
	for open := 0; open > 0 || len(addresses) > 0; {
		var next <-chan time.Time
		if len(addresses) > 0 {
			r := result{address: addresses[0]}
			go func() {
				r.conn, r.err = dial(ctx, r.address)
				select {
				case results <- r:
				case <-ctx.Done():
					if r.err == nil {
						r.conn.Close()
					}
				}
			}()
			addresses, open, next = addresses[1:], open+1, time.After(stagger)
		}
		select {
		case r := <-results:
			if open, err = open-1, r.err; err == nil {
				return r.conn, r.address, nil
			}
		case <-next:
		case <-ctx.Done():
			return nil, "", ctx.Err()
		}
	}
	return nil, "", err
}
