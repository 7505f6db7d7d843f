package l4

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/netip"
	"slices"

	"cluster.local/proa/internal/mesh/authz"
	"cluster.local/proa/internal/mesh/ca"
	"cluster.local/proa/internal/mesh/l7"
	"cluster.local/proa/internal/mesh/route"
	"cluster.local/proa/internal/mesh/spiffe"
	"cluster.local/proa/internal/mesh/wire"
	"cluster.local/proa/internal/mesh/wire/workloadpb"
	"cluster.local/proa/internal/mesh/xds"
	"cluster.local/proa/internal/mesh/zds"
)

// A Forecaster is a pod's proxy without its sockets. It decides as that proxy
// would, except by NetworkPolicy, and connects to nothing.
type Forecaster struct{ pod *pod }

// A Leg is one way that a connection can go.
type Leg struct {
	From netip.Addr
	To   netip.AddrPort
	// Onward is what is asked of the destination, if that is a waypoint.
	Onward netip.AddrPort
	// Client and Server are zero for plaintext. Spliced says that the bytes stay in one node's kernel.
	Client, Server spiffe.ID
	Spliced        bool
	Err            error
}

// An Admission is the destination's answer to a Leg.
type Admission struct {
	Err error
	// Strict and Fenced say that the refusal is a PeerAuthentication's, or for avoiding a waypoint.
	Strict, Fenced bool
	Policy         authz.Explanation
	// Guard, if set, goes on to judge each request.
	Guard *l7.Guard
}

// NewForecaster stands in for the proxy that holds these resources and serves the pod. The node is empty for a sidecar.
func NewForecaster(held xds.Change, node string, workload zds.Workload, address netip.Addr, options l7.Options) (*Forecaster, error) {
	p := &proxy{node: node, log: options.Log, directory: newDirectory(), local: map[netip.Addr]*pod{}}
	p.directory.apply(held)
	standIn := func(w *workloadpb.Workload, address netip.Addr) *pod {
		return &pod{proxy: p, described: w, ns: &namespace{address: address}, credential: &ca.Credential{ID: identityOf(w)}}
	}
	for address := range p.directory.workloads {
		if w := p.directory.workloads.latest(address); node != "" && w.Node == node && w.TunnelProtocol == workloadpb.TunnelProtocol_HBONE && !w.NativeTunnel {
			p.local[address] = standIn(w, address)
		}
	}
	described := p.directory.addresses[wire.WorkloadName(workload.Namespace, workload.Name)].GetWorkload()
	if described == nil {
		return nil, errors.New("the proxy does not know the pod yet")
	}
	self := standIn(described, address)
	self.Workload, self.described, self.guard = workload, nil, l7.NewGuard(route.Policy{}, route.Telemetry{}, options)
	self.updatePolicies(p.directory)
	if node == "" {
		s := &Sidecar{SidecarConfig: SidecarConfig{Pod: workload}, proxy: p}
		p.sidecar, s.router, s.configs = s, l7.NewRouter(options), map[string]route.Config{}
		s.scope.Store(&route.Scope{})
		s.names.Store(newDirectory())
		s.takeRoutes(held)
	}
	return &Forecaster{self}, nil
}

// Identity returns the pod's.
func (f *Forecaster) Identity() spiffe.ID { return f.pod.identity() }

// Entry returns the address that the proxy's DNS gives for a ServiceEntry's host, if the name is one.
func (f *Forecaster) Entry(name string) (address netip.Addr) {
	p := f.pod
	for _, network := range p.proxy.sidecar.closerEntry(p.proxy.directory.entryNamed(name, p.described), name, p.described).GetAddresses() {
		if address, _ = netip.AddrFromSlice(network.Address); address.Is4() {
			break
		}
	}
	return address
}

// Router returns a sidecar's, if it has routes for the target. Otherwise the error is that of the outbound policy.
func (f *Forecaster) Router(target netip.AddrPort) (*l7.Router, error) {
	s := f.pod.proxy.sidecar
	if s != nil && s.router.Takes(target) {
		return s.router, nil
	}
	return nil, s.permits(f.pod, target)
}

// Leave lists the ways to a target. An endpoint that is a name is not looked up, and gives a *net.DNSError.
func (f *Forecaster) Leave(target netip.AddrPort) []Leg {
	// The proxy draws one way at random. So many draws miss one about once in 10^13 times.
	const drawsForEach = 30
	offline, cancel := context.WithCancel(context.Background())
	cancel()
	found := map[netip.AddrPort]Leg{}
	for draws := 0; draws < drawsForEach*(len(found)+2); draws++ {
		attempt := &flow{ctx: offline, destination: party{address: target}}
		to, err := f.pod.redirect(attempt, target)
		var neighbour *pod
		if err == nil {
			neighbour, err = f.pod.route(attempt, to)
		}
		found[attempt.destination.address] = Leg{
			From: f.pod.ns.address, To: attempt.destination.address, Onward: attempt.onward,
			Client: attempt.source.identity, Server: attempt.destination.identity, Spliced: neighbour != nil, Err: err,
		}
	}
	return slices.SortedFunc(maps.Values(found), func(a, b Leg) int { return a.To.Compare(b.To) })
}

// Arrive judges a leg that ends at the pod.
func (f *Forecaster) Arrive(leg Leg) (a Admission) {
	in := &flow{direction: inbound, identified: leg.Client != spiffe.ID{}}
	in.source, in.destination = party{address: netip.AddrPortFrom(leg.From, 0), identity: leg.Client}, party{address: cmp.Or(leg.Onward, leg.To)}
	a.Err = f.pod.admit(in)
	if a.Guard, a.Fenced = in.guard, errors.Is(a.Err, errSkipsWaypoint); in.judged != nil && !in.onward.IsValid() && !a.Fenced {
		a.Strict = authz.Check(authz.Authenticating(f.pod.policies), *in.judged) != nil
		if in.guard == nil {
			a.Policy = authz.Explain(f.pod.policies, *in.judged)
		}
	}
	return a
}
