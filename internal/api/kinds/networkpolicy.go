package kinds

import (
	"cmp"
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"cluster.local/proa/internal/api/check"
)

func networkPolicies() row {
	return kind[*networkingv1.NetworkPolicy]{
		Plural: "networkpolicies", Short: []string{"netpol"},
		Generation: specOf[*networkingv1.NetworkPolicy],
		Default:    defaultNetworkPolicy,
		Validate:   validateNetworkPolicy,
		Columns: columns(text("Pod-Selector", func(p *networkingv1.NetworkPolicy) string {
			return metav1.FormatLabelSelector(&p.Spec.PodSelector)
		})),
	}
}

func defaultNetworkPolicy(p *networkingv1.NetworkPolicy) {
	spec := &p.Spec
	if len(spec.PolicyTypes) == 0 {
		spec.PolicyTypes = []networkingv1.PolicyType{networkingv1.PolicyTypeIngress}
		if len(spec.Egress) > 0 {
			spec.PolicyTypes = append(spec.PolicyTypes, networkingv1.PolicyTypeEgress)
		}
	}
	defaultPorts := func(ports []networkingv1.NetworkPolicyPort) {
		for i := range ports {
			ports[i].Protocol = cmp.Or(ports[i].Protocol, new(corev1.ProtocolTCP))
		}
	}
	for _, rule := range spec.Ingress {
		defaultPorts(rule.Ports)
	}
	for _, rule := range spec.Egress {
		defaultPorts(rule.Ports)
	}
}

func validateNetworkPolicy(f check.Field, p *networkingv1.NetworkPolicy) {
	f, spec := f.At("spec"), &p.Spec
	f.At("podSelector").Selector(&spec.PodSelector)
	for at, rule := range check.Each(f.At("ingress"), spec.Ingress) {
		validatePolicyPorts(at.At("ports"), rule.Ports)
		validatePeers(at.At("from"), rule.From)
	}
	for at, rule := range check.Each(f.At("egress"), spec.Egress) {
		validatePolicyPorts(at.At("ports"), rule.Ports)
		validatePeers(at.At("to"), rule.To)
	}
	for at, direction := range check.AtMost(f.At("policyTypes"), spec.PolicyTypes, 2) {
		check.OneOf(at, *direction, networkingv1.PolicyTypeIngress, networkingv1.PolicyTypeEgress)
	}
}

func validatePolicyPorts(f check.Field, ports []networkingv1.NetworkPolicyPort) {
	for at, port := range check.Each(f, ports) {
		at.At("protocol").Protocol(*port.Protocol)
		if port.Port != nil {
			at.At("port").PortOrName(*port.Port)
		}
		if port.Port != nil && port.Port.Type == intstr.Int {
			check.Between(at.At("endPort"), port.EndPort, max(port.Port.IntVal, 1), 65535)
		} else if port.EndPort != nil {
			at.At("endPort").Invalid(*port.EndPort, "may only be specified when `port` is a number")
		}
	}
}

func validatePeers(f check.Field, peers []networkingv1.NetworkPolicyPeer) {
	for at, peer := range check.Each(f, peers) {
		at.At("podSelector").Selector(peer.PodSelector)
		at.At("namespaceSelector").Selector(peer.NamespaceSelector)
		if peer.IPBlock != nil {
			validateIPBlock(at.At("ipBlock"), peer.IPBlock)
		}
		if chosen := len(check.Chosen(peer)); chosen == 0 {
			at.Required("must specify a peer")
		} else if chosen > 1 && peer.IPBlock != nil {
			at.Forbidden("may not specify both ipBlock and another peer")
		}
	}
}

func validateIPBlock(f check.Field, block *networkingv1.IPBlock) {
	f.At("cidr").CIDR(block.CIDR)
	whole, err := netip.ParsePrefix(block.CIDR)
	if err != nil {
		return
	}
	for at, except := range check.Each(f.At("except"), block.Except) {
		at.CIDR(*except)
		if part, err := netip.ParsePrefix(*except); err == nil && (!whole.Contains(part.Addr()) || part.Bits() <= whole.Bits()) {
			at.Invalid(*except, "must be a strict subset of `cidr`")
		}
	}
}
