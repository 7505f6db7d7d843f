package zds

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"time"

	"cluster.local/proa/internal/mesh/socket"
	"cluster.local/proa/internal/mesh/wire/zdspb"
)

// ackTimeout is how long a proxy may take over a message before it is dropped.
const ackTimeout = 15 * time.Second

// errLost marks a failure of the connection, as opposed to a refusal.
var errLost = errors.New("the proxy has gone")

// A Pod is a workload and the path of its network namespace.
type Pod struct {
	Workload
	NetNS string
}

// A Server is the node's side.
type Server struct {
	path      string
	dropped   func(uid string)
	listening chan struct{}
	greeted   chan struct{}
	log       *slog.Logger

	turn      chan struct{} // a lock that can be waited for with a context
	pods      map[string]Pod
	proxy     *net.UnixConn // has had the snapshot; nil if none has
	connected chan struct{} // closed and replaced when one has
}

// NewServer returns a server whose proxy should already serve the given pods.
// It calls dropped, which must not block, if a proxy refuses a pod on
// connecting; the pod is then forgotten until it is added again.
func NewServer(path string, pods []Pod, dropped func(uid string), log *slog.Logger) *Server {
	s := &Server{path: path, dropped: dropped, log: log, listening: make(chan struct{}), greeted: make(chan struct{}, 1), turn: make(chan struct{}, 1), pods: map[string]Pod{}, connected: make(chan struct{})}
	for _, pod := range pods {
		s.pods[pod.UID] = pod
	}
	return s
}

// Listening is closed once a proxy can connect.
func (s *Server) Listening() <-chan struct{} { return s.listening }

// Greeted yields after a proxy has been given all the pods.
func (s *Server) Greeted() <-chan struct{} { return s.greeted }

// Run accepts proxies until ctx ends. The latest to connect is the one that is
// told of changes.
func (s *Server) Run(ctx context.Context) error {
	listener, err := socket.Listen(network, s.path)
	if err != nil {
		return fmt.Errorf("listen for the proxy: %w", err)
	}
	defer listener.Close()
	defer context.AfterFunc(ctx, func() { listener.Close() })()
	close(s.listening)
	release := func() {} // closes the previous proxy's connection
	for {
		conn, err := listener.AcceptUnix()
		release()
		if ctx.Err() != nil {
			return nil
		} else if err != nil {
			return fmt.Errorf("accept the proxy: %w", err)
		}
		stop := context.AfterFunc(ctx, func() { conn.Close() })
		release = func() { stop(); conn.Close() }
		if err := s.greet(ctx, conn); err != nil && ctx.Err() == nil {
			s.log.Warn("proxy not connected", "err", err)
			conn.Close()
		}
	}
}

func (s *Server) lock(ctx context.Context) error {
	select {
	case s.turn <- struct{}{}:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("wait for the proxy: %w", ctx.Err())
	}
}

func (s *Server) unlock() { <-s.turn }

func (s *Server) greet(ctx context.Context, conn *net.UnixConn) error {
	var hello zdspb.ZdsHello
	if err := conn.SetDeadline(time.Now().Add(ackTimeout)); err != nil {
		return err
	}
	file, err := receive(conn, &hello)
	if file.Close(); err != nil {
		return err
	}
	if hello.Version != zdspb.Version_V1 {
		return fmt.Errorf("it speaks version %d of ZDS, not 1", hello.Version)
	}
	if err := s.lock(ctx); err != nil {
		return err
	}
	defer s.unlock()
	for uid, pod := range s.pods {
		if err := add(conn, pod); errors.Is(err, errLost) {
			return err
		} else if err != nil {
			s.log.Warn("the proxy does not serve a pod", "pod", pod.Namespace+"/"+pod.Name, "err", err)
			delete(s.pods, uid)
			s.dropped(uid)
		}
	}
	if err := call(conn, &zdspb.WorkloadRequest{Payload: &zdspb.WorkloadRequest_SnapshotSent{SnapshotSent: &zdspb.SnapshotSent{}}}, nil); err != nil {
		return err
	}
	close(s.connected)
	s.proxy, s.connected = conn, make(chan struct{})
	select {
	case s.greeted <- struct{}{}:
	default:
	}
	return nil
}

// Add returns once a proxy serves the pod, waiting for one if need be.
func (s *Server) Add(ctx context.Context, pod Pod) error {
	for {
		if err := s.lock(ctx); err != nil {
			return err
		}
		err, connected := errLost, s.connected
		if s.proxy != nil {
			err = add(s.proxy, pod)
		}
		if err == nil {
			s.pods[pod.UID] = pod
		}
		s.unlock()
		if !errors.Is(err, errLost) {
			return err
		}
		select {
		case <-connected:
		case <-ctx.Done():
			return fmt.Errorf("wait for the proxy: %w", ctx.Err())
		}
	}
}

// Delete ends the service of a pod. A proxy that is away learns of it from the
// next snapshot.
func (s *Server) Delete(ctx context.Context, uid string) error {
	if err := s.lock(ctx); err != nil {
		return err
	}
	defer s.unlock()
	delete(s.pods, uid)
	if s.proxy == nil {
		return nil
	}
	err := call(s.proxy, &zdspb.WorkloadRequest{Payload: &zdspb.WorkloadRequest_Del{Del: &zdspb.DelWorkload{Uid: uid}}}, nil)
	if errors.Is(err, errLost) {
		return nil
	}
	return err
}

func add(conn *net.UnixConn, pod Pod) error {
	namespace, err := os.Open(pod.NetNS)
	if err != nil {
		return err
	}
	defer namespace.Close()
	info := &zdspb.WorkloadInfo{Name: pod.Name, Namespace: pod.Namespace, ServiceAccount: pod.ServiceAccount}
	return call(conn, &zdspb.WorkloadRequest{Payload: &zdspb.WorkloadRequest_Add{Add: &zdspb.AddWorkload{Uid: pod.UID, WorkloadInfo: info}}}, namespace)
}

// call sends a request and waits for its acknowledgement.
func call(conn *net.UnixConn, request *zdspb.WorkloadRequest, file *os.File) error {
	var response zdspb.WorkloadResponse
	err := conn.SetDeadline(time.Now().Add(ackTimeout))
	if err == nil {
		err = send(conn, request, file)
	}
	if err == nil {
		file, err = receive(conn, &response)
		file.Close()
	}
	if err != nil {
		conn.Close() // a late acknowledgement must not pass for the next one
		return fmt.Errorf("%w: %w", errLost, err)
	}
	if text := response.GetAck().GetError(); text != "" {
		return fmt.Errorf("proxy: %s", text)
	}
	return nil
}
