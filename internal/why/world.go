package why

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"cluster.local/proa/internal/mesh/inject"
	"cluster.local/proa/internal/mesh/l4"
	"cluster.local/proa/internal/mesh/l7"
	"cluster.local/proa/internal/mesh/model"
	"cluster.local/proa/internal/mesh/route"
	"cluster.local/proa/internal/mesh/survey"
	"cluster.local/proa/internal/mesh/waypoint"
	"cluster.local/proa/internal/mesh/wire"
	"cluster.local/proa/internal/mesh/wire/xdspb"
	"cluster.local/proa/internal/mesh/xds"
	"cluster.local/proa/internal/mesh/zds"
)

// A world is what one prediction has read of the cluster. It reads each thing once, and only when it is needed.
type world struct {
	*Cluster
	ctx        context.Context
	pods       map[netip.Addr]*corev1.Pod
	services   map[netip.Addr]*corev1.Service
	policies   map[string][]*networkingv1.NetworkPolicy
	namespaces map[string]labels.Set
	informants []survey.Informant
	holdings   map[string]xds.Change
	proxies    map[string]*l4.Forecaster
	// wanted is the last key server or authorizer that a policy tried to ask.
	wanted atomic.Pointer[string]
}

func newWorld(ctx context.Context, c *Cluster) *world {
	return &world{
		Cluster: c, ctx: ctx, pods: map[netip.Addr]*corev1.Pod{}, policies: map[string][]*networkingv1.NetworkPolicy{},
		services:   map[netip.Addr]*corev1.Service{},
		namespaces: map[string]labels.Set{}, holdings: map[string]xds.Change{}, proxies: map[string]*l4.Forecaster{},
	}
}

func nameOf(pod *corev1.Pod) string { return pod.Namespace + "/" + pod.Name }

func ambient(pod *corev1.Pod) bool {
	return pod.Annotations[model.RedirectionAnnotation] == model.RedirectionEnabled
}

func isGateway(pod *corev1.Pod) bool { return model.IsGateway(pod) || inject.IsGateway(pod) }

func isWaypoint(pod *corev1.Pod) bool {
	return pod.Labels[waypoint.ManagedLabel] == waypoint.ManagedWaypoint
}

func standing(pod *corev1.Pod) string {
	switch {
	case inject.Has(pod):
		return "with a sidecar"
	case ambient(pod):
		return "in the mesh"
	}
	return "outside the mesh"
}

// addressOf returns the pod's address of the same family as another.
func addressOf(pod *corev1.Pod, like netip.Addr) netip.Addr {
	for _, ip := range pod.Status.PodIPs {
		if address, err := netip.ParseAddr(ip.IP); err == nil && address.Is4() == like.Is4() {
			return address
		}
	}
	return netip.Addr{}
}

// learnPods notes the addresses of the pods that a list finds.
func (w *world) learnPods(namespace string, options metav1.ListOptions) error {
	list, err := w.client.CoreV1().Pods(namespace).List(w.ctx, options)
	if err != nil {
		return err
	}
	for _, pod := range list.Items {
		for _, ip := range pod.Status.PodIPs {
			if address, err := netip.ParseAddr(ip.IP); err == nil && model.IsWorkload(&pod) {
				w.pods[address] = &pod
			}
		}
	}
	return nil
}

// podAt returns nil if the address is no pod's own.
func (w *world) podAt(address netip.Addr) (*corev1.Pod, error) {
	if _, known := w.pods[address]; !known {
		w.pods[address] = nil
		options := metav1.ListOptions{FieldSelector: "status.podIP=" + address.String()}
		if address.Is6() { // which may be a pod's second
			options.FieldSelector = ""
		}
		if err := w.learnPods(metav1.NamespaceAll, options); err != nil {
			return nil, err
		}
	}
	return w.pods[address], nil
}

