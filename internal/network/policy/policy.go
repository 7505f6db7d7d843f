// Package policy enforces NetworkPolicies, in the node's nftables table.
//
// A pod's rules are in the kernel before its first packet, because its attachment
// calls Sync. While there is no policy, a pod costs nothing here.
package policy

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/netip"
	"reflect"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"

	"cluster.local/proa/internal/network/changes"
	"cluster.local/proa/internal/network/nft"
	"cluster.local/proa/internal/network/peers"
	"cluster.local/proa/internal/network/podnet"
)

// peerPatience is how long a cluster's first policy waits for the pods of other
// nodes. After that it takes effect, and admits them as they become known.
const peerPatience = time.Second

// An Enforcer keeps the kernel's rules in step with the policies.
type Enforcer struct {
	policies, pods, namespaces cache.SharedIndexInformer
	peers                      peers.Pods
	attached                   func() map[netip.Addr]podnet.Pod
	node                       string
	dns                        []endpoint
	changed                    *changes.Set[*corev1.Pod] // nil stands for anything
	ready                      chan struct{}
	tunnels                    Tunnels
	log                        *slog.Logger

	mu        sync.Mutex
	table     *nft.Table // nil until the first commit, and after a failed one
	committed ruleset
	spelled   spelling               // of committed
	asked     []question             // by the last rendering
	seen      map[string]*corev1.Pod // by sandbox
}

// New returns an enforcer for the pods of a network. Cluster DNS, at the given
// addresses, is no pod, but matches the labels by which policies know it.
func New(node string, network *podnet.Network, dns []netip.Addr, shared informers.SharedInformerFactory, others peers.Pods, log *slog.Logger) *Enforcer {
	e := &Enforcer{
		policies: shared.Networking().V1().NetworkPolicies().Informer(),
		pods:     shared.Core().V1().Pods().Informer(), namespaces: shared.Core().V1().Namespaces().Informer(),
		node: node, peers: others, attached: network.Pods, changed: changes.NewSet[*corev1.Pod](), ready: make(chan struct{}), log: log,
	}
	for _, address := range dns {
		e.dns = append(e.dns, endpoint{dnsServer(), address, true}) // no policy guards it
	}
	for _, informer := range []cache.SharedIndexInformer{e.policies, e.namespaces} {
		changes.Watch(informer, func(metav1.Object) { e.changed.Add(nil) })
	}
	type identity struct {
		labels    map[string]string
		addresses []netip.Addr
	}
	for _, informer := range slices.Compact([]cache.SharedIndexInformer{e.pods, others.Informer}) {
		changes.WatchPart(informer, func(pod *corev1.Pod) identity { return identity{pod.Labels, addressesOf(pod)} }, e.changed.Add)
	}
	return e
}

// dnsServer is the cluster's DNS, as policies know it.
func dnsServer() *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Labels: map[string]string{"k8s-app": "kube-dns"}},
		Spec: corev1.PodSpec{Containers: []corev1.Container{{Ports: []corev1.ContainerPort{
			{Name: "dns", Protocol: corev1.ProtocolUDP, ContainerPort: 53}, {Name: "dns-tcp", Protocol: corev1.ProtocolTCP, ContainerPort: 53},
		}}}},
	}
}

// addressesOf returns those that are the pod's own, for as long as they are.
func addressesOf(pod *corev1.Pod) (addresses []netip.Addr) {
	if pod.Spec.HostNetwork || pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed {
		return nil
	}
	for _, ip := range pod.Status.PodIPs {
		if address, err := netip.ParseAddr(ip.IP); err == nil {
			addresses = append(addresses, address)
		}
	}
	return addresses
}

// Repair has all rules written again.
func (e *Enforcer) Repair() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.forgetKernel()
	e.changed.Add(nil)
}

func (e *Enforcer) forgetKernel() {
	if e.table != nil {
		e.table.Close()
		e.table, e.spelled = nil, spelling{}
	}
}

// Ready is closed once the policies that existed at the start are in force.
func (e *Enforcer) Ready() <-chan struct{} { return e.ready }

