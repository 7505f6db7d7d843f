package l4

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"cluster.local/proa/internal/doorman"
	"cluster.local/proa/internal/mesh/ca"
	"cluster.local/proa/internal/mesh/capture"
	"cluster.local/proa/internal/mesh/hbone"
	"cluster.local/proa/internal/mesh/l7"
	"cluster.local/proa/internal/mesh/wire"
	"cluster.local/proa/internal/mesh/wire/securitypb"
	"cluster.local/proa/internal/mesh/wire/workloadpb"
	"cluster.local/proa/internal/mesh/zds"
	"cluster.local/proa/internal/panics"
)

const (
	// drainTimeout is how long the last bytes of a pod that has gone may take.
	drainTimeout = 250 * time.Millisecond
	// acceptPause follows a failure to accept, such as a lack of descriptors.
	acceptPause = 100 * time.Millisecond
)

var errRemoved = errors.New("the pod has left the mesh")

// A pod is the proxy's presence in one network namespace.
type pod struct {
	zds.Workload
	proxy      *proxy
	ns         *namespace
	credential *ca.Credential
	tunnels    *hbone.Pool
	listeners  map[*net.TCPListener]func(*net.TCPConn)
	names      *net.UDPConn // nil if DNS is not captured

	ctx     context.Context // ends the pod's connections
	cancel  context.CancelCauseFunc
	running sync.WaitGroup

	mu sync.Mutex
	// described outlasts the pod's API object, which a forced deletion removes
	// while the pod still runs. It is written under the proxy's lock too.
	described *workloadpb.Workload
	policies  []*securitypb.Authorization
	guard     *l7.Guard // nil until it has had HTTP rules
	flows     map[*flow]bool
}

func newPod(proxy *proxy, workload zds.Workload, ns *namespace) *pod {
	p := &pod{Workload: workload, proxy: proxy, ns: ns, listeners: map[*net.TCPListener]func(*net.TCPConn){}, flows: map[*flow]bool{}}
	p.ctx, p.cancel = context.WithCancelCause(context.Background())
	p.tunnels = hbone.NewPool(p.dialTunnel)
	return p
}

func (p *pod) listen() (err error) {
	if s := p.proxy.sidecar; s != nil && s.Gateway {
		return nil
	}
	if p.proxy.cfg.DNS.Is4() {
		if p.names, err = p.udp(netip.AddrPortFrom(loopback, capture.DNSPort)); err != nil {
			return fmt.Errorf("%w; a pod in the mesh must leave UDP port 15053 free", err)
		}
	}
	for address, handle := range map[netip.AddrPort]func(*net.TCPConn){
		netip.AddrPortFrom(loopback, capture.OutboundPort):      p.outbound,
		netip.AddrPortFrom(p.ns.address, capture.PlaintextPort): p.inboundPlaintext,
		netip.AddrPortFrom(p.ns.address, capture.HBONEPort):     p.inboundTunnel,
	} {
		key := heirloom{p.UID, address.String()}
		if listener := p.proxy.inherited[key]; listener != nil {
			delete(p.proxy.inherited, key)
			p.listeners[listener] = handle
			continue
		}
		listener, err := p.ns.listen(p.ctx, address)
		if err != nil {
			return fmt.Errorf("%w; a pod in the mesh must leave ports 15001, 15006 and 15008 free", err)
		}
		p.listeners[listener] = handle
	}
	return nil
}

func (p *pod) serve() {
	if p.names != nil {
		go p.serveNames()
	}
	for listener, handle := range p.listeners {
		p.running.Go(func() {
			select {
			case <-p.proxy.complete:
				p.accept(listener, handle)
			case <-p.ctx.Done():
			}
		})
	}
}

func (p *pod) accept(listener *net.TCPListener, handle func(*net.TCPConn)) {
	for open := new(doorman.Tally); ; {
		conn, err := listener.AcceptTCP()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			p.proxy.log.Warn("connection not accepted", "pod", p.Namespace+"/"+p.Name, "err", err)
			time.Sleep(acceptPause)
			continue
		} else if !open.Admit(conn) {
			continue
		}
		p.running.Go(func() {
			defer open.Leave()
			defer conn.Close()
			defer panics.Contain()
			handle(conn)
		})
	}
}

// drain gives the connections that are open a moment to finish.
func (p *pod) drain(patience time.Duration) {
	p.mu.Lock()
	open := slices.Collect(maps.Keys(p.flows))
	p.mu.Unlock()
	deadline := time.After(patience)
	for _, f := range open {
		select {
		case <-f.ctx.Done():
		case <-deadline:
			return
		}
	}
}

func (p *pod) stopListening() {
	for listener := range p.listeners {
		listener.Close()
	}
}

// close returns when the pod's sockets are closed.
func (p *pod) close() {
	p.stopListening()
	if p.names != nil {
		p.names.Close()
	}
	p.cancel(errRemoved)
	p.running.Wait()
	p.ns.close()
}

// updatePolicies needs the proxy's lock.
func (p *pod) updatePolicies(d *directory) (changed bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	earlier := p.described
	if described := d.addresses[wire.WorkloadName(p.Namespace, p.Name)].GetWorkload(); described != nil {
		p.described = described
	}
	if p.described == nil {
		return false
	}
	before := p.policies
	p.policies = d.policiesOf(p.described)
	return p.updateGuard(earlier) || !slices.Equal(before, p.policies) ||
		earlier != p.described && (earlier.GetTrustDomain() != p.described.TrustDomain || !proto.Equal(earlier.GetFence(), p.described.Fence))
}
