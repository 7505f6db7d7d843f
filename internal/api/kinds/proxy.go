package kinds

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/util/proxy"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/api/backend"
)

// A target is where a proxied request goes.
type target struct {
	address, port string
	// kubelet is set for a node's own API, the one target that is shown the
	// server's certificate and has its own checked.
	kubelet *url.URL
}

// A proxyEndpoint relays HTTP to an object named as [SCHEME:]NAME[:PORT].
type proxyEndpoint struct {
	registry *Registry
	options  runtime.Object
	find     func(ctx context.Context, r *Registry, name, port string) (target, error)
}

// newWorkloadTransport carries requests to pods, whose certificates are their own affair.
func newWorkloadTransport(tunnel backend.Tunnel) *http.Transport {
	return &http.Transport{
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			return tunnel.Dial(ctx, network, address)
		},
		TLSClientConfig:     &tls.Config{InsecureSkipVerify: true},
		TLSHandshakeTimeout: 10 * time.Second,
		DisableKeepAlives:   true, // A pod's address passes to another pod.
	}
}

func (e proxyEndpoint) New() runtime.Object { return e.options.DeepCopyObject() }

func (proxyEndpoint) Destroy() {}

func (proxyEndpoint) ConnectMethods() []string {
	return []string{http.MethodGet, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete, http.MethodHead, http.MethodOptions}
}

func (e proxyEndpoint) NewConnectOptions() (runtime.Object, bool, string) {
	return e.New(), true, "path"
}

func (e proxyEndpoint) Connect(ctx context.Context, id string, options runtime.Object, responder rest.Responder) (http.Handler, error) {
	scheme, name, port, ok := utilnet.SplitSchemeNamePort(id)
	if !ok {
		return nil, apierrors.NewBadRequest(fmt.Sprintf("%q is not of the form [http|https:]NAME[:PORT]", id))
	}
	to, err := e.find(ctx, e.registry, name, port)
	if err != nil {
		return nil, err
	}
	// Whoever writes a status must not get to reach this server's own machine.
	if ip, err := netip.ParseAddr(to.address); to.kubelet == nil && (err != nil || !ip.IsGlobalUnicast()) {
		return nil, apierrors.NewBadRequest("address not allowed")
	}
	location, transport := &url.URL{Scheme: cmp.Or(scheme, "http"), Host: net.JoinHostPort(to.address, to.port)}, e.registry.workloads
	if to.kubelet != nil {
		location, transport = to.kubelet, e.registry.config.Nodes
	}
	location.Path = member(options, "Path").String()
	return proxy.NewUpgradeAwareHandler(location, transport, true, false, proxy.NewErrorResponder(responder)), nil
}

func findPod(ctx context.Context, r *Registry, name, port string) (target, error) {
	pod, err := Get[*corev1.Pod](ctx, r, request.NamespaceValue(ctx), name)
	if err != nil {
		return target{}, err
	}
	for _, c := range pod.Spec.Containers {
		if port == "" && len(c.Ports) > 0 {
			port = strconv.Itoa(int(c.Ports[0].ContainerPort))
		}
	}
	return target{address: pod.Status.PodIP, port: cmp.Or(port, "80")}, nil
}

func findNode(ctx context.Context, r *Registry, name, port string) (target, error) {
	node, err := Get[*corev1.Node](ctx, r, "", name)
	if err != nil {
		return target{}, err
	}
	if port != "" && port != kubeletPort(node) {
		return target{address: nodeAddress(node, corev1.NodeInternalIP), port: port}, nil
	}
	location, err := r.locateNode(node)
	return target{kubelet: location}, err
}

// findService picks one of a Service's ready pods.
func findService(ctx context.Context, r *Registry, name, port string) (target, error) {
	service, err := Get[*corev1.Service](ctx, r, request.NamespaceValue(ctx), name)
	if err != nil {
		return target{}, err
	}
	if i := slices.IndexFunc(service.Spec.Ports, func(p corev1.ServicePort) bool { return strconv.Itoa(int(p.Port)) == port }); i >= 0 {
		port = service.Spec.Ports[i].Name
	}
	all, err := List[*discoveryv1.EndpointSlice](ctx, r, service.Namespace)
	if err != nil {
		return target{}, err
	}
	rand.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
	for _, slice := range all {
		i := slices.IndexFunc(slice.Ports, func(p discoveryv1.EndpointPort) bool { return *p.Name == port && p.Port != nil })
		if slice.Labels[discoveryv1.LabelServiceName] != name || i < 0 {
			continue
		}
		for _, pick := range rand.Perm(len(slice.Endpoints)) {
			if e := slice.Endpoints[pick]; ptr.Deref(e.Conditions.Ready, true) && isOwnPod(ctx, r, service.Namespace, e) {
				return target{address: e.Addresses[0], port: strconv.Itoa(int(*slice.Ports[i].Port))}, nil
			}
		}
	}
	return target{}, apierrors.NewServiceUnavailable(fmt.Sprintf("no endpoints available for service %q", name))
}

// isOwnPod keeps an endpoint written by hand from leading out of its namespace.
func isOwnPod(ctx context.Context, r *Registry, namespace string, e discoveryv1.Endpoint) bool {
	if e.TargetRef == nil || e.TargetRef.Kind != "Pod" {
		return false
	}
	pod, err := Get[*corev1.Pod](ctx, r, namespace, e.TargetRef.Name)
	return err == nil && slices.Contains(pod.Status.PodIPs, corev1.PodIP{IP: e.Addresses[0]})
}
