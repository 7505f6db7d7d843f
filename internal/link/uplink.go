package link

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"cluster.local/proa/internal/doorman"
	"cluster.local/proa/internal/grid"
	"cluster.local/proa/internal/join"
	"cluster.local/proa/internal/lifeline"
	"cluster.local/proa/internal/pki"
)

// UplinkConfig describes a node's way to the servers.
type UplinkConfig struct {
	State *join.State // remembers the servers
	// Given are the servers that the user named. They are tried whatever the cluster lists.
	Given []string
	// Own is this node's own address as a server, if it is one.
	Own         string
	Authority   *x509.CertPool
	Certificate pki.Source
	// Renew, if set, is join.Credentials' Renew.
	Renew func(ctx context.Context, servers []string, turnedAway bool) error
}

// An Uplink keeps a link to every server.
type Uplink struct {
	cfg     UplinkConfig
	tls     *tls.Config
	log     *slog.Logger
	links   links
	learnt  chan struct{}
	refusal chan error // the cluster has removed this node

	adopting sync.Mutex

	mu      sync.Mutex
	servers []string // the last to answer first
}

// NewUplink returns an uplink that has dialled nothing yet.
func NewUplink(cfg UplinkConfig, log *slog.Logger) *Uplink {
	u := &Uplink{cfg: cfg, tls: join.TLS(cfg.Authority, cfg.Certificate), log: log, learnt: make(chan struct{}, 1), refusal: make(chan error, 1)}
	u.know(cfg.State.Servers)
	return u
}

func (u *Uplink) know(listed []string) {
	u.mu.Lock()
	defer u.mu.Unlock()
	wanted, servers := slices.Concat(u.cfg.Given, listed), []string(nil)
	for _, server := range slices.Concat(u.servers, wanted) {
		if slices.Contains(wanted, server) && !slices.Contains(servers, server) && server != u.cfg.Own {
			servers = append(servers, server)
		}
	}
	u.servers = servers
}

func (u *Uplink) known() []string {
	u.mu.Lock()
	defer u.mu.Unlock()
	return slices.Clone(u.servers)
}

// Follow learns the servers, live or not, from the `kubernetes` Service.
func (u *Uplink) Follow(endpointSlices cache.SharedIndexInformer) error {
	learn := func(obj any) {
		slice := obj.(*discoveryv1.EndpointSlice)
		if slice.Namespace != metav1.NamespaceDefault || slice.Name != "kubernetes" || len(slice.Ports) == 0 || slice.Ports[0].Port == nil {
			return
		}
		var listed []string
		for _, endpoint := range slice.Endpoints {
			listed = append(listed, net.JoinHostPort(endpoint.Addresses[0], strconv.Itoa(int(*slice.Ports[0].Port))))
		}
		if state := u.cfg.State; len(listed) > 0 && !slices.Equal(listed, state.Servers) {
			if err := state.Update(func() { state.Servers = listed }); err != nil {
				u.log.Warn("servers not remembered", "error", err)
			}
			u.know(listed)
			select {
			case u.learnt <- struct{}{}:
			default:
			}
		}
	}
	_, err := endpointSlices.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: learn, UpdateFunc: func(_, obj any) { learn(obj) }})
	return err
}

// Run serves the servers until ctx ends, or the cluster has removed this node.
func (u *Uplink) Run(ctx context.Context, services Services) error {
	var running sync.WaitGroup
	defer running.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	routes, dialling := services.routes(u.log), map[string]context.CancelFunc{}
	for {
		servers := u.known()
		for server, stop := range dialling {
			if !slices.Contains(servers, server) {
				stop()
				delete(dialling, server)
			}
		}
		for _, server := range servers {
			if dialling[server] == nil {
				ctx, stop := context.WithCancel(ctx)
				dialling[server] = stop
				running.Go(func() { u.keep(ctx, server, routes) })
			}
		}
		select {
		case <-u.learnt:
		case err := <-u.refusal:
			return err
		case <-ctx.Done():
			return nil
		}
	}
}

