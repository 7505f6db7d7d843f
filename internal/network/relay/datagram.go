package relay

import (
	"context"
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"cluster.local/proa/internal/netns"
)

const (
	largestDatagram = 65535
	mostFlows       = 2048
	flowIdle        = time.Minute
	dnsFlowIdle     = 5 * time.Second
)

type flowKey struct{ client, wanted netip.AddrPort }

// A flow is a pair of connected sockets: near poses as the wanted address to the
// client, and from then on receives its datagrams; far is the host's.
type flow struct {
	near, far net.Conn
	idle      time.Duration
}

// serveDatagrams receives the first datagrams of each flow.
func (r *Relay) serveDatagrams(ctx context.Context, socket *net.UDPConn) {
	var mu sync.Mutex
	flows := map[flowKey]*flow{}
	data, control := make([]byte, largestDatagram), make([]byte, 128)
	for {
		n, controlLen, _, client, err := socket.ReadMsgUDPAddrPort(data, control)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		wanted, ok := originalDestination(control[:controlLen])
		if err != nil || !ok {
			continue
		}
		key := flowKey{client, wanted}
		mu.Lock()
		f, full := flows[key], len(flows) >= mostFlows
		mu.Unlock()
		if f == nil {
			if full {
				continue
			}
			if f, err = r.openFlow(ctx, key); err != nil {
				continue // dropped, as a router would
			}
			mu.Lock()
			flows[key] = f
			mu.Unlock()
			go func() {
				f.run()
				mu.Lock()
				defer mu.Unlock()
				delete(flows, key)
			}()
		}
		_, _ = f.far.Write(data[:n]) // datagrams may be lost
	}
}

func (r *Relay) openFlow(ctx context.Context, key flowKey) (f *flow, err error) {
	f = &flow{idle: flowIdle}
	if key.wanted.Port() == 53 {
		f.idle = dnsFlowIdle
	}
	if f.far, err = r.dialOutside(ctx, "udp", key.wanted); err != nil {
		return nil, err
	}
	err = netns.DoFile(r.cfg.Switch, func() (err error) {
		dialer := net.Dialer{LocalAddr: net.UDPAddrFromAddrPort(key.wanted), Control: makeTransparent}
		f.near, err = dialer.DialContext(ctx, "udp"+familyOf(key.client.Addr()).version, key.client.String())
		return err
	})
	if err != nil {
		f.far.Close()
		return nil, err
	}
	return f, nil
}

// run copies datagrams both ways until there has been none for a while.
func (f *flow) run() {
	end := func() {
		f.near.Close()
		f.far.Close()
	}
	timer := time.AfterFunc(f.idle, end)
	pour := func(to, from net.Conn) {
		defer end()
		for data := make([]byte, largestDatagram); ; {
			n, err := from.Read(data)
			if err != nil {
				return
			}
			timer.Reset(f.idle)
			_, _ = to.Write(data[:n]) // datagrams may be lost
		}
	}
	go pour(f.near, f.far)
	pour(f.far, f.near)
}

func originalDestination(control []byte) (netip.AddrPort, bool) {
	messages, _ := unix.ParseSocketControlMessage(control)
	for _, m := range messages {
		if m.Header.Level == unix.SOL_IP && m.Header.Type == unix.IP_ORIGDSTADDR && len(m.Data) >= unix.SizeofSockaddrInet4 {
			return netip.AddrPortFrom(netip.AddrFrom4([4]byte(m.Data[4:8])), binary.BigEndian.Uint16(m.Data[2:4])), true
		}
		if m.Header.Level == unix.SOL_IPV6 && m.Header.Type == unix.IPV6_ORIGDSTADDR && len(m.Data) >= unix.SizeofSockaddrInet6 {
			return netip.AddrPortFrom(netip.AddrFrom16([16]byte(m.Data[8:24])), binary.BigEndian.Uint16(m.Data[2:4])), true
		}
	}
	return netip.AddrPort{}, false
}
