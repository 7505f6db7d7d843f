package kinds

import (
	"cmp"
	"context"
	"fmt"
	"math/big"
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
	if s.Spec.ClusterIP != "" && !isHeadless(&s.Spec) {
		claims = append(claims, addressClaim(s.Spec.ClusterIP))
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
		if err := allocate(ctx, r.config.ServiceCIDR, r.config.Store.Claimed, obj.(*corev1.Service), nil); err != nil {
			turn.Unlock()
			return nil, err
		}
		return func(context.Context, bool) { turn.Unlock() }, nil
	}
	res.BeginUpdate = func(ctx context.Context, newObj, oldObj runtime.Object, _ *metav1.UpdateOptions) (registry.FinishFunc, error) {
		s, old := newObj.(*corev1.Service), oldObj.(*corev1.Service)
		inherit(&s.Spec, &old.Spec)
		shed(&s.Spec, &old.Spec)
		return func(context.Context, bool) {}, allocate(ctx, r.config.ServiceCIDR, r.config.Store.Claimed, s, serviceClaims(old))
	}
}

// An allocation fills in one Service's cluster IP and node ports, and checks
// those that it asks for. It reserves nothing: the write of the Service does.
type allocation struct {
	cidr    netip.Prefix
	claimed func(context.Context, string) (bool, error)
	held    []string // what the Service had before this write
	err     error
}

func allocate(ctx context.Context, cidr netip.Prefix, claimed func(context.Context, string) (bool, error), s *corev1.Service, held []string) error {
	a := &allocation{cidr: cidr.Masked(), claimed: claimed, held: held}
	spec := &s.Spec
	if len(spec.ClusterIPs) == 0 && spec.ClusterIP != "" {
		spec.ClusterIPs = []string{spec.ClusterIP}
	}
	errs := check.Run(func(f check.Field) {
		if hasClusterIP(spec) {
			a.family(f.At("spec"), spec)
			a.address(ctx, f.At("spec", "clusterIPs"), spec)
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

func (a *allocation) family(f check.Field, spec *corev1.ServiceSpec) {
	own, other := corev1.IPv4Protocol, corev1.IPv6Protocol
	if a.cidr.Addr().Is6() {
		own, other = other, own
	}
	// A headless Service without a selector takes nothing from the cluster, so
	// it may be of any family.
	unconstrained := isHeadless(spec) && len(spec.Selector) == 0
	if unconstrained {
		spec.IPFamilyPolicy = cmp.Or(spec.IPFamilyPolicy, new(corev1.IPFamilyPolicyRequireDualStack))
	}
	spec.IPFamilyPolicy = cmp.Or(spec.IPFamilyPolicy, new(corev1.IPFamilyPolicySingleStack))
	if len(spec.IPFamilies) == 0 {
		spec.IPFamilies = []corev1.IPFamily{own}
		if unconstrained && *spec.IPFamilyPolicy != corev1.IPFamilyPolicySingleStack {
			spec.IPFamilies = append(spec.IPFamilies, other)
		}
	}
	before := f.Count()
	validateFamilies(f, spec)
	if unconstrained || f.Count() > before {
		return
	}
	if *spec.IPFamilyPolicy == corev1.IPFamilyPolicyRequireDualStack {
		f.At("ipFamilyPolicy").Invalid(*spec.IPFamilyPolicy, "this cluster is not configured for dual-stack services")
	}
	if i := slices.Index(spec.IPFamilies, other); i >= 0 {
		f.At("ipFamilies").Index(i).Invalid(other, "not configured on this cluster")
	}
}

func (a *allocation) address(ctx context.Context, f check.Field, spec *corev1.ServiceSpec) {
	switch ip, err := netip.ParseAddr(spec.ClusterIP); {
	case isHeadless(spec), slices.Contains(a.held, addressClaim(spec.ClusterIP)):
	case spec.ClusterIP == "" && len(spec.ClusterIPs) > 0:
		f.Invalid(spec.ClusterIPs, "must be empty when `clusterIP` is not specified")
	case spec.ClusterIP == "":
		spec.ClusterIP = a.freeAddress(ctx)
		spec.ClusterIPs = []string{spec.ClusterIP}
	case err != nil || ip.String() != spec.ClusterIP:
		f.Index(0).Invalid(spec.ClusterIP, "must be a valid IP address in its canonical form")
	case !a.cidr.Contains(ip) || !a.cidr.Contains(ip.Prev()) || !a.cidr.Contains(ip.Next()):
		f.Invalid(spec.ClusterIPs, fmt.Sprintf("failed to allocate IP %s: the valid range is %s", ip, a.cidr))
	case !a.isFree(ctx, addressClaim(spec.ClusterIP)):
		f.Invalid(spec.ClusterIPs, fmt.Sprintf("failed to allocate IP %s: provided IP is already allocated", ip))
	}
}

func (a *allocation) freeAddress(ctx context.Context) string {
	size := 1 << min(a.cidr.Addr().BitLen()-a.cidr.Bits(), 20)
	nth := func(n int) string {
		base := a.cidr.Addr().AsSlice()
		sum := new(big.Int).Add(new(big.Int).SetBytes(base), big.NewInt(int64(n)))
		ip, _ := netip.AddrFromSlice(sum.FillBytes(base))
		return ip.String()
	}
	lowBand := min(max(size/16, 16), 256)
	return nth(a.pick("cluster IP in "+a.cidr.String(), lowBand+1, size-2, func(n int) bool { return a.isFree(ctx, addressClaim(nth(n))) }))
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
