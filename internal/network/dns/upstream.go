package dns

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"

	"cluster.local/proa/internal/resolvconf"
)

const (
	// upstreamTimeout is below the five seconds after which resolvers ask again.
	upstreamTimeout = 2 * time.Second
	// maxInFlight bounds the sockets that a flood of questions can open.
	maxInFlight = 1024
)

// upstream passes questions to the servers of a resolv.conf.
type upstream struct {
	resolvConf string
	self       []netip.Addr
	inFlight   chan struct{}
}

func newUpstream(resolvConf string, self []netip.Addr) *upstream {
	return &upstream{resolvConf: resolvConf, self: self, inFlight: make(chan struct{}, maxInFlight)}
}

// servers reads the file each time, since it changes as a machine moves.
func (u *upstream) servers() ([]netip.AddrPort, error) {
	var servers []netip.AddrPort
	for _, address := range resolvconf.Read(u.resolvConf).Addresses() {
		if !slices.Contains(u.self, address) {
			servers = append(servers, netip.AddrPortFrom(address, port))
		}
	}
	if len(servers) == 0 {
		return nil, fmt.Errorf("%s names no server", u.resolvConf)
	}
	return servers, nil
}

// exchange asks the servers in turn, which share one timeout between them.
func (u *upstream) exchange(ctx context.Context, network string, query *dns.Msg) (*dns.Msg, error) {
	select {
	case u.inFlight <- struct{}{}:
		defer func() { <-u.inFlight }()
	default:
		return nil, errors.New("too many questions in flight")
	}
	servers, err := u.servers()
	if err != nil {
		return nil, err
	}
	query.Id = dns.Id() // one that the client cannot know
	client := &dns.Client{Net: network, Timeout: upstreamTimeout / time.Duration(len(servers))}
	var reply *dns.Msg
	for _, server := range servers {
		reply, err = ask(ctx, client, server, query)
		if err == nil && reply.Rcode != dns.RcodeServerFailure && reply.Rcode != dns.RcodeRefused {
			break
		}
	}
	return reply, err
}

// ask takes no answer to another question. A server may leave the question out of a complaint.
func ask(ctx context.Context, client *dns.Client, server netip.AddrPort, query *dns.Msg) (*dns.Msg, error) {
	conn, err := client.DialContext(ctx, server.String())
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	reply, _, err := client.ExchangeWithConnContext(ctx, query, conn)
	if err != nil {
		return nil, err
	}
	same := func(a, b dns.Question) bool {
		return strings.EqualFold(a.Name, b.Name) && a.Qtype == b.Qtype && a.Qclass == b.Qclass
	}
	if !slices.EqualFunc(reply.Question, query.Question, same) && len(reply.Question)+len(recordsOf(reply)) > 0 {
		return nil, fmt.Errorf("%s answered another question", server)
	}
	return reply, nil
}