// policiesOf returns those of the pods' namespaces, and notes the labels that they may ask for.
func (w *world) policiesOf(pods ...*corev1.Pod) (all []*networkingv1.NetworkPolicy, err error) {
	names := map[string]bool{}
	for _, pod := range pods {
		if pod != nil {
			names[pod.Namespace] = true
		}
	}
	for _, name := range slices.Sorted(maps.Keys(names)) {
		if _, known := w.policies[name]; !known {
			list, err := w.client.NetworkingV1().NetworkPolicies(name).List(w.ctx, metav1.ListOptions{})
			if err != nil {
				return nil, err
			}
			w.policies[name] = nil
			for i := range list.Items {
				w.policies[name] = append(w.policies[name], &list.Items[i])
			}
		}
		all = append(all, w.policies[name]...)
	}
	if len(all) > 0 && len(w.namespaces) == 0 {
		list, err := w.client.CoreV1().Namespaces().List(w.ctx, metav1.ListOptions{})
		if err != nil {
			return nil, err
		}
		for _, namespace := range list.Items {
			w.namespaces[namespace.Name] = namespace.Labels
		}
	}
	return all, nil
}

// held asks a proxy what it holds, and waits a moment for one that is taking in a change.
func (w *world) held(who xds.Caller) (_ xds.Change, err error) {
	const tries, pause = 30, 100 * time.Millisecond
	if w.informants == nil {
		if w.informants, err = (survey.Cluster{Config: w.config, Client: w.client}).Replicas(w.ctx); err != nil {
			return nil, fmt.Errorf("find the mesh's control plane, which takes an administrator: %w", err)
		}
	}
	for try := 0; w.holdings[who.ID()] == nil; try++ {
		streams, err := survey.Config(w.ctx, w.informants, who.ID())
		if len(streams) == 0 && err != nil {
			return nil, fmt.Errorf("ask what the proxy %s holds, which takes an administrator: %w", who.ID(), err)
		}
		held, current := xds.Change{}, len(streams) > 0
		for _, stream := range streams {
			maps.Copy(held, stream.Held())
			current = current && stream.State == "SYNCED" && !slices.ContainsFunc(stream.Resources, func(r survey.Resource) bool { return r.State != "SYNCED" })
		}
		if current {
			w.holdings[who.ID()] = held
		} else if try == tries {
			return nil, fmt.Errorf("the proxy %s is away or behind; see `proa mesh status`", who.ID())
		} else {
			time.Sleep(pause)
		}
	}
	return w.holdings[who.ID()], nil
}

// options make a proxy that reaches nobody.
func (w *world) options() l7.Options {
	return l7.Options{Log: slog.New(slog.DiscardHandler), Dial: func(_ context.Context, _, address string) (net.Conn, error) {
		w.wanted.Store(&address)
		return nil, errors.New("a prediction sends nothing")
	}}
}

// proxyOf returns nil for a pod outside the mesh, and for IPv6, which the mesh does not carry.
func (w *world) proxyOf(pod *corev1.Pod, family netip.Addr) (*l4.Forecaster, error) {
	who := xds.Caller{Namespace: pod.Namespace, Pod: pod.Name}
	switch {
	case !family.Is4():
		return nil, nil
	case w.proxies[nameOf(pod)] != nil:
		return w.proxies[nameOf(pod)], nil
	case ambient(pod):
		who = xds.Caller{Node: pod.Spec.NodeName}
	case !inject.Has(pod) && !inject.IsGateway(pod):
		return nil, nil
	}
	held, err := w.held(who)
	if err != nil {
		return nil, err
	}
	proxy, err := l4.NewForecaster(held, who.Node, zds.Workload{Namespace: pod.Namespace, Name: pod.Name}, addressOf(pod, family), w.options())
	if err != nil {
		return nil, fmt.Errorf("pod %s: %w; ask again in a moment", nameOf(pod), err)
	}
	w.proxies[nameOf(pod)] = proxy
	return proxy, nil
}

// routesOf returns a gateway's or a waypoint's configuration.
func (w *world) routesOf(pod *corev1.Pod) (config route.Config, err error) {
	held, err := w.held(xds.Caller{Namespace: pod.Namespace, Pod: pod.Name})
	if routes, ok := held[xds.Key{Type: wire.RoutesType, Name: wire.GatewayRoutes}].(*xdspb.Routes); ok {
		err = json.Unmarshal(routes.Json, &config)
	}
	return config, err
}
