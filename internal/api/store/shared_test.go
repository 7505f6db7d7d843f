package store

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/embed"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"cluster.local/proa/internal/pki"
)

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func quiet() *slog.Logger { return slog.New(slog.DiscardHandler) }

func running(t *testing.T, config Config) *Store {
	s := must(Open(t.Context(), config, &Usage{}, quiet()))(t)
	var run sync.WaitGroup
	run.Go(func() { _ = s.Run(t.Context()) })
	t.Cleanup(func() { run.Wait(); s.Close() })
	return s
}

// spareAddress is on a loopback address of this process's own, so nobody else takes its port.
func spareAddress(t *testing.T) netip.AddrPort {
	pid := os.Getpid()
	own := netip.AddrFrom4([4]byte{127, 64 + byte(pid>>16), byte(pid >> 8), byte(pid)})
	listener := must(net.Listen("tcp", own.String()+":0"))(t)
	defer listener.Close()
	return netip.MustParseAddrPort(listener.Addr().String())
}

func twoEmbedded(t *testing.T) (a, b *Store) {
	dir := t.TempDir()
	ca := must(pki.LoadOrCreateAuthority(dir, "ca"))(t)
	peering := func(name string) *Peering {
		p := &Peering{Name: name, Address: spareAddress(t), Identity: filepath.Join(dir, name), CA: filepath.Join(dir, "ca.crt")}
		cert, key, err := pki.EncodePEM(must(ca.Issue(pki.Subject{Name: name, IPs: []netip.Addr{p.Address.Addr()}}))(t))
		must(0, errors.Join(err, os.WriteFile(p.Identity, slices.Concat(cert, key), 0o600), os.WriteFile(p.CA, ca.CertPEM(), 0o600)))(t)
		return p
	}
	a = running(t, Config{Dir: t.TempDir(), Peering: peering("a")})
	second := peering("b")
	second.Join = func(ctx context.Context) ([]Member, error) {
		return a.AddMember(ctx, Server{Name: "b", Peer: second.Address})
	}
	b = running(t, Config{Dir: t.TempDir(), Peering: second})
	if _, err := second.Join(t.Context()); !errors.Is(err, ErrMember) {
		t.Errorf("a member that has run joined again: %v", err)
	}
	return a, b
}

func twoExternal(t *testing.T) (a, b *Store) {
	cfg := memberConfig(t.TempDir())
	cfg.ListenClientUrls = []url.URL{{Scheme: "http", Host: "127.0.0.1:0"}}
	etcd := must(startMember(cfg, quiet(), func(member *embed.Etcd) error { return campaign(t.Context(), member.Server, true) }))(t)
	t.Cleanup(etcd.Close)
	config := Config{External: External{Endpoints: []string{"http://" + etcd.Clients[0].Addr().String()}}}
	return running(t, config), running(t, config)
}

func TestSharedStores(t *testing.T) {
	for name, start := range map[string]func(*testing.T) (a, b *Store){"embedded": twoEmbedded, "external": twoExternal} {
		t.Run(name, func(t *testing.T) {
			a, b := start(t)
			t.Run("one sees what the other wrote", func(t *testing.T) { testCatchingUp(t, a, b) })
			t.Run("one leads at a time", func(t *testing.T) { testLeading(t, a, b) })
			if err := errors.Join(a.Bind(t.Context(), "ours"), b.Bind(t.Context(), "ours")); err != nil || b.Bind(t.Context(), "theirs") == nil {
				t.Errorf("the store was not bound to exactly one cluster: %v", err)
			}
		})
	}
}

func testCatchingUp(t *testing.T, writer, reader *Store) {
	for i := range 50 {
		resource := schema.GroupResource{Resource: fmt.Sprint("kind", i)}
		tally := reader.Follow(resource)
		written := must(writer.client.Put(t.Context(), objectKey(resource, corev1.NamespaceDefault, "x"), "x"))(t)
		if i%10 == 0 { // a write that the feed does not follow
			must(writer.client.Put(t.Context(), claimPrefix+"x", "x"))(t)
		}
		must(0, reader.CatchUp(t.Context()))(t)
		if !reader.HasHeld(resource) || tally.Revision() != uint64(written.Header.Revision) {
			t.Fatalf("after write %d: held is %t, and the tally at %d", written.Header.Revision, reader.HasHeld(resource), tally.Revision())
		}
	}
}

func testLeading(t *testing.T, a, b *Store) {
	var attending sync.WaitGroup
	t.Cleanup(attending.Wait)
	attend := func(ctx context.Context, s *Store, name string) (await func(want string)) {
		told := make(chan string, 100)
		attending.Go(func() {
			_ = s.Attend(ctx, Server{Name: name}, quiet(), func(roster Roster) {
				var states []string
				for _, server := range roster {
					states = append(states, fmt.Sprint(server.Name, " ", server.Live, server.Leads))
				}
				told <- strings.Join(states, ", ")
			})
		})
		return func(want string) {
			for got := range told {
				if strings.Count(got, "true true") > 1 {
					t.Fatalf("two lead: %s", got)
				} else if strings.HasPrefix(got, want) {
					return
				}
			}
		}
	}
	first, stop := context.WithCancel(t.Context())
	defer stop()
	attend(first, a, "a")("a true true")
	awaitB := attend(t.Context(), b, "b")
	awaitB("a true true, b true false")
	stop()
	awaitB("a false false, b true true")
	if err := b.Remove(t.Context(), "b", func() error { return nil }); err == nil {
		t.Error("the last live server was removed")
	}
}

func TestTidyingGivesTheRoomBack(t *testing.T) {
	s, value := running(t, Config{Dir: t.TempDir()}), strings.Repeat("x", 100<<10)
	for range 100 {
		must(s.client.Put(t.Context(), claimPrefix+"churn", value))(t)
	}
	old := must(s.tidy(t.Context(), 0, 1<<20))(t)
	before := s.member.Server.Backend().Size()
	for range 2 { // Pages are free only once a later transaction has committed.
		must(s.client.Put(t.Context(), claimPrefix+"churn", value))(t)
		old = must(s.tidy(t.Context(), old, 1<<20))(t)
	}
	if after := s.member.Server.Backend().Size(); before < 9<<20 || after > 1<<20 || !must(s.Claimed(t.Context(), "churn"))(t) {
		t.Errorf("the store went from %d bytes to %d", before, after)
	}
}

func TestAStoreThatRanOutOfRoomStartsAgain(t *testing.T) {
	config := Config{Dir: t.TempDir()}
	s := must(Open(t.Context(), config, &Usage{}, quiet()))(t)
	must(s.member.Server.Alarm(t.Context(), &etcdserverpb.AlarmRequest{
		Action: etcdserverpb.AlarmRequest_ACTIVATE, Alarm: etcdserverpb.AlarmType_NOSPACE, MemberID: uint64(s.member.Server.MemberID()),
	}))(t)
	if _, err := s.client.Put(t.Context(), claimPrefix+"x", "x"); err == nil {
		t.Error("a full store took a write")
	}
	s.Close()
	must(running(t, config).client.Put(t.Context(), claimPrefix+"x", "x"))(t)
}
