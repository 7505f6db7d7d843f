// Package backend finds the servers behind a Service, for the API server's own
// calls. It reads EndpointSlices, so it needs neither cluster DNS nor a route to
// the cluster IPs.
package backend

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/url"
	"slices"
	"strconv"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/api/store"
	"cluster.local/proa/internal/api/upkeep"
)

const lookupTimeout = 10 * time.Second

// Why a Service that exists leads nowhere.
var (
	ErrNoPort      = errors.New("no such port")
	ErrNoEndpoints = errors.New("no endpoints available")
)

// Sources returns the resources on which the answers depend.
func Sources() []schema.GroupResource {
	return []schema.GroupResource{corev1.Resource("services"), discoveryv1.Resource("endpointslices")}
}

// A Target is one port of a Service.
type Target struct {
	Namespace, Name string
	Port            int32
}

// A Resolver remembers its answers until a Service or an EndpointSlice changes.
type Resolver struct {
	// Tunnel is the way to the servers.
	Tunnel Tunnel

	client  kubernetes.Interface
	answers *upkeep.Derived[*sync.Map] // from Target to []string
}

// NewResolver returns a resolver that has read nothing yet.
func NewResolver(client kubernetes.Interface, usage *store.Usage, tunnel Tunnel) *Resolver {
	return &Resolver{tunnel, client, upkeep.Derive(usage.Follow(Sources()...), func(context.Context) (*sync.Map, error) { return &sync.Map{}, nil })}
}

// Addresses returns the sorted HOST:PORT of each ready server, at least one.
func (r *Resolver) Addresses(ctx context.Context, target Target) ([]string, error) {
	answers, err := r.answers.Get(ctx) // never nil, as the `kubernetes` Service is stored
	if err != nil {
		return nil, err
	}
	if known, ok := answers.Load(target); ok {
		return known.([]string), nil
	}
	service, err := r.client.CoreV1().Services(target.Namespace).Get(ctx, target.Name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	list, err := r.client.DiscoveryV1().EndpointSlices(target.Namespace).List(ctx, metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName + "=" + service.Name})
	if err != nil {
		return nil, err
	}
	found, err := addresses(service, list.Items, target.Port)
	if err != nil {
		return nil, fmt.Errorf("%w for service %q, port %d", err, target.Name, target.Port)
	}
	answers.Store(target, found)
	return found, nil
}

// ResolveEndpoint picks a server at random. It implements webhook.ServiceResolver.
func (r *Resolver) ResolveEndpoint(namespace, name string, port int32) (*url.URL, error) {
	ctx, cancel := context.WithTimeout(context.Background(), lookupTimeout)
	defer cancel()
	found, err := r.Addresses(ctx, Target{namespace, name, port})
	if err != nil {
		return nil, err
	}
	return &url.URL{Scheme: "https", Host: found[rand.IntN(len(found))]}, nil
}

func addresses(service *corev1.Service, all []discoveryv1.EndpointSlice, port int32) (found []string, err error) {
	join := func(host string, port int32) string { return net.JoinHostPort(host, strconv.Itoa(int(port))) }
	if service.Spec.Type == corev1.ServiceTypeExternalName {
		return []string{join(service.Spec.ExternalName, port)}, nil
	}
	offered := slices.IndexFunc(service.Spec.Ports, func(p corev1.ServicePort) bool { return p.Port == port && p.Protocol == corev1.ProtocolTCP })
	if offered < 0 {
		return nil, ErrNoPort
	}
	for _, slice := range all {
		served := slices.IndexFunc(slice.Ports, func(p discoveryv1.EndpointPort) bool {
			return p.Port != nil && ptr.Deref(p.Name, "") == service.Spec.Ports[offered].Name
		})
		for _, endpoint := range slice.Endpoints {
			if served >= 0 && slice.AddressType != discoveryv1.AddressTypeFQDN && len(endpoint.Addresses) > 0 && ptr.Deref(endpoint.Conditions.Ready, true) {
				found = append(found, join(endpoint.Addresses[0], *slice.Ports[served].Port))
			}
		}
	}
	if len(found) == 0 {
		return nil, ErrNoEndpoints
	}
	slices.Sort(found)
	return slices.Compact(found), nil
}