// Run works until ctx ends, and leaves the rules in place.
func (e *Enforcer) Run(ctx context.Context) error {
	if !cache.WaitFor(ctx, "", e.policies.HasSyncedChecker(), e.pods.HasSyncedChecker(), e.namespaces.HasSyncedChecker()) || !e.awaitPeers(ctx) {
		return nil
	}
	if err := e.Sync(); err != nil {
		return err
	}
	close(e.ready)
	for retry := (<-chan time.Time)(nil); ; {
		select {
		case <-e.changed.Wake():
			if !e.matter(e.changed.Take()) {
				continue
			}
		case <-retry:
		case <-ctx.Done():
			return nil
		}
		patience, cancel := context.WithTimeout(ctx, peerPatience)
		e.awaitPeers(patience)
		cancel()
		if err := e.Sync(); err != nil {
			e.log.Warn("network policies not brought up to date", "error", err)
			retry = time.After(time.Second)
		}
	}
}

// matter tells whether the rules could depend on some versions of pods. A rendering
// that came after their change has seen it, and one that came before asked the same.
func (e *Enforcer) matter(pods []*corev1.Pod) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.ContainsFunc(pods, func(pod *corev1.Pod) bool {
		return pod == nil || pod.Spec.NodeName == e.node || slices.ContainsFunc(e.asked, func(q question) bool { return q.finds(pod) })
	})
}

// awaitPeers waits for the pods of other nodes, if a policy could name them.
func (e *Enforcer) awaitPeers(ctx context.Context) bool {
	return e.peers.Informer.HasSynced() || len(e.policies.GetStore().ListKeys()) == 0 || e.peers.Await(ctx)
}

// Sync brings the kernel up to date. Call it once a pod has its address, and
// before it runs; and not before Ready.
func (e *Enforcer) Sync() (err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	w := e.observe()
	e.asked, w.asked = nil, &e.asked
	rules := w.render()
	want := rules.withTunnels(e.tunnels.Port, w.carried)
	if e.table != nil && reflect.DeepEqual(want, e.committed) {
		return nil
	}
	if e.tunnels.Rules != "" {
		if err := rules.forProxy().Publish(e.tunnels.Rules); err != nil {
			return fmt.Errorf("give the proxy the network policies: %w", err)
		}
	}
	if e.table == nil {
		if e.table, err = nft.Open(); err != nil {
			return err
		}
	}
	spelled := spell(want)
	if err := commit(e.table, e.spelled, spelled); err != nil {
		e.forgetKernel()
		return fmt.Errorf("write the rules for network policies: %w", err)
	}
	e.committed, e.spelled = want, spelled
	return nil
}

func (e *Enforcer) observe() (w world) {
	for _, obj := range e.policies.GetStore().List() {
		w.policies = append(w.policies, obj.(*networkingv1.NetworkPolicy))
	}
	if len(w.policies) == 0 {
		return w
	}
	slices.SortFunc(w.policies, func(a, b *networkingv1.NetworkPolicy) int { return cmp.Compare(a.UID, b.UID) })
	w.namespaces = map[string]labels.Set{}
	for _, obj := range e.namespaces.GetStore().List() {
		w.namespaces[obj.(*corev1.Namespace).Name] = obj.(*corev1.Namespace).Labels
	}
	w.endpoints = slices.Clone(e.dns)
	seen := map[string]*corev1.Pod{}
	for address, attached := range e.attached() {
		// A pod that is deleted by force runs on for a while, under the same policies.
		pod := cmp.Or(e.seen[attached.ID], &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: attached.Namespace}})
		if obj, ok, _ := e.pods.GetStore().GetByKey(attached.Namespace + "/" + attached.Name); ok && obj.(*corev1.Pod).UID == types.UID(attached.PodUID) {
			pod = obj.(*corev1.Pod)
		}
		seen[attached.ID], w.endpoints = pod, append(w.endpoints, endpoint{pod, address, false})
		if e.tunnels.Carries != nil && address.Is4() && e.tunnels.Carries(attached.PodUID) {
			w.carried = append(w.carried, address)
		}
	}
	e.seen, w.elsewhere = seen, e.elsewhere()
	slices.SortFunc(w.carried, netip.Addr.Compare)
	return w
}

// elsewhere returns a reader of other nodes' endpoints, which reads each namespace once.
func (e *Enforcer) elsewhere() func(string) []endpoint {
	lister, read := e.peers.Need(), map[string][]endpoint{}
	return func(namespace string) []endpoint {
		found, ok := read[namespace]
		if ok {
			return found
		}
		pods, _ := lister.Pods(namespace).List(labels.Everything()) // a cache cannot fail
		for _, pod := range slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return pod.Spec.NodeName == e.node }) {
			for _, address := range addressesOf(pod) {
				found = append(found, endpoint{pod, address, true})
			}
		}
		read[namespace] = found
		return found
	}
}
