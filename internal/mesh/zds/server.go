package zds

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"slices"
	"sync"

	"cluster.local/proa/internal/doorman"
	"cluster.local/proa/internal/mesh/socket"
	"cluster.local/proa/internal/panics"
)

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
	proxies   []*peer       // those that have had the snapshot, the latest last
	connected chan struct{} // closed and replaced when another becomes the latest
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

// Run accepts proxies until ctx ends. The latest to connect gets the new pods.
// If it goes, the one before it is given those that it has missed.
func (s *Server) Run(ctx context.Context) error {
	listener, err := socket.Listen(network, s.path)
	if err != nil {
		return fmt.Errorf("listen for the proxy: %w", err)
	}
	defer listener.Close()
	var attending sync.WaitGroup
	defer attending.Wait()
	running, stop := context.WithCancel(ctx)
	defer stop()
	context.AfterFunc(running, func() { listener.Close() })
	close(s.listening)
	for {
		conn, err := doorman.Accept(listener.AcceptUnix)
		if err != nil && ctx.Err() != nil {
			return nil
		} else if err != nil {
			return fmt.Errorf("accept the proxy: %w", err)
		}
		attending.Go(func() {
			if err := s.attend(running, conn); err != nil && running.Err() == nil {
				s.log.Warn("proxy not connected", "err", err)
			}
		})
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

// attend lasts as long as one proxy's connection.
func (s *Server) attend(ctx context.Context, conn *net.UnixConn) (err error) {
	defer panics.Into(&err)
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	proxy, err := meet(conn)
	if err == nil {
		err = s.greet(ctx, proxy)
	}
	if err != nil {
		return err
	}
	<-proxy.gone
	if err := s.lock(ctx); err != nil {
		return err
	}
	defer s.unlock()
	wasLatest := s.latest() == proxy
	s.proxies = slices.DeleteFunc(s.proxies, func(p *peer) bool { return p == proxy })
	if previous := s.latest(); wasLatest && previous != nil && s.catchUp(previous) == nil {
		s.announce()
	}
	return nil
}

func (s *Server) latest() *peer {
	if len(s.proxies) == 0 {
		return nil
	}
	return s.proxies[len(s.proxies)-1]
}

func (s *Server) greet(ctx context.Context, proxy *peer) error {
	if err := s.lock(ctx); err != nil {
		return err
	}
	defer s.unlock()
	err := s.catchUp(proxy)
	if err == nil {
		err = proxy.endSnapshot()
	}
	if err == nil {
		s.proxies = append(s.proxies, proxy)
		s.announce()
	}
	return err
}

func (s *Server) announce() {
	close(s.connected)
	s.connected = make(chan struct{})
	select {
	case s.greeted <- struct{}{}:
	default:
	}
}

// catchUp gives a proxy the pods that it lacks. It fails only if the proxy goes.
func (s *Server) catchUp(proxy *peer) error {
	for uid, pod := range s.pods {
		if proxy.has[uid] == pod {
			continue
		}
		namespace, err := os.Open(pod.NetNS)
		if err == nil {
			err = proxy.add(pod, namespace)
			namespace.Close()
		} else { // The proxy may still hold the namespace.
			err = errors.Join(err, proxy.keep(pod))
		}
		if errors.Is(err, errLost) {
			return err
		} else if err != nil {
			s.log.Warn("the proxy was not given a pod", "pod", pod.Namespace+"/"+pod.Name, "err", err)
			delete(s.pods, uid)
			s.dropped(uid)
		}
	}
	return nil
}

// Add returns once a proxy serves the pod, waiting for one if need be.
func (s *Server) Add(ctx context.Context, pod Pod) error {
	namespace, err := os.Open(pod.NetNS)
	if err != nil {
		return err
	}
	defer namespace.Close()
	for {
		if err := s.lock(ctx); err != nil {
			return err
		}
		err, connected := errLost, s.connected
		if proxy := s.latest(); proxy != nil {
			err = proxy.add(pod, namespace)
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

// Delete ends the service of a pod, by every proxy that has it. One that is
// away learns of it from the next snapshot.
func (s *Server) Delete(ctx context.Context, uid string) (refusals error) {
	if err := s.lock(ctx); err != nil {
		return err
	}
	defer s.unlock()
	delete(s.pods, uid)
	for _, proxy := range s.proxies {
		if _, has := proxy.has[uid]; !has {
			continue
		}
		if err := proxy.delete(uid); !errors.Is(err, errLost) {
			refusals = errors.Join(refusals, err)
		}
	}
	return refusals
}
