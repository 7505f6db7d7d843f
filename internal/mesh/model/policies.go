package model

import (
	"slices"

	istio "istio.io/api/security/v1beta1"
	telemetry "istio.io/api/telemetry/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"

	"cluster.local/proa/internal/mesh/istioroute"
	"cluster.local/proa/internal/mesh/wire/securitypb"
)

// Policies is the mesh's whole security configuration.
type Policies struct {
	// Resources holds what proxies are sent, by NAMESPACE/NAME.
	Resources map[string]*securitypb.Authorization

	domain   string
	mesh     istioroute.MeshConfig
	attached map[string][]attachment // by namespace; those of the root reach all
	targeted map[target]bool
	peers    peerModes
	requests requestRules
}

// An attachment ties a selector-scoped policy to pods.
type attachment struct {
	policy   string
	selector labels.Set
}

// Written is the security configuration as its authors wrote it.
type Written struct {
	Authorizations  []*unstructured.Unstructured
	Peers, Requests []*unstructured.Unstructured // PeerAuthentications and RequestAuthentications
	Telemetries     []*unstructured.Unstructured
	MeshConfig      string
}

// NewPolicies compiles it.
func NewPolicies(all Written, domain string) *Policies {
	p := &Policies{Resources: map[string]*securitypb.Authorization{}, domain: domain, attached: map[string][]attachment{}, targeted: map[target]bool{}}
	p.mesh = istioroute.ParseMeshConfig(all.MeshConfig) // without its provider, CUSTOM refuses
	p.requests.mesh = p.mesh
	p.requests.telemetries = istioroute.Decode[*telemetry.Telemetry](slices.SortedFunc(slices.Values(all.Telemetries), olderFirst)...)
	for _, object := range slices.SortedFunc(slices.Values(all.Requests), olderFirst) {
		p.requests.authenticate(object)
		for _, t := range readableTargets[*istio.RequestAuthentication](object) {
			p.targeted[t] = true
		}
	}

	for _, object := range slices.SortedFunc(slices.Values(all.Authorizations), olderFirst) {
		compiled := compileAuthorization(object, p.mesh)
		for _, t := range compiled.targets {
			p.targeted[t] = true
		}
		if compiled.policy == nil {
			continue
		}
		p.requests.authorizations = append(p.requests.authorizations, written(object, compiled.spec))
		if key := p.add(compiled.policy); len(compiled.selector) > 0 {
			p.attached[object.GetNamespace()] = append(p.attached[object.GetNamespace()], attachment{key, compiled.selector})
		}
	}
	p.peers = newPeerModes(all.Peers, p.add)
	return p
}

func (p *Policies) add(policy *securitypb.Authorization) (key string) {
	key = policy.Namespace + "/" + policy.Name
	p.Resources[key] = policy
	return key
}

// selecting returns the keys of the selector-scoped policies of a pod.
func (p *Policies) selecting(pod *corev1.Pod) []string {
	var keys []string
	for _, a := range slices.Concat(p.attached[RootNamespace], p.attached[pod.Namespace]) {
		if selects(a.selector, pod) {
			keys = append(keys, a.policy)
		}
	}
	if key := p.peers.policyFor(pod); key != "" {
		keys = append(keys, key)
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

func selects(selector labels.Set, pod *corev1.Pod) bool {
	return labels.ValidatedSetSelector(selector).Matches(labels.Set(pod.Labels))
}

// rawSelector reads the selector of a spec that cannot be decoded. If that is
// unreadable too, it selects every pod.
func rawSelector(object *unstructured.Unstructured) labels.Set {
	selector, _, _ := unstructured.NestedStringMap(object.Object, "spec", "selector", "matchLabels")
	return selector
}
