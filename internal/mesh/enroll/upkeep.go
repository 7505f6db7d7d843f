package enroll

import (
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"cluster.local/proa/internal/mesh/capture"
	"cluster.local/proa/internal/mesh/inject"
	"cluster.local/proa/internal/mesh/model"
	"cluster.local/proa/internal/network/endpoint"
)

// keepUp makes the kernel's rules for a pod that is in the mesh what they should be.
func (n *Node) keepUp(s *sandbox) error {
	if s.unwatch == nil {
		s.suspect.Store(true)
		if err := n.watch(s); err != nil {
			return err
		}
	}
	if s.suspect.Swap(false) {
		if err := n.repair(s); err != nil {
			s.suspect.Store(true)
			return err
		}
	}
	if !s.Gateway {
		return nil
	}
	if direct := n.outsiders(); s.direct == nil || !slices.Equal(direct, s.direct) {
		if err := capture.SetDirect(s.NetNS, direct); err != nil {
			return err
		}
		s.direct = direct
	}
	return nil
}

func (n *Node) watch(s *sandbox) (err error) {
	s.unwatch, err = capture.Watch(s.NetNS, func() { s.suspect.Store(true); n.changed.Add(s.PodUID) })
	return err
}

func (n *Node) rules(s *sandbox) capture.Rules {
	return capture.Rules{ProbeSource: n.cfg.ProbeSource, DNS: n.cfg.DNS, Gateway: s.Gateway}
}

func (n *Node) repair(s *sandbox) error {
	if intact, err := capture.Intact(s.NetNS, n.rules(s)); intact || err != nil {
		return err
	}
	n.log.Warn("a pod's capture rules were changed; writing them again", "pod", s.Namespace+"/"+s.Name)
	if err := capture.Prepare(s.NetNS); err != nil {
		return err
	}
	s.direct = nil
	return capture.Redirect(s.NetNS, n.rules(s))
}

// outsiders returns the addresses of the cluster's pods that are neither in the
// mesh nor on their way into it. It is never nil.
func (n *Node) outsiders() []netip.Addr {
	pods, _ := n.peers.Need().List(labels.Everything()) // a cache cannot fail
	outside := map[netip.Addr]bool{}
	for _, pod := range slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return !model.IsWorkload(pod) }) {
		for _, address := range endpoint.Parse(pod.Status.PodIP) {
			others, shared := outside[address] // as it passes from one pod to the next
			outside[address] = (others || !shared) && pod.Annotations[model.RedirectionAnnotation] == "" && !n.Wants(pod) && !inject.Has(pod)
		}
	}
	found := []netip.Addr{}
	for address, is := range outside {
		if is && address.Is4() {
			found = append(found, address)
		}
	}
	slices.SortFunc(found, netip.Addr.Compare)
	return found
}

// gatewaysChanged has the gateways look again at who is outside the mesh.
func (n *Node) gatewaysChanged() {
	n.mu.Lock()
	defer n.mu.Unlock()
	for uid, gateway := range n.captured {
		if gateway {
			n.changed.Add(uid)
		}
	}
}

// Captured reports whether all of a pod's tunnels begin and end at the proxy.
func (n *Node) Captured(podUID string) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	_, captured := n.captured[podUID]
	return captured
}

// noteCapture must follow the writing of a pod's rules, and precede their removal.
func (n *Node) noteCapture(s *sandbox, captured bool) error {
	n.mu.Lock()
	if n.captured[s.PodUID] = s.Gateway; !captured {
		delete(n.captured, s.PodUID)
	}
	n.mu.Unlock()
	if s.direct = nil; !captured {
		s.stopWatching()
	}
	if n.cfg.Moved == nil {
		return nil
	}
	return n.cfg.Moved()
}

func (s *sandbox) stopWatching() {
	if s.unwatch != nil {
		s.unwatch()
		s.unwatch = nil
	}
}
