package e2e

import (
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"path/filepath"

	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/miekg/dns"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// The tests' own network namespace plays the host, and these servers in it play
// the world outside a cluster.
const (
	outsideIP    = "198.51.100.7" // answers to outside.example, with HTTP on 8080 and an echo on UDP 7007
	privateWeb   = "127.0.0.1:8081"
	registryHost = "127.0.0.1:5000"
	resolverIP   = "127.0.0.53"
)

func startOutside() error {
	lo, err := netlink.LinkByName("lo")
	if err != nil {
		return err
	}
	resolvConf := filepath.Join(shared.work, "resolv.conf")
	return errors.Join(
		netlink.AddrAdd(lo, &netlink.Addr{IPNet: netlink.NewIPNet(net.ParseIP(outsideIP))}),
		os.WriteFile(resolvConf, []byte("nameserver "+resolverIP+"\n"), 0o644),
		unix.Mount(resolvConf, "/etc/resolv.conf", "", unix.MS_BIND, ""), // in the tests' own mount namespace
		serveHTTP(outsideIP+":8080", say("hello from outside")),
		serveHTTP(privateWeb, say("only for the host")),
		serveHTTP(registryHost, registry.New(registry.Logger(log.New(io.Discard, "", 0)))),
		serveDatagrams(outsideIP+":7007", func(request []byte) []byte { return append([]byte("echo "), request...) }),
		serveDatagrams(resolverIP+":53", resolve),
	)
}

func say(text string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, text) })
}

func serveHTTP(address string, handler http.Handler) error {
	listener, err := net.Listen("tcp", address)
	if err == nil {
		go func() { _ = http.Serve(listener, handler) }()
	}
	return err
}

func serveDatagrams(address string, answer func(request []byte) []byte) error {
	conn, err := net.ListenPacket("udp", address)
	if err != nil {
		return err
	}
	go func() {
		for request := make([]byte, 4096); ; {
			if n, from, err := conn.ReadFrom(request); err == nil {
				_, _ = conn.WriteTo(answer(request[:n]), from)
			}
		}
	}()
	return nil
}

func resolve(request []byte) []byte {
	var question, reply dns.Msg
	if question.Unpack(request) != nil || len(question.Question) != 1 {
		return nil
	}
	reply.SetReply(&question).RecursionAvailable = true
	if q := question.Question[0]; q.Name != "outside.example." {
		reply.Rcode = dns.RcodeNameError
	} else if q.Qtype == dns.TypeA {
		reply.Answer = []dns.RR{&dns.A{Hdr: dns.RR_Header{Name: q.Name, Rrtype: dns.TypeA, Class: dns.ClassINET}, A: net.ParseIP(outsideIP)}}
	}
	packed, _ := reply.Pack()
	return packed
}
