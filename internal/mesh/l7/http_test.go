package l7

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	grpchealth "google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"cluster.local/proa/internal/mesh/route"
)

func TestRulesMatchAndFilter(t *testing.T) {
	for _, http2 := range []bool{false, true} {
		r := newRig(t)
		r.speak(http2)
		a, b := r.cluster("a", route.Cluster{}, echo("a")), r.cluster("b", route.Cluster{Protocol: route.HTTP2}, echo("b"))
		r.route(
			route.Rule{Match: route.Match{Headers: []route.NamedText{{Name: "user", Text: route.Text{Is: route.Exact, Value: "jason"}}}}, Backends: b},
			route.Rule{Match: prefix("/old"), Backends: a, Filters: route.Filters{
				Rewrite:         &route.Rewrite{Host: "new.test", Path: route.PathChange{Prefix: new("/")}},
				RequestHeaders:  route.HeaderChanges{Set: []route.Header{{Name: "Set", Value: "1"}, {Name: "Bad", Value: "x\r\nInjected: 1"}}, Remove: []string{"gone"}},
				ResponseHeaders: route.HeaderChanges{Add: []route.Header{{Name: "Back", Value: "2"}}},
			}},
			route.Rule{Match: prefix("/moved"), Filters: route.Filters{Redirect: &route.Redirect{Scheme: "https", Status: 308}}},
			route.Rule{Match: prefix("/cors"), Backends: a, Filters: route.Filters{CORS: &route.CORS{Origins: []route.Text{{Is: route.Exact, Value: "https://*.test"}}, Methods: []string{"*"}}}},
			route.Rule{Match: prefix("/fault"), Backends: a, Fault: &route.Fault{Status: 418, AbortPercent: 100}},
			route.Rule{Match: prefix("/invalid"), Backends: []route.Backend{{Cluster: "none", Weight: 1}, {Cluster: "a"}}},
			route.Rule{Match: prefix("/empty"), Backends: r.cluster("empty", route.Cluster{})},
			route.Rule{Match: prefix("/a"), Backends: a},
		)
		r.want(r.get("//x?y=1", "User", "jason"), "b HTTP/2.0 GET shop.test//x?y=1")
		r.want(r.get("/old/x?q", "Gone", "1"), "a HTTP/1.1 GET new.test/x?q", "Set: 1", "Back:[2]", "!Gone", "!Injected")
		r.want(r.get("/older"), "status=404")
		r.want(r.get("/moved/x?q=1"), "status=308", "Location:[https://shop.test/moved/x?q=1]")
		r.want(r.send("OPTIONS", "/cors", nil, "Origin", "https://a.test", "Access-Control-Request-Method", "PUT"), "Allow-Methods:[PUT]", "Allow-Origin:[https://a.test]")
		r.want(r.get("/cors", "Origin", "https://a.test.other"), "status=200", "!Allow-Origin")
		r.want(r.get("/fault"), "status=418")
		r.want(r.get("/invalid"), "status=500")
		r.want(r.get("/empty"), "status=503", "no healthy upstream")
		r.want(r.get("/x/%2e%2E/%61/b"), "shop.test/a/b")
		r.want(r.send("HEAD", "/a", nil), "status=200", "err=<nil>")
		r.want(r.get("/a", "X-Forwarded-Client-Cert", "forged", "x_forwarded_client_cert", "forged", "X-Forwarded-Proto", "forged"), "!forged", "X-Forwarded-For: 127.0.0.1", "X-Request-Id")
		for _, size := range []int{1, smallBody + 1, 3 * maxRecorded} {
			body := strings.Repeat("x", size) + "end"
			for _, user := range []string{"jason", "other"} {
				r.want(r.send("POST", "/a", strings.NewReader(body), "User", user, "Expect", "100-continue"), "\n"+body+" ", "err=<nil>")
				r.want(r.send("POST", "/a", io.MultiReader(strings.NewReader(body)), "User", user), "\n"+body+" ", "err=<nil>")
			}
		}
		scrape := httptest.NewRecorder()
		r.Metrics.ServeHTTP(scrape, nil)
		r.want(scrape.Body.String(), `response_code="418",response_flags="FI",connection_security_policy="unknown"} 1`, "istio_request_duration_milliseconds_bucket{")
	}
}

