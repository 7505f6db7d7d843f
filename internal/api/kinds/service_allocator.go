package kinds

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strconv"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/registry/generic/registry"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/api/check"
)

// Node ports come from this range. Like the lowest addresses, the lowest ports
// are left to those who ask for them by number.
const firstNodePort, firstRandomNodePort, lastNodePort = 30000, 30086, 32767

func addressClaim(address string) string { return "clusterip/" + address }

func portClaim(port int32) string { return "nodeport/" + strconv.Itoa(int(port)) }

func serviceClaims(s *corev1.Service) []string {
	var claims []string
	for _, address := range s.Spec.ClusterIPs {
		if address != corev1.ClusterIPNone {
			claims = append(claims, addressClaim(address))
		}
	}
	for _, port := range nodePortsOf(&s.Spec) {
		claims = append(claims, portClaim(port))
	}
	return claims
}

func nodePortsOf(spec *corev1.ServiceSpec) []int32 {
	if !hasNodePorts(spec) {
		return nil
	}
	ports := []int32{spec.HealthCheckNodePort}
	for _, port := range spec.Ports {
		ports = append(ports, port.NodePort)
	}
	return slices.DeleteFunc(ports, func(port int32) bool { return port == 0 })
}

func extendServices(r *Registry, res *resource) {
	r.serveBelow(res, "proxy", proxyEndpoint{r, &corev1.ServiceProxyOptions{}, findService})
	// The store alone keeps claims exclusive. Taking turns merely spares two
	// concurrent creates the conflict of having picked the same value.
	var turn sync.Mutex
	res.BeginCreate = func(ctx context.Context, obj runtime.Object, _ *metav1.CreateOptions) (registry.FinishFunc, error) {
		turn.Lock()
		if err := allocate(ctx, r.config.ServiceCIDRs, r.config.Store.Claimed, obj.(*corev1.Service), nil); err != nil {
			turn.Unlock()
			return nil, err
		}
		return func(context.Context, bool) { turn.Unlock() }, nil
	}
	res.BeginUpdate = func(ctx context.Context, newObj, oldObj runtime.Object, _ *metav1.UpdateOptions) (registry.FinishFunc, error) {
		s, old := newObj.(*corev1.Service), oldObj.(*corev1.Service)
		inherit(&s.Spec, &old.Spec)
		shed(&s.Spec, &old.Spec)
		return nothingToFinish, allocate(ctx, r.config.ServiceCIDRs, r.config.Store.Claimed, s, serviceClaims(old))
	}
}

// An allocation fills in one Service's cluster IPs and node ports, and checks
// those that it asks for. It reserves nothing: the write of the Service does.
type allocation struct {
	cidrs   []netip.Prefix
	claimed func(context.Context, string) (bool, error)
	held    []string // what the Service had before this write
	err     error
}

func allocate(ctx context.Context, cidrs []netip.Prefix, claimed func(context.Context, string) (bool, error), s *corev1.Service, held []string) error {
	a := &allocation{cidrs: cidrs, claimed: claimed, held: held}
	spec := &s.Spec
	if len(spec.ClusterIPs) == 0 && spec.ClusterIP != "" {
		spec.ClusterIPs = []string{spec.ClusterIP}
	}
	errs := check.Run(func(f check.Field) {
		if hasClusterIP(spec) {
			a.family(f.At("spec"), spec)
			a.addresses(ctx, f.At("spec", "clusterIPs"), spec)
		}
		if hasNodePorts(spec) {
			a.nodePorts(ctx, f.At("spec"), spec)
		}
	})
	if a.err == nil && len(errs) > 0 {
		return apierrors.NewInvalid(schema.GroupKind{Kind: "Service"}, s.Name, errs)
	}
	return a.err
}

func (a *allocation) nodePorts(ctx context.Context, f check.Field, spec *corev1.ServiceSpec) {
	settle := func(f check.Field, port *int32, wanted bool) {
		switch {
		case *port == 0 && wanted:
			*port = int32(a.pick("node port", firstRandomNodePort, lastNodePort, func(n int) bool {
				return !slices.Contains(nodePortsOf(spec), int32(n)) && a.isFree(ctx, portClaim(int32(n)))
			}))
		case *port == 0, slices.Contains(a.held, portClaim(*port)):
		case *port < firstNodePort || *port > lastNodePort:
			f.Invalid(*port, fmt.Sprintf("provided port is not in the valid range. The range of valid ports is %d-%d", firstNodePort, lastNodePort))
		case !a.isFree(ctx, portClaim(*port)):
			f.Invalid(*port, "provided port is already allocated")
		}
	}
	wanted := ptr.Deref(spec.AllocateLoadBalancerNodePorts, true)
	for i := range spec.Ports {
		port := &spec.Ports[i]
		// One number serves a port in all of its protocols.
		if twin := slices.IndexFunc(spec.Ports, func(p corev1.ServicePort) bool { return p.Port == port.Port && p.NodePort != 0 }); twin >= 0 && wanted {
			port.NodePort = cmp.Or(port.NodePort, spec.Ports[twin].NodePort)
		}
		settle(f.At("ports").Index(i).At("nodePort"), &port.NodePort, wanted)
	}
	if hasHealthCheck(spec) {
		settle(f.At("healthCheckNodePort"), &spec.HealthCheckNodePort, true)
	}
}

// pick returns a free number between first and last, searching from a random one.
func (a *allocation) pick(what string, first, last int, isFree func(int) bool) int {
	count := max(last-first+1, 0)
	start := rand.IntN(max(count, 1))
	for i := 0; i < count && a.err == nil; i++ {
		if n := first + (start+i)%count; isFree(n) {
			return n
		}
	}
	if a.err == nil {
		a.err = apierrors.NewInternalError(fmt.Errorf("no %s is free; delete Services that are not needed", what))
	}
	return 0
}

func (a *allocation) isFree(ctx context.Context, claim string) bool {
	taken, err := a.claimed(ctx, claim)
	if err != nil {
		a.err = err
	}
	return err == nil && !taken
}
