package policy

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"
)

// An endpoint is a pod with one of its addresses.
type endpoint struct {
	*corev1.Pod
	address netip.Addr
	remote  bool // its own node guards it
}

// A world is all that policies refer to.
type world struct {
	policies  []*networkingv1.NetworkPolicy // in a stable order
	endpoints []endpoint
	// elsewhere, if set, has more by namespace, so that only those that policies name cost anything.
	elsewhere  func(namespace string) []endpoint
	namespaces map[string]labels.Set
	carried    []netip.Addr // the pods whose tunnels the proxy judges
	asked      *[]question  // if set, collects those that are put to find
}

// A question asks for the pods that match, in the namespaces that match.
type question struct {
	inside func(namespace string) bool
	pods   labels.Selector
}

func (q question) finds(pod *corev1.Pod) bool {
	return q.inside(pod.Namespace) && q.pods.Matches(labels.Set(pod.Labels))
}

// find returns the endpoints by address.
func (w world) find(q question) (found []endpoint) {
	if w.asked != nil {
		*w.asked = append(*w.asked, q)
	}
	add := func(endpoints []endpoint) {
		for _, e := range endpoints {
			if q.finds(e.Pod) {
				found = append(found, e)
			}
		}
	}
	add(w.endpoints)
	for namespace := range w.namespaces {
		if w.elsewhere != nil && q.inside(namespace) {
			add(w.elsewhere(namespace))
		}
	}
	slices.SortFunc(found, func(a, b endpoint) int { return a.address.Compare(b.address) })
	return found
}

// A ruleset decides new connections. In each direction the first rule that
// matches decides, and what no rule matches is allowed.
type ruleset struct{ ingress, egress []rule }

type rule struct {
	from, to addresses
	ports    ports
	allow    bool
}

// addresses are some pods, or a block less its exceptions, or, if zero, any.
type addresses struct {
	pods   []netip.Addr // in order
	block  netip.Prefix
	except []netip.Prefix
}

// ports is a range of one protocol, or, if zero, any traffic.
type ports struct {
	protocol    corev1.Protocol
	first, last uint16
}

func (w world) render() (set ruleset) {
	var isolatedIn, isolatedOut []rule
	here := world{endpoints: slices.DeleteFunc(slices.Clone(w.endpoints), func(e endpoint) bool { return e.remote })}
	for _, policy := range w.policies {
		subjects := here.pick(policy.Namespace, networkingv1.NetworkPolicyPeer{PodSelector: &policy.Spec.PodSelector})
		if len(subjects.pods) == 0 {
			continue
		}
		if slices.Contains(policy.Spec.PolicyTypes, networkingv1.PolicyTypeIngress) {
			isolatedIn = append(isolatedIn, rule{to: subjects})
			for _, in := range policy.Spec.Ingress {
				for _, peers := range w.peers(policy.Namespace, in.From) {
					set.ingress = append(set.ingress, here.allow(peers, subjects, in.Ports)...)
				}
			}
		}
		if slices.Contains(policy.Spec.PolicyTypes, networkingv1.PolicyTypeEgress) {
			isolatedOut = append(isolatedOut, rule{from: subjects})
			for _, out := range policy.Spec.Egress {
				for _, peers := range w.peers(policy.Namespace, out.To) {
					set.egress = append(set.egress, w.allow(subjects, peers, out.Ports)...)
				}
			}
		}
	}
	return ruleset{append(set.ingress, isolatedIn...), append(set.egress, isolatedOut...)}
}

// peers leaves out those that are nobody. An empty list means anybody.
func (w world) peers(namespace string, list []networkingv1.NetworkPolicyPeer) (found []addresses) {
	if len(list) == 0 {
		return []addresses{{}}
	}
	for _, peer := range list {
		if picked := w.pick(namespace, peer); len(picked.pods) > 0 || picked.block.IsValid() {
			found = append(found, picked)
		}
	}
	return found
}

func (w world) pick(namespace string, peer networkingv1.NetworkPolicyPeer) (picked addresses) {
	if peer.IPBlock != nil {
		picked.block, _ = netip.ParsePrefix(peer.IPBlock.CIDR)
		for _, text := range peer.IPBlock.Except {
			except, err := netip.ParsePrefix(text)
			if err != nil || except.Addr().Is4() != picked.block.Addr().Is4() {
				return addresses{} // rather nobody than one who was to be left out
			}
			picked.except = append(picked.except, except)
		}
		return picked
	}
	pods, podsErr := metav1.LabelSelectorAsSelector(cmp.Or(peer.PodSelector, &metav1.LabelSelector{}))
	namespaces, namespacesErr := metav1.LabelSelectorAsSelector(peer.NamespaceSelector)
	if podsErr != nil || namespacesErr != nil {
		return picked
	}
	inside := func(name string) bool {
		return peer.NamespaceSelector == nil && name == namespace || namespaces.Matches(w.namespaces[name])
	}
	for _, e := range w.find(question{inside, pods}) {
		picked.pods = append(picked.pods, e.address)
	}
	return picked
}

func (w world) allow(from, to addresses, list []networkingv1.NetworkPolicyPort) (rules []rule) {
	if len(list) == 0 {
		return []rule{{from: from, to: to, allow: true}}
	}
	for _, port := range list {
		protocol := ptr.Deref(port.Protocol, corev1.ProtocolTCP)
		switch {
		case port.Port == nil:
			rules = append(rules, rule{from, to, ports{protocol, 0, 65535}, true})
		case port.Port.Type == intstr.Int:
			rules = append(rules, rule{from, to, ports{protocol, uint16(port.Port.IntVal), uint16(ptr.Deref(port.EndPort, port.Port.IntVal))}, true})
		default: // each pod gives the name its own number
			byNumber := map[uint16][]netip.Addr{}
			for _, e := range w.find(question{func(string) bool { return true }, labels.Everything()}) {
				if number, ok := namedPort(e.Pod, port.Port.StrVal, protocol); ok && to.contain(e.address) {
					byNumber[number] = append(byNumber[number], e.address)
				}
			}
			for _, number := range slices.Sorted(maps.Keys(byNumber)) {
				rules = append(rules, rule{from, addresses{pods: byNumber[number]}, ports{protocol, number, number}, true})
			}
		}
	}
	return rules
}

func namedPort(pod *corev1.Pod, name string, protocol corev1.Protocol) (uint16, bool) {
	for _, c := range slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers) {
		for _, port := range c.Ports {
			if port.Name == name && port.Protocol == protocol {
				return uint16(port.ContainerPort), true
			}
		}
	}
	return 0, false
}

func (a addresses) contain(address netip.Addr) bool {
	if len(a.pods) == 0 {
		return a.exported().Contain(address)
	}
	_, found := slices.BinarySearchFunc(a.pods, address, netip.Addr.Compare)
	return found
}