func TestAmbiguousMessagesAreRefused(t *testing.T) {
	r := newRig(t)
	r.route(route.Rule{Backends: r.cluster("a", route.Cluster{}, echo("a"))})
	for _, fields := range []string{
		"Content-Length: 1\r\nTransfer-Encoding: chunked", "Transfer-Encoding: chunked\r\nContent-Length: 1", "Content-Length: 1\r\nContent-Length: 2",
		"Content-Length: +1", "Transfer-Encoding: gzip, chunked", "Transfer-Encoding : chunked", "A: b\r\n c", "A: b\nContent-Length: 1", "Host: other",
		"Transfer-Encoding: chunked\r\n\r\nzz",
	} {
		r.want(r.raw("POST / HTTP/1.1\r\nHost: a\r\n"+fields+"\r\n\r\n"), "HTTP/1.1 400")
	}
	r.want(r.raw("GET /%00 HTTP/1.0\r\n\r\n"), "HTTP/1.1 400")
	r.want(r.raw("GET / HTTP/1.1\r\nA: "+strings.Repeat("a", 100<<10)), "HTTP/1.1 431")
	r.want(r.raw("GET /1 HTTP/1.1\r\nHost: a\r\nConnection: upgrade\r\nUpgrade: h2c\r\n\r\nGET http://b/2 HTTP/1.0\r\n\r\n"), "GET a/1", "GET b/2", "!h2c")
}

func TestGRPCStreamsBothWays(t *testing.T) {
	r := newRig(t)
	r.speak(true)
	r.route(route.Rule{Match: prefix("/chat"), Retry: &route.Retry{Attempts: 1}, Backends: r.cluster("a", route.Cluster{}, func(w http.ResponseWriter, in *http.Request) {
		for b := make([]byte, 1); ; {
			w.(http.Flusher).Flush()
			if _, err := io.ReadFull(in.Body, b); err != nil {
				break
			}
			_, _ = w.Write(b)
		}
		w.Header().Set(http.TrailerPrefix+"Grpc-Status", "5")
	})})
	body, talk := io.Pipe()
	response, err := r.client.Post("http://"+r.address+"/chat", "application/grpc", body)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	for _, word := range []string{"a", "b"} {
		fmt.Fprint(talk, word)
		heard, _ := io.ReadAll(io.LimitReader(response.Body, 1))
		r.want(string(heard), word)
	}
	talk.Close()
	_, err = io.ReadAll(response.Body)
	r.want(fmt.Sprint(response.Trailer, err), "Grpc-Status:[5]", "<nil>")
	r.want(r.send("POST", "/other", nil, "Content-Type", "application/grpc"), "status=200", "Grpc-Status:[12]")
}

func TestRetriesTimeoutsAndMirrors(t *testing.T) {
	r := newRig(t)
	var calls atomic.Int64
	flaky := r.cluster("flaky", route.Cluster{}, func(w http.ResponseWriter, in *http.Request) {
		if calls.Add(1)%3 != 0 {
			_, _ = io.Copy(io.Discard, in.Body)
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		echo("third")(w, in)
	})
	copies := make(chan string, 2)
	r.cluster("shadow", route.Cluster{}, func(_ http.ResponseWriter, in *http.Request) {
		body, _ := io.ReadAll(in.Body)
		copies <- in.Host + " " + string(body)
	})
	stuck := r.cluster("stuck", route.Cluster{}, func(_ http.ResponseWriter, in *http.Request) { <-in.Context().Done() })
	halfDead := r.cluster("half", route.Cluster{Endpoints: []route.Endpoint{{Address: "127.0.0.1:0"}}}, echo("alive"))
	cut := r.cluster("cut", route.Cluster{}, func(w http.ResponseWriter, _ *http.Request) {
		w.(http.Flusher).Flush()
		panic(http.ErrAbortHandler)
	})
	r.route(
		route.Rule{Match: prefix("/stuck"), Backends: stuck, Timeout: 20 * time.Millisecond},
		route.Rule{Match: prefix("/half"), Backends: halfDead},
		route.Rule{Match: prefix("/cut"), Backends: cut},
		route.Rule{Backends: flaky, Retry: &route.Retry{Attempts: 2, Statuses: []int{502}}, Filters: route.Filters{Mirrors: []route.Mirror{{Cluster: "shadow", Percent: 100, HostSuffix: "-shadow"}}}},
	)
	for _, body := range []io.Reader{strings.NewReader("order"), io.MultiReader(strings.NewReader("order"))} {
		r.want(r.send("POST", "/", body), "status=200", "third", "order")
		r.want(<-copies, "shop.test-shadow order")
	}
	r.want(r.get("/stuck"), "status=504")
	r.want(r.get("/half")+r.get("/half"), "alive", "!status=503")
	r.want(r.get("/cut"), "err=unexpected EOF")
}

func TestHashingLimitsAndOutliers(t *testing.T) {
	r := newRig(t)
	entered, leave := make(chan struct{}), make(chan struct{})
	r.route(
		route.Rule{Match: prefix("/hash"), Backends: r.cluster("hash", route.Cluster{Hash: &route.Hash{Header: "user"}}, echo("<a>"), echo("<b>"))},
		route.Rule{Match: prefix("/sick"), Backends: r.cluster("sick", route.Cluster{Outlier: &route.Outlier{ServerErrors: 1, Ejection: time.Hour, MaxPercent: 50}},
			echo("well"), func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusInternalServerError) })},
		route.Rule{Backends: r.cluster("narrow", route.Cluster{Limits: route.Limits{Requests: 1}}, func(http.ResponseWriter, *http.Request) { close(entered); <-leave })},
	)
	var all string
	for user := range 40 {
		twice := r.get("/hash", "User", fmt.Sprint(user)) + r.get("/hash", "User", fmt.Sprint(user))
		if all += twice; strings.Contains(twice, "<a>") == strings.Contains(twice, "<b>") {
			t.Fatalf("user %d moved: %s", user, twice)
		}
	}
	r.want(all, "<a>", "<b>")
	r.want(r.get("/sick")+r.get("/sick"), "status=500")
	r.want(r.get("/sick")+r.get("/sick")+r.get("/sick"), "!status=500")
	first := make(chan string)
	go func() { first <- r.get("/") }()
	<-entered
	r.want(r.get("/"), "status=503", "overflow")
	close(leave)
	r.want(<-first, "status=200")
}

