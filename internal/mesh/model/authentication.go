package model

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"

	"google.golang.org/protobuf/types/known/emptypb"
	istio "istio.io/api/security/v1beta1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"

	"cluster.local/proa/internal/mesh/istioroute"
	"cluster.local/proa/internal/mesh/wire/securitypb"
)

// A PeerAuthentication reaches proxies as a policy that denies peers without an
// identity. These are Istio's names for such policies, which no object can have.
const (
	strictName      = "istio_converted_static_strict"
	convertedPrefix = "converted_peer_authentication_"
)

type mode = istio.PeerAuthentication_MutualTLS_Mode

const (
	unset   = istio.PeerAuthentication_MutualTLS_UNSET
	disable = istio.PeerAuthentication_MutualTLS_DISABLE
	strict  = istio.PeerAuthentication_MutualTLS_STRICT
)

// authentication is a PeerAuthentication, read.
type authentication struct {
	*unstructured.Unstructured
	selector labels.Set
	mode     mode
	ports    map[uint32]mode
	warnings []string
}

// AuthenticationWarnings says what of a PeerAuthentication is not enforced as
// written, and what happens instead.
func AuthenticationWarnings(object *unstructured.Unstructured) []string {
	return readAuthentication(object).warnings
}

func readAuthentication(object *unstructured.Unstructured) authentication {
	var spec istio.PeerAuthentication
	err := istioroute.DecodeSpec(object, &spec)
	a := authentication{Unstructured: object, selector: spec.Selector.GetMatchLabels(), mode: spec.Mtls.GetMode(), ports: map[uint32]mode{}}
	for port, tls := range spec.PortLevelMtls {
		if a.ports[port] = tls.GetMode(); port == 0 || port > math.MaxUint16 {
			err = fmt.Errorf("portLevelMtls: %d is not a port", port)
		} else if len(a.selector) == 0 {
			err = fmt.Errorf("portLevelMtls: port %d needs a selector with labels", port)
		}
	}
	if err != nil {
		warning := fmt.Sprintf("spec is not understood (%v), so it counts as STRICT on all ports", err)
		return authentication{Unstructured: object, selector: rawSelector(object), mode: strict, warnings: []string{warning}}
	}
	if a.mode == disable || slices.Contains(slices.Collect(maps.Values(a.ports)), disable) {
		a.warnings = []string{"mode DISABLE acts as PERMISSIVE: pods in the mesh always use mutual TLS with each other"}
	}
	return a
}

// peerModes knows which pods refuse plaintext. The narrowest PeerAuthentication
// that sets a mode decides, and among equals, the oldest.
type peerModes struct {
	strictKey  string
	namespaces map[string]mode
	selected   map[string][]attachment // oldest first; no policy means plaintext is welcome
}

func newPeerModes(objects []*unstructured.Unstructured, publish func(*securitypb.Authorization) (key string)) peerModes {
	m := peerModes{namespaces: map[string]mode{}, selected: map[string][]attachment{}}
	m.strictKey = publish(denyPlaintext(RootNamespace, strictName, &securitypb.Match{}))
	var narrow []authentication
	for _, object := range slices.SortedFunc(slices.Values(objects), olderFirst) {
		a := readAuthentication(object)
		if len(a.selector) > 0 {
			narrow = append(narrow, a)
		} else if _, taken := m.namespaces[a.GetNamespace()]; !taken {
			m.namespaces[a.GetNamespace()] = a.mode
		}
	}
	for _, a := range narrow {
		to := attachment{selector: a.selector}
		if match := a.strictPorts(m.inherited(a.GetNamespace())); match != nil {
			to.policy = publish(denyPlaintext(a.GetNamespace(), convertedPrefix+a.GetName(), match))
		}
		m.selected[a.GetNamespace()] = append(m.selected[a.GetNamespace()], to)
	}
	return m
}

func olderFirst(a, b *unstructured.Unstructured) int {
	return cmp.Or(a.GetCreationTimestamp().Compare(b.GetCreationTimestamp().Time), cmp.Compare(a.GetName(), b.GetName()))
}

func (m peerModes) inherited(namespace string) mode {
	return cmp.Or(m.namespaces[namespace], m.namespaces[RootNamespace])
}

// strictPorts matches the ports that need mutual TLS, or is nil if none does.
func (a authentication) strictPorts(inherited mode) *securitypb.Match {
	strictByDefault := cmp.Or(a.mode, inherited) == strict
	var exceptions []uint32
	for _, port := range slices.Sorted(maps.Keys(a.ports)) {
		if a.ports[port] != unset && (a.ports[port] == strict) != strictByDefault {
			exceptions = append(exceptions, port)
		}
	}
	switch {
	case strictByDefault:
		return &securitypb.Match{NotDestinationPorts: exceptions}
	case len(exceptions) > 0:
		return &securitypb.Match{DestinationPorts: exceptions}
	}
	return nil
}

func denyPlaintext(namespace, name string, match *securitypb.Match) *securitypb.Authorization {
	match.NotPrincipals = []*securitypb.StringMatch{{MatchType: &securitypb.StringMatch_Presence{Presence: &emptypb.Empty{}}}}
	return &securitypb.Authorization{
		Name: name, Namespace: namespace, Scope: securitypb.Scope_WORKLOAD_SELECTOR, Action: securitypb.Action_DENY,
		Rules: []*securitypb.Rule{{Clauses: []*securitypb.Clause{{Matches: []*securitypb.Match{match}}}}},
	}
}

// policyFor returns the key of the policy that keeps plaintext from a pod, if any.
func (m peerModes) policyFor(pod *corev1.Pod) string {
	for _, a := range m.selected[pod.Namespace] {
		if selects(a.selector, pod) {
			return a.policy
		}
	}
	if m.inherited(pod.Namespace) == strict {
		return m.strictKey
	}
	return ""
}
