package l4

import (
	"errors"
	"net"
	"net/netip"
	"strings"
	"syscall"
	"time"

	"golang.org/x/net/dns/dnsmessage"
	"golang.org/x/sys/unix"

	"cluster.local/proa/internal/mesh/capture"
	"cluster.local/proa/internal/panics"
)

const (
	maxQuery       = 1232
	maxAnswer      = 4096
	maxForwarded   = 64 // queries of one pod at a time
	forwardTimeout = 5 * time.Second
	entryTTL       = 5 // seconds, as in the cluster's DNS
)

// udp opens a socket in the pod, past its capture. A successor binds the same
// address, and both proxies answer until the old one ends.
func (p *pod) udp(address netip.AddrPort) (*net.UDPConn, error) {
	leave, err := p.ns.enter()
	if err != nil {
		return nil, err
	}
	defer leave()
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) error {
		return withFD(raw, func(fd int) error {
			return errors.Join(p.ns.mark(fd),
				unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEPORT, int(address.Port()))) // but not for a port of the kernel's choice
		})
	}}
	conn, err := config.ListenPacket(p.ctx, "udp4", address.String())
	if err != nil {
		return nil, err
	}
	return conn.(*net.UDPConn), nil
}

// serveNames answers the pod's queries for ServiceEntries' hosts, and passes the
// others on to the cluster's DNS, until the socket is closed.
func (p *pod) serveNames() {
	forwarding := make(chan struct{}, maxForwarded)
	for buffer := make([]byte, maxQuery); ; {
		n, client, err := p.names.ReadFromUDPAddrPort(buffer)
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			continue
		}
		forwarding <- struct{}{}
		go func(query []byte) {
			defer func() { <-forwarding }()
			defer panics.Contain()
			answer := p.answer(query)
			if answer == nil {
				answer = p.forward(query)
			}
			if answer != nil {
				_, _ = p.names.WriteToUDPAddrPort(answer, client) // the client asks again
			}
		}(append([]byte(nil), buffer[:n]...))
	}
}

// answer returns nil unless the query is for an entry's host.
func (p *pod) answer(query []byte) []byte {
	var parser dnsmessage.Parser
	header, headerErr := parser.Start(query)
	question, err := parser.Question()
	if headerErr != nil || err != nil || question.Type != dnsmessage.TypeA && question.Type != dnsmessage.TypeAAAA {
		return nil
	}
	p.proxy.mu.RLock()
	name := strings.ToLower(strings.TrimSuffix(question.Name.String(), "."))
	entry := p.proxy.sidecar.closerEntry(p.proxy.directory.entryNamed(name, p.described), name, p.described)
	p.proxy.mu.RUnlock()
	if entry == nil {
		return nil
	}
	header.Response, header.Authoritative, header.RecursionAvailable, header.AuthenticData = true, true, true, false
	reply := dnsmessage.Message{Header: header, Questions: []dnsmessage.Question{question}}
	for _, address := range entry.Addresses {
		if question.Type == dnsmessage.TypeA && len(address.Address) == net.IPv4len {
			reply.Answers = append(reply.Answers, dnsmessage.Resource{
				Header: dnsmessage.ResourceHeader{Name: question.Name, Class: dnsmessage.ClassINET, TTL: entryTTL},
				Body:   &dnsmessage.AResource{A: [4]byte(address.Address)},
			})
		}
	}
	packed, _ := reply.Pack() // what was parsed can be packed
	return packed
}

// forward returns nil if no answer came.
func (p *pod) forward(query []byte) []byte {
	conn, err := p.udp(netip.AddrPortFrom(p.ns.address, 0))
	if err != nil {
		return nil
	}
	defer conn.Close()
	server := netip.AddrPortFrom(p.proxy.cfg.DNS, capture.DNSServerPort)
	_, err = conn.WriteToUDPAddrPort(query, server)
	answer := make([]byte, maxAnswer)
	for err = errors.Join(err, conn.SetReadDeadline(time.Now().Add(forwardTimeout))); err == nil; {
		var n int
		var from netip.AddrPort
		if n, from, err = conn.ReadFromUDPAddrPort(answer); err == nil && from == server {
			return answer[:n]
		}
	}
	return nil
}
