package why

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/mesh/authz"
	"cluster.local/proa/internal/mesh/l4"
	"cluster.local/proa/internal/mesh/l7"
	"cluster.local/proa/internal/mesh/spiffe"
	"cluster.local/proa/internal/network/policy"
)

// dial follows a connection that a pod's application makes.
func (j *journey) dial(t trip, client *corev1.Pod, target netip.AddrPort) error {
	proxy, err := j.proxyOf(client, target.Addr())
	if err != nil {
		return err
	} else if !addressOf(client, target.Addr()).IsValid() {
		return j.end(t, Failed, "the client has no address of the same family as "+target.Addr().String(), "Use the Service's name, or its other address.")
	} else if proxy == nil {
		return j.connect(t, client, target)
	}
	router, err := proxy.Router(target)
	if err != nil {
		return j.end(t, Denied, err.Error(), "Add a ServiceEntry for the destination, or widen the Sidecar resource's egress.")
	} else if router == nil {
		return j.connect(t, client, target)
	}
	peer := l7.Peer{Source: netip.AddrPortFrom(addressOf(client, target.Addr()), 0), Destination: target, Identity: proxy.Identity().String()}
	forecast, err := router.Forecast(j.ctx, peer, t.request)
	return j.routed(t.step("sidecar", "has routes for this destination"), client, peer, forecast, err)
}

// connect forks a trip at each endpoint that the client's proxy, or else its kernel, may pick.
func (j *journey) connect(t trip, client *corev1.Pod, target netip.AddrPort) error {
	service, err := j.serviceAt(target.Addr())
	if err != nil {
		return err
	}
	legs := []l4.Leg{{From: addressOf(client, target.Addr()), To: target}}
	proxy, err := j.proxyOf(client, target.Addr())
	if err != nil {
		return err
	} else if proxy != nil {
		legs = proxy.Leave(target)
	}
	if service != nil {
		i := slices.IndexFunc(service.Spec.Ports, func(p corev1.ServicePort) bool {
			return p.Port == int32(target.Port()) && p.Protocol == corev1.ProtocolTCP
		})
		if i < 0 {
			return j.end(t, Failed, fmt.Sprintf("the Service %s has no TCP port %d; it has %s", service.Name, target.Port(), portsOf(service)), "Use one of the Service's own ports, not the pod's.")
		}
		if legs[0].To == target && legs[0].Err == nil {
			if legs, err = j.balance(client, service, service.Spec.Ports[i], legs[0]); err != nil {
				return err
			}
		}
		if len(legs) == 0 || errors.Is(legs[0].Err, l4.ErrNoEndpoint) {
			return j.noEndpoint(t, service.Namespace, service.Name)
		}
	}
	for _, leg := range legs {
		if err := j.travel(t.split(len(legs)), client, leg); err != nil {
			return err
		}
	}
	return nil
}

// balance lists the endpoints that the kernel may put in place of a cluster IP.
func (j *journey) balance(client *corev1.Pod, service *corev1.Service, port corev1.ServicePort, leg l4.Leg) (legs []l4.Leg, err error) {
	family := discoveryv1.AddressTypeIPv4
	if leg.To.Addr().Is6() {
		family = discoveryv1.AddressTypeIPv6
	}
	backends, err := j.backendsOf(service, port, family)
	for _, b := range backends {
		if b.node == client.Spec.NodeName || ptr.Deref(service.Spec.InternalTrafficPolicy, "") != corev1.ServiceInternalTrafficPolicyLocal {
			legs = append(legs, l4.Leg{From: leg.From, To: b.address})
		}
	}
	return legs, err
}

