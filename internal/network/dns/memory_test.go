package dns

import (
	"testing"
	"time"

	"github.com/miekg/dns"
)

func TestHowLongAReplyIsRemembered(t *testing.T) {
	const denial = "test. 900 SOA ns.test. root.test. 1 1 1 1 7"
	for _, c := range []struct {
		code    int
		record  string
		seconds int
	}{
		{dns.RcodeSuccess, "a.test. 10 A 192.0.2.7", 10},
		{dns.RcodeSuccess, "a.test. 3600 A 192.0.2.7", longestMemory},
		{dns.RcodeSuccess, "a.test. 0 A 192.0.2.7", 0},
		{dns.RcodeNameError, denial, 7},
		{dns.RcodeServerFailure, denial, 0},
	} {
		var m memory
		record, _ := dns.NewRR(c.record)
		began, asked, second := time.Now(), 0, 0
		for ; asked < 2; second++ {
			query := new(dns.Msg).SetQuestion([]string{"a.test.", "A.Test."}[second%2], dns.TypeA)
			reply, _ := m.recall(query, began.Add(time.Duration(second)*time.Second), func() (*dns.Msg, error) {
				asked++
				return &dns.Msg{MsgHdr: dns.MsgHdr{Rcode: c.code}, Answer: []dns.RR{dns.Copy(record)}}, nil
			})
			if got, want := reply.Answer[0].Header().Ttl, record.Header().Ttl-uint32(second); asked == 1 && got != want {
				t.Errorf("%s: after %d s the TTL is %d, want %d", c.record, second, got, want)
			}
		}
		if got := second - 1; got != max(c.seconds, 1) {
			t.Errorf("%s: asked again after %d s, want %d", c.record, got, max(c.seconds, 1))
		}
	}
}
