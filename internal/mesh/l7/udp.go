package l7

import (
	"errors"
	"net"
	"net/netip"
	"sync"
	"time"
)

const (
	maxDatagram = 64 << 10
	maxFlows    = 1024
	flowTimeout = time.Minute
)

// relayDatagrams gives each client a socket of its own towards one endpoint,
// until that has been silent for flowTimeout.
func (l *listener) relayDatagrams(socket *net.UDPConn) {
	var mu sync.Mutex
	var replies sync.WaitGroup
	flows := map[netip.AddrPort]net.Conn{}
	buf := make([]byte, maxDatagram)
	for {
		n, client, err := socket.ReadFromUDPAddrPort(buf)
		if errors.Is(err, net.ErrClosed) {
			break
		}
		mu.Lock()
		flow := flows[client]
		if err == nil && flow == nil && len(flows) < maxFlows {
			if flow = l.dialUDP(client, addressOf(socket.LocalAddr())); flow != nil {
				flows[client] = flow
				replies.Go(func() {
					relayReplies(socket, client, flow)
					mu.Lock()
					defer mu.Unlock()
					delete(flows, client)
				})
			}
		}
		mu.Unlock()
		if flow != nil {
			_, _ = flow.Write(buf[:n])
		}
	}
	mu.Lock()
	for _, flow := range flows {
		flow.Close()
	}
	mu.Unlock()
	replies.Wait()
}

func (l *listener) dialUDP(client, local netip.AddrPort) net.Conn {
	c := &connection{Peer: Peer{Source: client, Destination: local}, sourceIP: client.Addr().String()}
	ch := l.table.Load().choose(local, "")
	if ch == nil || !ch.policy.Admits(new(c.subject())) {
		return nil
	}
	cl := c.clusterOf(ch.backends.pick())
	if cl == nil {
		return nil
	}
	e := cl.pick(c, cl.sourceKey(c), nil)
	if e == nil {
		return nil
	}
	flow, _ := net.Dial("udp", e.Address)
	return flow
}

func relayReplies(socket *net.UDPConn, client netip.AddrPort, flow net.Conn) {
	defer flow.Close()
	buf := make([]byte, maxDatagram)
	for {
		_ = flow.SetReadDeadline(time.Now().Add(flowTimeout))
		n, err := flow.Read(buf)
		if err != nil {
			return
		}
		_, _ = socket.WriteToUDPAddrPort(buf[:n], client)
	}
}
