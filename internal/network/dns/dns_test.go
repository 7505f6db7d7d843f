package dns

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/miekg/dns"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"

	"cluster.local/proa/internal/network/nettest"
	"cluster.local/proa/internal/nstest"
)

func TestMain(m *testing.M) { nstest.Main(m) }

func alias(name, target string) *corev1.Service {
	service := nettest.Service("ns", name, "")
	service.Spec.Type, service.Spec.ExternalName = corev1.ServiceTypeExternalName, target
	return service
}

// start returns a pod of a node whose first upstream server is dead. The second
// knows example.test, denies gone.test, and fails for all else.
func start(t *testing.T, objects ...runtime.Object) nettest.Host {
	socket, err := net.ListenPacket("udp4", "127.0.0.54:53")
	nettest.Must(t, err)
	t.Cleanup(func() { socket.Close() })
	go func() {
		_ = dns.ActivateAndServe(nil, socket, dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
			reply := new(dns.Msg).SetRcode(query, dns.RcodeServerFailure)
			record, _ := dns.NewRR("example.test. A 192.0.2.7")
			soa, _ := dns.NewRR("test. SOA ns.test. root.test. 1 1 1 1 7")
			switch name := query.Question[0].Name; {
			case !query.RecursionDesired:
				reply.Rcode, reply.Ns = dns.RcodeSuccess, []dns.RR{soa}
			case name == "example.test.", name == "confused.test.":
				reply.Rcode, reply.Answer, reply.Question[0].Name = dns.RcodeSuccess, []dns.RR{record}, "example.test."
			case name == "gone.test.":
				reply.Rcode, reply.Ns = dns.RcodeNameError, []dns.RR{soa}
			}
			_ = w.WriteMsg(reply)
		}))
	}()
	resolvConf := filepath.Join(t.TempDir(), "resolv.conf")
	nettest.Must(t, os.WriteFile(resolvConf, []byte("nameserver 10.96.0.10\r\nnameserver 127.0.0.53\r\nnameserver 127.0.0.54\r\n"), 0o600))

	pod := nettest.NewNode(t).AddPod(t, "ns", "client")
	factory := informers.NewSharedInformerFactory(fake.NewSimpleClientset(objects...), 0)
	server := New(Config{Addresses: []netip.Addr{netip.MustParseAddr("10.96.0.10")}, Domain: "cluster.local", ResolvConf: resolvConf}, factory, nettest.Logger(t))
	factory.Start(t.Context().Done())
	nettest.Start(t, server.Run)
	nettest.AwaitReady(t, server.Ready())
	return pod
}

func query(t *testing.T, from nettest.Host, network, name string, kind uint16) *dns.Msg {
	return exchange(t, from, network, new(dns.Msg).SetQuestion(name, kind))
}

func exchange(t *testing.T, from nettest.Host, network string, query *dns.Msg) *dns.Msg {
	conn, err := from.Dial(network, "10.96.0.10:53")
	nettest.Must(t, err)
	defer conn.Close()
	reply, _, err := (&dns.Client{Timeout: nettest.Patience}).ExchangeWithConn(query, &dns.Conn{Conn: conn})
	nettest.Must(t, err)
	return reply
}

