package dns

import (
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/miekg/dns"
)

const (
	// longestMemory is short, as in other clusters, so that a changed record is soon seen.
	longestMemory = 30 // seconds
	mostMemories  = 10000
	largestMemory = 4096 // bytes
)

// memory keeps the upstream servers' replies, denials too, for as long as their
// records allow. The zero value is empty.
type memory struct {
	mu      sync.Mutex
	replies map[topic]remembered
}

// A topic is all of a query that decides its reply.
type topic struct {
	dns.Question
	edns, signatures, unchecked bool
}

type remembered struct {
	reply       *dns.Msg
	from, until time.Time
}

// recall returns a reply that the caller may change. It asks only if it knows none.
func (m *memory) recall(query *dns.Msg, now time.Time, ask func() (*dns.Msg, error)) (*dns.Msg, error) {
	edns := query.IsEdns0()
	key := topic{query.Question[0], edns != nil, edns != nil && edns.Do(), query.CheckingDisabled}
	key.Name = strings.ToLower(key.Name)
	m.mu.Lock()
	known := m.replies[key]
	m.mu.Unlock()
	if now.Before(known.until) {
		reply := known.reply.Copy()
		for _, record := range recordsOf(reply) {
			record.Header().Ttl -= uint32(now.Sub(known.from).Seconds())
		}
		return reply, nil
	}
	reply, err := ask()
	if err != nil {
		return nil, err
	}
	if edns := reply.IsEdns0(); edns != nil {
		edns.Option = nil // such as a cookie, which is one client's own
	}
	if life := lifeOf(reply); life > 0 {
		m.keep(key, remembered{reply.Copy(), now, now.Add(life)})
	}
	return reply, nil
}

func (m *memory) keep(key topic, r remembered) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.replies == nil {
		m.replies = map[topic]remembered{}
	}
	for other := range m.replies { // in random order
		if len(m.replies) < mostMemories {
			break
		}
		delete(m.replies, other)
	}
	m.replies[key] = r
}

func recordsOf(reply *dns.Msg) []dns.RR {
	return slices.DeleteFunc(slices.Concat(reply.Answer, reply.Ns, reply.Extra), func(r dns.RR) bool { return r.Header().Rrtype == dns.TypeOPT })
}

func lifeOf(reply *dns.Msg) time.Duration {
	records := recordsOf(reply)
	if len(records) == 0 || reply.Truncated || reply.Len() > largestMemory || reply.Rcode != dns.RcodeSuccess && reply.Rcode != dns.RcodeNameError {
		return 0
	}
	seconds := uint32(longestMemory)
	for _, record := range records {
		seconds = min(seconds, record.Header().Ttl)
		if soa, ok := record.(*dns.SOA); ok {
			seconds = min(seconds, soa.Minttl)
		}
	}
	return time.Duration(seconds) * time.Second
}
