package xds

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"
	"google.golang.org/protobuf/proto"

	"cluster.local/proa/internal/mesh/wire"
	"cluster.local/proa/internal/mesh/wire/xdspb"
)

const routes = wire.RoutesType

var quiet = slog.New(slog.DiscardHandler)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// listen returns a way to connect as POD.NAMESPACE.
func listen(t *testing.T, register func(grpc.ServiceRegistrar)) func(caller string) *grpc.ClientConn {
	listener, server := bufconn.Listen(64<<10), grpc.NewServer(grpc.WaitForHandlers(true))
	register(server)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return func(caller string) *grpc.ClientConn {
		conn, err := grpc.NewClient("passthrough:///", grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithAuthority(caller),
			grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) { return listener.Dial() }))
		must(t, err)
		t.Cleanup(func() { conn.Close() })
		return conn
	}
}

func start(t *testing.T) (store *Store, dial func(string) *grpc.ClientConn) {
	server := &Server{Name: "first", Store: NewStore(), Log: quiet, Authenticate: func(ctx context.Context) (caller Caller, err error) {
		var ok bool
		if caller.Pod, caller.Namespace, ok = strings.Cut(metadata.ValueFromIncomingContext(ctx, ":authority")[0], "."); !ok {
			err = status.Error(codes.Unauthenticated, "a stranger")
		}
		return caller, err
	}}
	return server.Store, listen(t, server.Register)
}

func set(t *testing.T, store *Store, name, content string) {
	t.Helper()
	must(t, store.Apply(Change{{routes, name}: &xdspb.Routes{Json: []byte(content)}}))
}

// holdTwins applies a change to the sizes that a client holds, in which each "Na" must then equal its "Nb".
func holdTwins(t *testing.T, held map[string]int, change Change) {
	for key, message := range change {
		if delete(held, key.Name); message != nil {
			held[key.Name] = len(message.(*xdspb.Routes).Json)
		}
	}
	for name, size := range held {
		if twin := held[name[:len(name)-1]+"b"]; twin != size {
			t.Errorf("%s has %d bytes, and its twin %d", name, size, twin)
		}
	}
}

func TestAClientSeesWholeChangesAndEndsLevel(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, dial := start(t)
		random, want := rand.New(rand.NewPCG(1, 2)), map[string]int{}
		var mu sync.Mutex
		var got []map[string]int
		for round := range 300 {
			if round%100 == 50 {
				held := map[string]int{}
				got = append(got, held)
				client := NewClient(dial("web.shop"), "proxy", []Key{{Type: routes}}, func(change Change) {
					mu.Lock()
					defer mu.Unlock()
					holdTwins(t, held, change)
				}, quiet)
				go func() { _ = client.Run(t.Context()) }()
			}
			change, pair, size := Change{}, random.IntN(20), random.IntN(3)*(1+random.IntN(chunkSize))
			for _, name := range []string{fmt.Sprint(pair, "a"), fmt.Sprint(pair, "b")} {
				change[Key{routes, name}] = nil
				if delete(want, name); size > 0 {
					change[Key{routes, name}], want[name] = &xdspb.Routes{Json: make([]byte, size)}, size
				}
			}
			if must(t, store.Apply(change)); random.IntN(10) == 0 {
				synctest.Wait()
			}
		}
		synctest.Wait()
		for _, held := range got {
			if !maps.Equal(held, want) {
				t.Errorf("a client holds %v, want %v", held, want)
			}
		}
	})
}

func states(t *testing.T, conn *grpc.ClientConn, question string, names ...string) string {
	t.Helper()
	synctest.Wait()
	server, clients, err := Ask(t.Context(), conn, question, names...)
	if must(t, err); server != "first" {
		t.Errorf("the server is called %q", server)
	}
	var lines []string
	for _, client := range clients {
		for _, entry := range client.GenericXdsConfigs {
			routes := &xdspb.Routes{}
			must(t, proto.Unmarshal(entry.XdsConfig.GetValue(), routes))
			lines = append(lines, strings.Join(strings.Fields(fmt.Sprintln(client.Node.Id, entry.Name, entry.ConfigStatus, entry.ErrorState.GetDetails(), string(routes.Json))), " "))
		}
	}
	slices.Sort(lines)
	return strings.Join(lines, "; ")
}