// travel takes one leg across the network.
func (j *journey) travel(t trip, client *corev1.Pod, leg l4.Leg) error {
	if name, ok := errors.AsType[*net.DNSError](leg.Err); ok {
		return j.elsewhere(t, "the ServiceEntry leads to "+name.Name+", which the node looks up")
	} else if leg.Err != nil {
		return j.end(t, Failed, leg.Err.Error(), "Check the waypoint or the ServiceEntry that is named: `kubectl get gateways,serviceentries -A`.")
	}
	server, err := j.podAt(leg.To.Addr())
	if err != nil {
		return err
	}
	about, name, how := "endpoint", leg.To.String(), Plaintext
	if leg.Onward.IsValid() {
		about = "waypoint"
	}
	if server != nil {
		name = nameOf(server) + " at " + name + ", " + standing(server)
	}
	transport := "plaintext"
	if leg.Spliced {
		how, transport = SameNode, "spliced in the node's kernel, as "+leg.Client.Principal()
	} else if leg.Client != (spiffe.ID{}) {
		how, transport = MutualTLS, "mutual TLS, as "+leg.Client.Principal()+" to "+leg.Server.Principal()
	}
	t, t.Encryption = t.step(about, name), weaker(t.Encryption, how)
	t = t.step("transport", transport)
	if client.Spec.HostNetwork && server != nil && server.Spec.NodeName == client.Spec.NodeName {
		return j.deliver(t.step("policy", "a node reaches its own pods under any policy"), server, leg)
	}
	policies, err := j.policiesOf(client, server)
	if err != nil {
		return err
	}
	attempt := policy.Attempt{Client: client, Server: server, From: leg.From, To: leg.To, Protocol: corev1.ProtocolTCP, Namespaces: j.namespaces}
	if client.Spec.HostNetwork {
		attempt.Client = nil
	}
	egress, ingress := policy.Explain(policies, attempt)
	for _, side := range []struct {
		direction, pod string
		policy.Decision
	}{{"egress", "client", egress}, {"ingress", about, ingress}} {
		if !side.Allowed {
			t = t.step("NetworkPolicy", fmt.Sprintf("the %s is isolated for %s, and no rule matches", side.pod, side.direction))
			return j.end(t, Denied, fmt.Sprintf("no %s rule of NetworkPolicy %s allows %s to port %d", side.direction, some(side.Isolating), nameOf(client), leg.To.Port()),
				fmt.Sprintf("Add an %s rule for that peer and port, to that policy or to a new one that selects the %s.", side.direction, side.pod))
		} else if side.Rule != "" {
			t = t.step("NetworkPolicy", "allowed by "+side.direction+" "+side.Rule)
		}
	}
	return j.arrive(t, server, leg)
}

// arrive has the destination's proxy judge a connection, if it has one.
func (j *journey) arrive(t trip, server *corev1.Pod, leg l4.Leg) error {
	peer := l7.Peer{Source: netip.AddrPortFrom(leg.From, 0), Destination: leg.To, Identity: leg.Client.String()}
	if server == nil {
		return j.end(t, Delivered, "to "+leg.To.String()+", which is no pod; what lies beyond decides", "")
	} else if isGateway(server) {
		return j.enter(t, server, peer, false)
	}
	proxy, err := j.proxyOf(server, leg.To.Addr())
	if err != nil {
		return err
	} else if proxy == nil {
		return j.deliver(t, server, leg)
	}
	admission := proxy.Arrive(leg)
	switch {
	case admission.Strict:
		return j.end(t.step("PeerAuthentication", "STRICT on this port"), Denied, "a STRICT PeerAuthentication requires mutual TLS, and the connection is plaintext",
			"Put the client in the mesh, with the label istio.io/dataplane-mode=ambient, or make that port PERMISSIVE.")
	case admission.Fenced:
		return j.end(t, Denied, "a policy depends on a waypoint, and this connection does not pass it", "Call the Service by its name, from a pod in the mesh.")
	case admission.Err != nil && (admission.Policy.Denies || len(admission.Policy.Allows) > 0 && admission.Policy.Policy == ""):
		return j.unauthorized(t, admission.Policy, peer, "")
	case errors.Is(admission.Err, authz.ErrDenied):
		return j.end(t, Denied, admission.Err.Error(), "Change that resource.")
	case admission.Err != nil:
		return j.end(t, Failed, admission.Err.Error(), "Use another address or port.")
	case isWaypoint(server) && leg.Onward.IsValid():
		peer.Destination = leg.Onward
		return j.enter(t, server, peer, true)
	case admission.Guard != nil:
		forecast, err := admission.Guard.Forecast(j.ctx, peer, t.request)
		return j.judge(t, peer, forecast, err, func(t trip) error { return j.deliver(t, server, leg) })
	}
	return j.deliver(authorized(t, admission.Policy), server, leg)
}

func (j *journey) deliver(t trip, server *corev1.Pod, leg l4.Leg) error {
	t.Pod = nameOf(server)
	port := corev1.ServicePort{Protocol: corev1.ProtocolTCP, TargetPort: intstr.FromInt32(int32(leg.To.Port()))}
	var advice string
	if wrongPort(port, []corev1.Pod{*server}) != "" {
		advice = fmt.Sprintf("The pod declares other ports than %d. If the connection is refused, check the port and the Service's targetPort.", leg.To.Port())
	}
	return j.end(t, Delivered, fmt.Sprintf("to %s, %s", t.Pod, t.Encryption.words()), advice)
}