func TestAnswers(t *testing.T) {
	ip := netip.MustParseAddr
	members := nettest.Slice("ns", "db", ip("10.244.0.7"), ip("10.244.0.8"), ip("10.244.0.9"))
	members.Endpoints[0].Hostname = new("db-0")
	members.Endpoints[2].Conditions.Ready = new(false)
	both := nettest.Service("ns", "both", "10.96.1.2")
	both.Spec.ClusterIPs = []string{"10.96.1.2", "fd00::2"}
	six, _ := dns.ReverseAddr("fd00::2")
	pod := start(t, both, nettest.Service("ns", "web", "10.96.1.1"), nettest.Service("ns", "db", "None"), members, nettest.Service("ns", "idle", "None"),
		alias("out", "example.test"), alias("gone", "gone.test"), alias("failing", "other.test"),
		alias("in", "web.ns.svc.cluster.local"), alias("loop", "loop.ns.svc.cluster.local"))

	const ns = ".ns.svc.cluster.local."
	for _, c := range []struct {
		name string
		kind uint16
		want string
	}{
		{"web" + ns, dns.TypeA, "NOERROR 10.96.1.1"},
		{"WEB.ns.SVC.Cluster.local.", dns.TypeA, "NOERROR 10.96.1.1"},
		{"web" + ns, dns.TypeAAAA, "NOERROR"},
		{"db" + ns, dns.TypeTXT, "NOERROR"},
		{"db" + ns, dns.TypeSRV, "NOERROR 0 100 8080 10-244-0-8.db" + ns + " 0 100 8080 db-0.db" + ns},
		{"both" + ns, dns.TypeA, "NOERROR 10.96.1.2"},
		{"both" + ns, dns.TypeAAAA, "NOERROR fd00::2"},
		{six, dns.TypePTR, "NOERROR both" + ns},
		{"fd00--7.ns.pod.cluster.local.", dns.TypeAAAA, "NOERROR fd00::7"},
		{"nope" + ns, dns.TypeA, "NXDOMAIN"},
		{"web.ns" + ns, dns.TypeA, "NXDOMAIN"},
		{"example.test.cluster.local.", dns.TypeA, "NXDOMAIN"},
		{ns[1:], dns.TypeA, "NOERROR"},
		{"web.svc.cluster.local.", dns.TypeA, "NXDOMAIN"},
		{"_tcp._tcp.web" + ns, dns.TypeSRV, "NOERROR 0 100 80 web" + ns},
		{"_tcp._udp.web" + ns, dns.TypeSRV, "NXDOMAIN"},
		{"db" + ns, dns.TypeA, "NOERROR 10.244.0.7 10.244.0.8"},
		{"db-0.db" + ns, dns.TypeA, "NOERROR 10.244.0.7"},
		{"10-244-0-8.db" + ns, dns.TypeA, "NOERROR 10.244.0.8"},
		{"10-244-0-9.db" + ns, dns.TypeA, "NXDOMAIN"},
		{"_udp._udp.db" + ns, dns.TypeSRV, "NOERROR 0 100 8080 10-244-0-8.db" + ns + " 0 100 8080 db-0.db" + ns},
		{"idle" + ns, dns.TypeA, "NXDOMAIN"},
		{"1.1.96.10.in-addr.arpa.", dns.TypePTR, "NOERROR web" + ns},
		{"7.0.244.10.in-addr.arpa.", dns.TypePTR, "NOERROR db-0.db" + ns},
		{"10-244-0-3.ns.pod.cluster.local.", dns.TypeA, "NOERROR 10.244.0.3"},
		{"junk.ns.pod.cluster.local.", dns.TypeA, "NXDOMAIN"},
		{"dns-version.cluster.local.", dns.TypeTXT, `NOERROR "1.1.0"`},
		{"in" + ns, dns.TypeA, "NOERROR 10.96.1.1 web" + ns},
		{"out" + ns, dns.TypeA, "NOERROR 192.0.2.7 example.test."},
		{"out" + ns, dns.TypeCNAME, "NOERROR example.test."},
		{"loop" + ns, dns.TypeA, "SERVFAIL"},
		{"example.test.", dns.TypeA, "NOERROR 192.0.2.7"},
		{"other.test.", dns.TypeA, "SERVFAIL"},
		{"confused.test.", dns.TypeA, "SERVFAIL"},
		{"gone" + ns, dns.TypeA, "NXDOMAIN gone.test."},
		{"failing" + ns, dns.TypeA, "SERVFAIL other.test."},
		{"cluster.local.", dns.TypeAXFR, "REFUSED"},
	} {
		reply := query(t, pod, "udp", c.name, c.kind)
		var data []string
		for _, record := range reply.Answer {
			data = append(data, strings.TrimPrefix(record.String(), record.Header().String()))
		}
		slices.Sort(data)
		if got := strings.Join(append([]string{dns.RcodeToString[reply.Rcode]}, data...), " "); got != c.want {
			t.Errorf("%s %s: got %q, want %q", dns.TypeToString[c.kind], c.name, got, c.want)
		}
	}
}

func TestALargeAnswerMovesToTCP(t *testing.T) {
	var addresses []netip.Addr
	for i := range 200 {
		addresses = append(addresses, netip.MustParseAddr(fmt.Sprint("10.244.1.", i)))
	}
	pod := start(t, nettest.Service("ns", "big", "None"), nettest.Slice("ns", "big", addresses...))
	if !query(t, pod, "udp", "big.ns.svc.cluster.local.", dns.TypeA).Truncated {
		t.Error("the UDP reply is not marked as truncated")
	}
	if got := len(query(t, pod, "tcp", "big.ns.svc.cluster.local.", dns.TypeA).Answer); got != len(addresses) {
		t.Errorf("got %d addresses over TCP, want %d", got, len(addresses))
	}
}

func TestUnusualQueries(t *testing.T) {
	pod := start(t, nettest.Service("ns", "web", "10.96.1.1"))
	ask := func(name string, change func(*dns.Msg)) *dns.Msg {
		query := new(dns.Msg).SetQuestion(name, dns.TypeA).SetEdns0(4096, true)
		change(query)
		return exchange(t, pod, "udp", query)
	}
	const web = "web.ns.svc.cluster.local."
	if reply := ask(web, func(*dns.Msg) {}); len(reply.Answer) != 1 || !reply.IsEdns0().Do() {
		t.Errorf("the DO bit is not repeated: %s", reply)
	}
	if reply := ask(web, func(q *dns.Msg) { q.IsEdns0().SetVersion(1) }); reply.Rcode != dns.RcodeBadVers || reply.IsEdns0().Version() != 0 {
		t.Errorf("for a later EDNS: %s", reply)
	}
	if reply := ask(web, func(q *dns.Msg) { q.Question[0].Qclass = dns.ClassCHAOS }); reply.Rcode != dns.RcodeRefused {
		t.Errorf("for another class: %s", reply)
	}
	// An empty answer to the first would be remembered for the second.
	for _, recursive := range []bool{false, true} {
		if reply := ask("example.test.", func(q *dns.Msg) { q.RecursionDesired = recursive }); len(reply.Answer) != 1 || reply.RecursionDesired != recursive {
			t.Errorf("with recursion %t: %s", recursive, reply)
		}
	}
}