func (u *Uplink) keep(ctx context.Context, server string, routes *grid.Routes) {
	quiet := false
	grid.Redial(ctx, func() {
		raw, err := u.upgrade(ctx, server)
		if err == nil {
			quiet, err = false, u.carry(ctx, grid.New(raw, grid.Dialer, routes))
		}
		if err != nil && !quiet && ctx.Err() == nil {
			quiet = true
			u.log.Warn("no link to a server; still trying", "server", server, "error", err)
		}
	})
}

// carry runs a connection to its end. If its server has a link already, by
// another address, it hangs up and waits for that one's end instead.
func (u *Uplink) carry(running context.Context, conn *grid.Conn) error {
	var ended sync.WaitGroup
	defer ended.Wait()
	ctx, hangUp := context.WithCancel(running)
	defer hangUp()
	ended.Go(func() { _ = conn.Run(ctx) }) // Err has it too.
	peer, err := hello().Call(ctx, conn, struct{}{})
	if err != nil {
		return err
	}
	u.adopting.Lock()
	other, _ := u.links.find(peer.Server)
	if other == nil && peer.Server != u.cfg.State.Name {
		defer u.links.keep(peer.Server, conn)()
		u.adopting.Unlock()
		if _, err := conn.Open(ctx, holdID, ""); err != nil {
			return err
		}
		u.log.Info("linked to a server", "server", peer.Server)
		<-conn.Done()
		return conn.Err()
	}
	u.adopting.Unlock()
	hangUp()
	var free <-chan struct{}
	if other != nil {
		free = other.Done()
	}
	select {
	case <-free:
	case <-running.Done():
	}
	return nil
}

// renew keeps the certificate fresh. Any failure but a refusal can wait for the next try.
func (u *Uplink) renew(ctx context.Context, turnedAway bool) {
	if u.cfg.Renew == nil {
		return
	}
	if err := u.cfg.Renew(ctx, u.known(), turnedAway); join.Refused(err) {
		select {
		case u.refusal <- err:
		default:
		}
	}
}

func dialTLS(ctx context.Context, server string, config *tls.Config, patience lifeline.Patience) (net.Conn, error) {
	raw, err := patience.Dial(ctx, "tcp", server)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	conn := tls.Client(raw, config)
	if err := conn.HandshakeContext(ctx); err != nil {
		raw.Close()
		return nil, fmt.Errorf("%s: %w", server, err)
	}
	return conn, nil
}

// upgrade returns a connection on which the server speaks the grid's protocol.
func (u *Uplink) upgrade(ctx context.Context, server string) (net.Conn, error) {
	u.renew(ctx, false)
	conn, err := dialTLS(ctx, server, u.tls, lifeline.Long)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	fmt.Fprintf(conn, "GET %s HTTP/1.1\r\nHost: kubernetes\r\nConnection: Upgrade\r\nUpgrade: %s\r\n\r\n", join.GridPath, protocol)
	response, err := http.ReadResponse(bufio.NewReader(byteAtATime{conn}), nil)
	if err == nil {
		defer response.Body.Close()
		if response.StatusCode == http.StatusSwitchingProtocols {
			return conn, nil
		}
		err = join.Failure(response)
		u.renew(ctx, response.StatusCode == http.StatusUnauthorized)
	}
	conn.Close()
	return nil, err
}

// byteAtATime keeps a buffer from taking what follows the response.
type byteAtATime struct{ io.Reader }

func (r byteAtATime) Read(p []byte) (int, error) { return r.Reader.Read(p[:min(len(p), 1)]) }

// ForwardMesh carries each connection that the listener accepts to the mesh's
// control plane on some server, until ctx ends.
func (u *Uplink) ForwardMesh(ctx context.Context, listener net.Listener) error {
	defer context.AfterFunc(ctx, func() { listener.Close() })()
	for {
		proxy, err := doorman.Accept(listener.Accept)
		if errors.Is(err, net.ErrClosed) {
			return nil
		} else if err != nil {
			return err
		}
		go func() {
			defer proxy.Close() // It dials again.
			if conn := u.links.await(ctx, anyPeer); conn != nil {
				if stream, err := conn.Open(ctx, meshID, ""); err == nil {
					splice(proxy, stream)
				}
			}
		}()
	}
}
