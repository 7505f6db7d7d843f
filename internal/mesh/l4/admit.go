package l4

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"google.golang.org/protobuf/proto"

	"cluster.local/proa/internal/mesh/authz"
	"cluster.local/proa/internal/mesh/capture"
	"cluster.local/proa/internal/mesh/route"
	"cluster.local/proa/internal/mesh/wire"
	"cluster.local/proa/internal/mesh/wire/workloadpb"
)

var (
	errElsewhere     = errors.New("the destination is not this pod, nor behind it")
	errNetworkPolicy = fmt.Errorf("%w: no NetworkPolicy admits it", authz.ErrDenied)
	errRenamed       = errors.New("the trust domain has changed, and the connection is older")
	errSkipsWaypoint = fmt.Errorf("%w: a policy depends on a waypoint, and the connection has not passed it", authz.ErrDenied)
)

// admit judges an inbound flow, and keeps it subject to later changes. Nothing
// reaches the application without it.
func (p *pod) admit(f *flow) error {
	if err := p.place(f); err != nil {
		return err
	}
	if f.identified { // the kernel has judged plaintext
		network, err := p.proxy.networkRules()
		if err != nil {
			return err
		}
		if !network.MayEnter(f.source.address.Addr(), f.destination.address) {
			return errNetworkPolicy
		}
	}
	c := authz.Connection{Peer: f.source.identity, Source: f.source.address.Addr(), Destination: f.destination.address}
	p.mu.Lock()
	defer p.mu.Unlock()
	if f.judged = &c; len(p.described.RequestPolicy) > 0 && !f.onward.IsValid() {
		f.guard = p.guard
	}
	if err := p.judge(f); err != nil {
		return err
	}
	if f.guard == nil {
		f.dryRun, f.audited = authz.Rehearse(p.policies, c), authz.Audit(p.policies, c)
	}
	return nil
}

// place names a flow's parties, and checks that it is meant for this pod. A
// waypoint also takes those for what it stands before, and no others.
func (p *pod) place(f *flow) error {
	p.proxy.mu.RLock()
	defer p.proxy.mu.RUnlock()
	d, to := p.proxy.directory, f.destination.address
	f.destination.workload = p.described
	if f.identified { // a peer may have proved itself under an alias of the trust domain
		f.source.identity, f.destination.identity = f.source.identity.In(p.described.TrustDomain), p.identity()
	}
	if f.source.workload == nil {
		f.source.workload = d.workloads.latest(f.source.address.Addr())
	}
	if to.Addr() == p.ns.address {
		if f.service == nil {
			f.service = d.serviceAt(p.described, to.Port())
		}
		if to.Port() == capture.PlaintextPort || to.Port() == capture.HBONEPort || to.Port() == route.HandoverPort && p.described.Serves != nil {
			return errOwnPort
		}
		return nil
	}
	wanted := d.workloads.latest(to.Addr()).GetWaypoint()
	if f.service = d.services.latest(to.Addr()); f.service != nil {
		wanted = f.service.Waypoint
	} else if d.workloads[to.Addr()] == nil {
		f.service = d.entryBehind(p.described.Serves, to)
		wanted = f.service.GetWaypoint()
	}
	if !f.identified || wanted == nil || !proto.Equal(wanted, p.described.Serves) {
		return errElsewhere
	}
	f.onward, f.destination.address = to, netip.AddrPortFrom(p.ns.address, capture.HBONEPort)
	return nil
}

// judge needs the pod's lock.
func (p *pod) judge(f *flow) error {
	switch {
	case f.identified && f.judged.Peer.TrustDomain != p.described.TrustDomain:
		return errRenamed
	case p.proxy.sidecar.closes(f.destination.address.Port()):
		return errClosedPort
	case f.onward.IsValid(): // the waypoint's process has the policies
		return nil
	case skips(f, p.described):
		return errSkipsWaypoint
	case len(p.described.RequestPolicy) == 0:
		return authz.Check(p.policies, *f.judged)
	case f.guard == nil:
		return errUninspected
	}
	return authz.Check(authz.Authenticating(p.policies), *f.judged)
}

// skips reports whether a flow has avoided a waypoint that it must pass. Ingress
// passes none, so gateways that the namespace or the mesh's owner runs are let by.
func skips(f *flow, to *workloadpb.Workload) bool {
	if !to.Fence.GetAllPorts() && !slices.Contains(to.Fence.GetPorts(), uint32(f.destination.address.Port())) {
		return false
	}
	peer := f.source.identity
	ingress := f.source.workload.GetRole() == workloadpb.Role_GATEWAY && identityOf(f.source.workload) == peer &&
		(peer.Namespace == to.Namespace || peer.Namespace == wire.RootNamespace)
	return !ingress && !slices.Contains(to.Fence.Waypoints, peer.Principal())
}

// closeDenied ends the inbound connections that would now be refused.
func (p *pod) closeDenied() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for f := range p.flows {
		if f.judged != nil {
			if err := p.judge(f); err != nil {
				f.cancel(err)
			}
		}
	}
}
