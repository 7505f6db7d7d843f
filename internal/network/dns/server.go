// Package dns is the cluster's name server.
//
// It answers for the cluster's domain as the Kubernetes DNS specification says,
// straight from the informers' caches, and passes other questions to the node's
// own name servers. It listens only once the caches have loaded, so it never
// denies a name for want of having heard of it.
package dns

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"

	"cluster.local/proa/internal/doorman"
	"cluster.local/proa/internal/network/podnet"
	"cluster.local/proa/internal/panics"
)

const (
	port = 53
	// maxUDPSize is the largest datagram that is read, and offered by EDNS.
	maxUDPSize = 1232
)

// Config describes the name server.
type Config struct {
	Addresses  []netip.Addr // Run adds them to the node's loopback link
	Domain     string       // such as cluster.local
	ResolvConf string       // the file that names the upstream servers
}

// A Server answers over UDP and TCP.
type Server struct {
	addresses []netip.Addr
	zone      *zone
	upstream  *upstream
	cache     memory
	ready     chan struct{}
	log       *slog.Logger
}

// New registers the informers that Run reads.
func New(cfg Config, factory informers.SharedInformerFactory, log *slog.Logger) *Server {
	return &Server{
		addresses: cfg.Addresses,
		zone:      newZone(cfg.Domain, cfg.Addresses, factory),
		upstream:  newUpstream(cfg.ResolvConf, cfg.Addresses),
		ready:     make(chan struct{}),
		log:       log,
	}
}

// Ready is closed once questions are answered.
func (s *Server) Ready() <-chan struct{} { return s.ready }

// Run serves until ctx ends.
func (s *Server) Run(ctx context.Context) error {
	if !cache.WaitFor(ctx, "", s.zone.services.HasSyncedChecker(), s.zone.slices.Informer.HasSyncedChecker()) {
		return nil
	}
	var servers []*dns.Server
	for _, address := range s.addresses {
		if err := podnet.AddNodeAddress(address); err != nil {
			return fmt.Errorf("cluster DNS: %w", err)
		}
		at := netip.AddrPortFrom(address, port)
		udp, udpErr := net.ListenUDP("udp", net.UDPAddrFromAddrPort(at))
		if udpErr == nil {
			defer udp.Close()
		}
		tcp, tcpErr := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(at))
		if tcpErr == nil {
			defer tcp.Close()
		}
		if err := cmp.Or(udpErr, tcpErr); err != nil {
			return fmt.Errorf("cluster DNS: %w; stop the name server that listens on all addresses", err)
		}
		// A read of UDP that times out only wakes the process.
		servers = append(servers, &dns.Server{Net: "udp", PacketConn: udp, UDPSize: maxUDPSize, ReadTimeout: time.Hour}, &dns.Server{Net: "tcp", Listener: doorman.Guard(tcp, doorman.Some)})
	}
	close(s.ready)

	group, ctx := errgroup.WithContext(ctx)
	for _, server := range servers {
		group.Go(func() error { return s.serve(ctx, server) })
	}
	return group.Wait()
}

func (s *Server) serve(ctx context.Context, server *dns.Server) error {
	server.Handler = dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		defer panics.Contain()
		if err := w.WriteMsg(fit(s.answer(ctx, server.Net, query), query, server.Net)); err != nil {
			s.log.Debug("DNS reply not sent", "client", w.RemoteAddr(), "err", err)
		}
	})
	server.NotifyStartedFunc = func() {
		context.AfterFunc(ctx, func() { _ = server.Shutdown() })
	}
	if err := server.ActivateAndServe(); err != nil && ctx.Err() == nil {
		return fmt.Errorf("cluster DNS over %s: %w", server.Net, err)
	}
	return nil
}

func (s *Server) answer(ctx context.Context, network string, query *dns.Msg) *dns.Msg {
	if code := objection(query); code != dns.RcodeSuccess {
		return new(dns.Msg).SetRcode(query, code)
	}
	reply, open := s.zone.answer(query)
	if open == "" {
		return reply
	}
	// The question, or the end of a chain of aliases, lies outside the cluster.
	// The reply is remembered for all, so no client's options or wish for no recursion go with it.
	onward := new(dns.Msg).SetQuestion(open, query.Question[0].Qtype)
	onward.CheckingDisabled, onward.AuthenticatedData = query.CheckingDisabled, query.AuthenticatedData
	if edns := query.IsEdns0(); edns != nil {
		onward.SetEdns0(maxUDPSize, edns.Do())
	}
	outside, err := s.cache.recall(onward, time.Now(), func() (*dns.Msg, error) { return s.upstream.exchange(ctx, network, onward) })
	if err != nil {
		s.log.Debug("upstream DNS failed", "name", open, "err", err)
		reply.Rcode = dns.RcodeServerFailure
		return reply
	}
	if len(reply.Answer) == 0 {
		outside.Id, outside.Question, outside.RecursionDesired = query.Id, query.Question, query.RecursionDesired
		return outside
	}
	reply.Answer, reply.Truncated = append(reply.Answer, outside.Answer...), outside.Truncated
	reply.Rcode, reply.Ns = outside.Rcode, outside.Ns // A chain has the fate of its last name.
	return reply
}

// objection returns the code for a query that is not served.
func objection(query *dns.Msg) int {
	if query.Opcode != dns.OpcodeQuery || len(query.Question) != 1 {
		return dns.RcodeNotImplemented
	}
	switch q, edns := query.Question[0], query.IsEdns0(); {
	case edns != nil && edns.Version() > 0:
		return dns.RcodeBadVers
	case q.Qclass != dns.ClassINET && q.Qclass != dns.ClassANY, q.Qtype == dns.TypeAXFR, q.Qtype == dns.TypeIXFR:
		return dns.RcodeRefused
	}
	return dns.RcodeSuccess
}

// fit trims a reply to what the client can receive.
func fit(reply, query *dns.Msg, network string) *dns.Msg {
	size := dns.MinMsgSize
	if edns := query.IsEdns0(); edns != nil {
		size = min(int(edns.UDPSize()), maxUDPSize)
		if reply.IsEdns0() == nil {
			reply.SetEdns0(maxUDPSize, edns.Do())
		}
	}
	if network == "tcp" {
		size = dns.MaxMsgSize
	}
	reply.Truncate(size)
	return reply
}
