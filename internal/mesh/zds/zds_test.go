package zds

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"cluster.local/proa/internal/mesh/wire/zdspb"
)

const patience = time.Minute

type node struct {
	*Server
	t       *testing.T
	dropped chan string
}

func pod(uid string) Pod { return Pod{Workload{uid, "shop", uid, "default"}, os.DevNull} }

func startNode(t *testing.T, pods ...Pod) node {
	n := node{t: t, dropped: make(chan string, 8)}
	path := filepath.Join(t.TempDir(), Socket)
	if err := os.WriteFile(path, nil, 0o600); err != nil { // as a node that died leaves it
		t.Fatal(err)
	}
	n.Server = NewServer(path, pods, func(uid string) { n.dropped <- uid }, slog.New(slog.DiscardHandler))
	ended := make(chan error)
	go func() { ended <- n.Run(t.Context()) }()
	t.Cleanup(func() {
		if err := <-ended; err != nil {
			t.Error(err)
		}
	})
	next(t, n.Listening())
	return n
}

func next[T any](t *testing.T, events <-chan T) (event T) {
	t.Helper()
	select {
	case event = <-events:
	case <-time.After(patience):
		t.Fatal("nothing happened")
	}
	return event
}

// A witness is a proxy that tells what it is sent. It refuses the pod "bad".
type witness struct {
	*net.UnixConn
	t     *testing.T
	heard chan string
}

func (n node) connect(version zdspb.Version) witness {
	conn, err := net.DialUnix(network, nil, &net.UnixAddr{Name: n.path, Net: network})
	if err == nil {
		err = send(conn, &zdspb.ZdsHello{Version: version}, nil)
	}
	if err != nil {
		n.t.Fatal(err)
	}
	w := witness{conn, n.t, make(chan string, 16)}
	n.t.Cleanup(func() { conn.Close() })
	go func() {
		for err == nil {
			err = w.answer()
		}
		w.heard <- "closed"
	}()
	return w
}

func (w witness) answer() error {
	request, ack := &zdspb.WorkloadRequest{}, &zdspb.Ack{}
	file, err := receive(w.UnixConn, request)
	if err != nil {
		return err
	}
	switch {
	case request.GetAdd() != nil && file.Close() == nil:
		if w.heard <- "add " + request.GetAdd().Uid; request.GetAdd().Uid == "bad" {
			ack.Error = "no"
		}
	case request.GetKeep() != nil:
		w.heard <- "keep " + request.GetKeep().Uid
	case request.GetDel() != nil:
		w.heard <- "delete " + request.GetDel().Uid
	case request.GetSnapshotSent() != nil:
		w.heard <- "complete"
	default:
		w.heard <- fmt.Sprint(request)
	}
	return send(w.UnixConn, &zdspb.WorkloadResponse{Payload: &zdspb.WorkloadResponse_Ack{Ack: ack}}, nil)
}

func (w witness) expect(messages ...string) {
	w.t.Helper()
	for _, want := range messages {
		if got := next(w.t, w.heard); got != want {
			w.t.Fatalf("the proxy heard %q, want %q", got, want)
		}
	}
}

func (n node) must(err error) {
	n.t.Helper()
	if err != nil {
		n.t.Fatal(err)
	}
}

func TestTheLatestProxyTakesNewPodsAndThePreviousTakesOver(t *testing.T) {
	n := startNode(t, pod("a"))
	old := n.connect(zdspb.Version_V1)
	old.expect("add a", "complete")
	latest := n.connect(zdspb.Version_V1)
	latest.expect("add a", "complete")

	n.must(n.Add(t.Context(), pod("b")))
	n.must(n.Delete(t.Context(), "a"))
	latest.expect("add b", "delete a")
	old.expect("delete a")

	latest.Close()
	old.expect("add b")
	n.must(n.Add(t.Context(), pod("c")))
	old.expect("add c")
}

func TestAPodWhoseNamespaceCannotBeOpenedIsKept(t *testing.T) {
	lost := pod("a")
	lost.NetNS = filepath.Join(t.TempDir(), "gone")
	n := startNode(t, lost)
	proxy := n.connect(zdspb.Version_V1)
	proxy.expect("keep a", "complete")
	if uid := next(t, n.dropped); uid != "a" {
		t.Errorf("the node was told of %q", uid)
	}
	n.must(n.Delete(t.Context(), "a"))
	proxy.expect("delete a")
}

func TestAddWaitsForAProxyAndReportsItsRefusal(t *testing.T) {
	n := startNode(t)
	hurried, cancel := context.WithTimeout(t.Context(), time.Millisecond)
	defer cancel()
	if err := n.Add(hurried, pod("a")); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("without a proxy: %v", err)
	}
	added := make(chan error)
	go func() { added <- n.Add(t.Context(), pod("bad")) }()
	n.connect(zdspb.Version_V1).expect("complete", "add bad")
	if err := next(t, added); err == nil || !strings.Contains(err.Error(), "proxy: no") {
		t.Errorf("got %v, want the refusal", err)
	}
	n.connect(zdspb.Version_V1).expect("complete")
}

func TestAProxyOfAnotherVersionDisturbsNothing(t *testing.T) {
	n := startNode(t)
	proxy := n.connect(zdspb.Version_V1)
	proxy.expect("complete")
	n.connect(zdspb.Version_V1 + 1).expect("closed")
	n.must(n.Add(t.Context(), pod("a")))
	proxy.expect("add a")
}
