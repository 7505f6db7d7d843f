// Package l4 is the node proxy. It listens inside the network namespace of each
// pod in the mesh, and carries that pod's TCP under that pod's identity.
//
//	application -> :15001 -> route -> HBONE, a pod of this node, or plaintext
//	HBONE peer  -> :15008 -> policy -> application, or a waypoint's process
//	other peer  -> :15006 -> policy -> application
//
// Policy is judged at the destination, when a connection is made and again
// whenever the configuration changes. No connection is handled until the node
// has named all its pods, since until then a peer in the mesh could be taken for
// one outside. With the node or the control plane away, the proxy goes on with
// what it knows.
//
// A Sidecar is the same proxy inside one pod, without privilege.
package l4

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	istioca "istio.io/api/security/v1alpha1"

	"cluster.local/proa/internal/mesh/ca"
	"cluster.local/proa/internal/mesh/metrics"
	"cluster.local/proa/internal/mesh/spiffe"
	"cluster.local/proa/internal/mesh/wire"
	"cluster.local/proa/internal/mesh/wire/securitypb"
	"cluster.local/proa/internal/mesh/xds"
	"cluster.local/proa/internal/mesh/zds"
	"cluster.local/proa/internal/network/policy/verdict"
)

// Config describes a node's proxy.
type Config struct {
	NodeName string
	RunDir   string     // holds the sockets of the node and of the control plane
	Metrics  string     // the address for Prometheus, if any
	DNS      netip.Addr // the cluster's, if pods' queries to it are captured

	// These are set for a proxy that runs in a pod.
	Dial     func() (*grpc.ClientConn, error) // reaches the control plane, in place of its socket
	Serving  func()                           // is called once this proxy has all the node's pods
	Retiring func()                           // is called once a successor has them
}

type proxy struct {
	cfg        Config
	node       string
	sidecar    *Sidecar // nil in a node's proxy
	control    *xds.Client
	keyring    *ca.Keyring
	complete   chan struct{} // closed once the node has named all its pods
	opened     sync.Once
	configured chan struct{} // closed once the control plane has spoken
	network    verdict.Reader
	metrics    metrics.Registry
	stop       context.CancelCauseFunc
	log        *slog.Logger

	// Owned by the goroutine that follows the node.
	predecessor *succession
	inherited   map[heirloom]*net.TCPListener
	leaveOffice func()
	tidy        *time.Timer

	successors    chan succession
	retiring      context.Context
	beginRetiring context.CancelFunc

	mu        sync.RWMutex
	directory *directory
	pods      map[string]*pod // by UID
	local     map[netip.Addr]*pod
}

func newProxy(cfg Config, conn grpc.ClientConnInterface, log *slog.Logger) *proxy {
	p := &proxy{
		cfg:         cfg,
		node:        cfg.NodeName,
		configured:  make(chan struct{}),
		network:     verdict.Reader{Path: filepath.Join(cfg.RunDir, verdict.File)},
		inherited:   map[heirloom]*net.TCPListener{},
		leaveOffice: func() {},
		successors:  make(chan succession),
		keyring:     ca.NewKeyring(istioca.NewIstioCertificateServiceClient(conn), log),
		complete:    make(chan struct{}),
		log:         log,
		directory:   newDirectory(),
		pods:        map[string]*pod{},
		local:       map[netip.Addr]*pod{},
	}
	p.retiring, p.beginRetiring = context.WithCancel(context.Background())
	return p
}

func meshKeys() []xds.Key {
	return []xds.Key{{Type: wire.AuthorizationType}, {Type: wire.AddressType}, {Type: wire.TrustType}}
}

// Run serves the pods that the node hands over, until ctx ends. The access log
// goes to log.
func Run(ctx context.Context, cfg Config, log *slog.Logger) error {
	if cfg.Dial == nil {
		cfg.Dial = func() (*grpc.ClientConn, error) { return xds.Dial(filepath.Join(cfg.RunDir, xds.Socket)) }
	}
	conn, err := cfg.Dial()
	if err != nil {
		return fmt.Errorf("reach the control plane: %w", err)
	}
	defer conn.Close()
	p := newProxy(cfg, conn, log)
	p.control = xds.NewClient(conn, Role, meshKeys(), p.configure, log)
	ctx, p.stop = context.WithCancelCause(ctx)
	var group errgroup.Group
	group.Go(func() error { return p.control.Run(ctx) })
	p.stop(p.serve(ctx))
	for _, pod := range p.allPods() {
		p.remove(pod)
	}
	p.leaveOffice()
	if err := context.Cause(ctx); !errors.Is(err, context.Canceled) {
		return err
	}
	return group.Wait()
}