func TestStateOfTheWorldThroughASidecar(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, dial := start(t)
		upstream := dial("web.shop")
		application := listen(t, func(s grpc.ServiceRegistrar) { Relay(s, upstream) })("local")
		tap := listen(t, func(s grpc.ServiceRegistrar) { Tap(s, upstream) })("local")
		set(t, store, "a", "1")
		set(t, store, "b", "2")
		stream, err := open(t.Context(), application, worldStream)
		must(t, err)
		expect := func(count int, state string) *xdspb.DiscoveryResponse {
			t.Helper()
			response := &xdspb.DiscoveryResponse{}
			if must(t, stream.RecvMsg(response)); len(response.Resources) != count {
				t.Errorf("got %d resources, want %d", len(response.Resources), count)
			}
			if got := states(t, tap, Syncz); got != "web.shop "+state {
				t.Errorf("got %q, want %s", got, state)
			}
			return response
		}
		must(t, stream.SendMsg(&xdspb.DiscoveryRequest{TypeUrl: routes, ResourceNames: []string{"a", "missing"}}))
		first := expect(1, "STALE")
		must(t, stream.SendMsg(&xdspb.DiscoveryRequest{TypeUrl: routes, ResourceNames: []string{"missing", "a"}, ResponseNonce: first.Nonce}))
		set(t, store, "b", "3")
		if got := states(t, tap, Syncz); got != "web.shop SYNCED" {
			t.Errorf("after an acknowledgement, and a change to another name: %s", got)
		}
		set(t, store, "missing", "4")
		second := expect(2, "STALE")
		must(t, stream.SendMsg(&xdspb.DiscoveryRequest{TypeUrl: routes, ResourceNames: []string{"*"}, ResponseNonce: second.Nonce, ErrorDetail: &xdspb.Status{Message: "no"}}))
		if third := expect(3, "ERROR refused: no"); third.VersionInfo == second.VersionInfo {
			t.Error("two states have one version")
		}
		if _, _, err := Ask(t.Context(), tap, routes); status.Code(err) != codes.InvalidArgument {
			t.Errorf("the tap passed on a request for resources: %v", err)
		}
	})
}

func TestQuestionsStayWithinTheCallersNamespace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, dial := start(t)
		set(t, store, "a", `{"privateKey":"secret\"\\n","port":1}`)
		set(t, store, "b", "unwanted")
		for _, caller := range []string{"web.shop", "db.bank"} {
			client := NewClient(dial(caller), "proxy", []Key{{routes, "a"}}, func(Change) {}, quiet)
			go func() { _ = client.Run(t.Context()) }()
		}
		for _, c := range []struct{ caller, dump, want string }{
			{"other.shop", "", "web.shop SYNCED"},
			{"tool.istio-system", "", "db.bank SYNCED; web.shop SYNCED"},
			{"other.shop", "db.bank", ""},
			{"other.shop", "web.shop", `web.shop SYNCED; web.shop a SYNCED {"privateKey":"(hidden)","port":1}`},
		} {
			question := Syncz
			if c.dump != "" {
				question = ConfigDump
			}
			if got := states(t, dial(c.caller), question, c.dump); got != c.want {
				t.Errorf("%s asks %s %s: got %q, want %q", c.caller, question, c.dump, got, c.want)
			}
		}
		if _, _, err := Ask(t.Context(), dial("stranger"), Syncz); status.Code(err) != codes.Unauthenticated {
			t.Errorf("a stranger got %v", err)
		}
	})
}

// istioctl puts the time in the nonce of its very first request.
func TestAQuestionWithAForeignNonceIsAnswered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, dial := start(t)
		upstream := dial("web.shop")
		for _, conn := range []grpc.ClientConnInterface{upstream, listen(t, func(s grpc.ServiceRegistrar) { Tap(s, upstream) })("local")} {
			response, err := exchange(t.Context(), conn, &xdspb.DiscoveryRequest{TypeUrl: Syncz, ResponseNonce: "2000-01-01 00:00:00"})
			if must(t, err); response.TypeUrl != Syncz {
				t.Errorf("got an answer of the type %q", response.TypeUrl)
			}
		}
	})
}