func TestChangesAndShutdownDropNoRequest(t *testing.T) {
	for _, http2 := range []bool{false, true} {
		r := newRig(t)
		r.speak(http2)
		r.route(route.Rule{Backends: r.cluster("a", route.Cluster{}, echo("first"))})
		var clients sync.WaitGroup
		for range 4 {
			clients.Go(func() {
				for range 50 {
					r.want(r.send("POST", "/", strings.NewReader("x")), "status=200")
				}
			})
		}
		for i := range 20 {
			r.route(route.Rule{Backends: r.cluster("a", route.Cluster{}, echo(fmt.Sprint("version", i)))})
			r.want(r.get("/"), fmt.Sprint("version", i))
		}
		clients.Wait()
		entered, leave := make(chan struct{}), make(chan struct{})
		r.route(route.Rule{Backends: r.cluster("a", route.Cluster{}, func(http.ResponseWriter, *http.Request) { close(entered); <-leave })})
		clients.Go(func() { r.want(r.get("/"), "status=200") })
		<-entered
		if err := r.Apply(route.Config{}); err != nil {
			t.Fatal(err)
		}
		close(leave)
		r.Shutdown(t.Context()) // returns only if idle connections are closed too
		clients.Wait()
	}
}

// A gRPC error is a head that ends its stream, and a client rejects it in any other shape.
func TestAGRPCClientGetsAnswersAndErrors(t *testing.T) {
	r := newRig(t)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	server := grpc.NewServer()
	healthpb.RegisterHealthServer(server, grpchealth.NewServer())
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()
	r.route(route.Rule{Backends: r.cluster("a", route.Cluster{Endpoints: []route.Endpoint{{Address: listener.Addr().String()}}})})
	conn, err := grpc.NewClient(r.address, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	check := func(service string) string {
		answer, err := healthpb.NewHealthClient(conn).Check(t.Context(), &healthpb.HealthCheckRequest{Service: service})
		return fmt.Sprint(answer.GetStatus(), err)
	}
	r.want(check(""), "SERVING <nil>")
	r.want(check("missing"), "code = NotFound desc = unknown service")
	r.route()
	r.want(check(""), "code = Unimplemented")
}

func TestAServerMayCloseIdleConnections(t *testing.T) {
	r := newRig(t)
	server := httptest.NewServer(echo("a"))
	defer server.Close()
	r.route(route.Rule{Backends: r.cluster("a", route.Cluster{Endpoints: []route.Endpoint{{Address: server.Listener.Addr().String()}}})})
	for range 20 {
		r.want(r.get("/"), "status=200")
		server.CloseClientConnections()
		r.want(r.send("POST", "/", strings.NewReader("x")), "status=200")
		server.CloseClientConnections()
	}
}