// networkRules returns nil where the kernel alone judges NetworkPolicy.
func (p *proxy) networkRules() (*verdict.Rules, error) {
	if p.sidecar != nil {
		return nil, nil
	}
	return p.network.Current()
}

// configure takes in a change from the control plane.
func (p *proxy) configure(change xds.Change) {
	for _, resource := range change {
		if trust, ok := resource.(*securitypb.Trust); ok {
			p.keyring.Trust(trust)
		}
	}
	var rejudge []*pod
	p.mu.Lock()
	p.directory.apply(change)
	for _, pod := range p.pods {
		if pod.updatePolicies(p.directory) {
			rejudge = append(rejudge, pod)
		}
	}
	p.mu.Unlock()
	for _, pod := range rejudge {
		pod.closeDenied()
	}
	select {
	case <-p.configured:
	default:
		close(p.configured)
	}
}

// Add implements zds.Proxy.
func (p *proxy) Add(ctx context.Context, workload zds.Workload, file *os.File) error {
	ns, err := openNamespace(file)
	if err != nil {
		file.Close()
		return err
	}
	if existing := p.pod(workload.UID); existing != nil {
		if existing.ns.sameAs(ns) {
			ns.close()
			return nil
		}
		p.remove(existing)
	}
	return p.add(ctx, workload, ns)
}

func (p *proxy) add(ctx context.Context, workload zds.Workload, ns *namespace) (err error) {
	pod := newPod(p, workload, ns)
	defer func() {
		if err != nil {
			p.remove(pod)
		}
	}()
	if err := p.control.Await(ctx, workload.Namespace+"/"+workload.Name+"/"+workload.UID); err != nil {
		return err
	}
	if pod.credential, err = p.keyring.Acquire(ctx, spiffe.New(workload.Namespace, workload.ServiceAccount)); err != nil {
		return err
	}
	if err := pod.listen(); err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if pod.updatePolicies(p.directory); pod.described == nil {
		return errors.New("the control plane does not know the pod")
	}
	p.pods[pod.UID], p.local[ns.address] = pod, pod
	pod.serve()
	p.tidySoon()
	p.log.Info("pod added", "pod", pod.Namespace+"/"+pod.Name, "address", ns.address, "identity", pod.identity().String())
	return nil
}

// tidySoon gives back the memory that new pods' keys took to make, once they
// have stopped coming. An idle proxy would otherwise keep it for minutes.
func (p *proxy) tidySoon() {
	if p.tidy != nil {
		p.tidy.Stop()
	}
	p.tidy = time.AfterFunc(time.Second, debug.FreeOSMemory)
}

// Delete implements zds.Proxy.
func (p *proxy) Delete(uid string) {
	if pod := p.pod(uid); pod != nil {
		pod.drain(drainTimeout)
		p.remove(pod)
		p.log.Info("pod removed", "pod", pod.Namespace+"/"+pod.Name)
	}
}

// Retain implements zds.Proxy.
func (p *proxy) Retain(uids map[string]bool) {
	for _, pod := range p.allPods() {
		if !uids[pod.UID] {
			p.Delete(pod.UID)
		}
	}
	p.opened.Do(func() {
		close(p.complete)
		var err error
		if p.predecessor != nil {
			err = p.succeed()
		}
		if err != nil {
			p.stop(err)
		} else if p.cfg.Serving != nil {
			p.cfg.Serving()
		}
	})
}

func (p *proxy) remove(pod *pod) {
	p.mu.Lock()
	delete(p.pods, pod.UID)
	if p.local[pod.ns.address] == pod {
		delete(p.local, pod.ns.address)
	}
	p.mu.Unlock()
	pod.close()
	if pod.credential != nil {
		p.keyring.Release(pod.credential)
	}
}

func (p *proxy) pod(uid string) *pod {
	p.mu.RLock()
	defer p.mu.RUnlock()
	return p.pods[uid]
}

func (p *proxy) allPods() []*pod {
	p.mu.RLock()
	defer p.mu.RUnlock()
	return slices.Collect(maps.Values(p.pods))
}
