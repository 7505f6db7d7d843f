package model

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"cluster.local/proa/internal/mesh/istioroute"
	"cluster.local/proa/internal/mesh/waypoint"
	"cluster.local/proa/internal/mesh/wire/workloadpb"
)

const waypointClass = "istio-waypoint"

// A target is what a policy's targetRefs name.
type target struct{ kind, namespace, name string }

// readableTargets returns what a policy refers to, even if the rest of it cannot be read.
func readableTargets[T istioroute.Attachable](object *unstructured.Unstructured) (targets []target) {
	for _, ref := range istioroute.Targets(istioroute.Decode[T](object)[0].Spec) {
		targets = append(targets, target{ref.GetKind(), object.GetNamespace(), ref.GetName()})
	}
	return targets
}

// A Passage is the way to a Service or a pod. The zero value is the direct one.
type Passage struct {
	// Waypoint is zero if none is asked for, or if it is missing or unwilling.
	Waypoint types.NamespacedName
	// Account is the waypoint's ServiceAccount.
	Account string
	// Guarded means that a policy depends on the waypoint, so there is no other way.
	Guarded bool

	targeted bool // by a policy that names the object itself
}

// Passage returns the way to a Service, a ServiceEntry or a pod. The namespace
// may be nil, and so may what service returns.
func (p *Policies) Passage(object metav1.Object, namespace *corev1.Namespace, traffic waypoint.Traffic, service func(types.NamespacedName) *corev1.Service) (way Passage) {
	kind := "Service"
	if _, custom := object.(*unstructured.Unstructured); custom {
		kind = "ServiceEntry"
	}
	way.targeted = traffic == waypoint.Service && p.targeted[target{kind, object.GetNamespace(), object.GetName()}]
	way.Guarded = way.targeted
	name, asked := waypoint.Of(object, namespace)
	if !asked {
		return way
	}
	found := service(name)
	if waypoint.Serves(found, object, traffic) {
		way.Waypoint, way.Account = name, cmp.Or(found.Annotations[waypoint.AccountAnnotation], name.Name)
	}
	// A namespace's label does not put pods behind a waypoint that is for Services.
	if way.Waypoint == name || traffic == waypoint.Service && found == nil || object.GetLabels()[waypoint.UseLabel] != "" {
		way.Guarded = way.Guarded || p.targeted[target{"Gateway", name.Namespace, name.Name}] || p.targeted[target{"GatewayClass", RootNamespace, waypointClass}]
	}
	return way
}

func (way Passage) address(domain string) *workloadpb.GatewayAddress {
	if way.Waypoint.Name == "" {
		return nil
	}
	return gatewayAddress(way.Waypoint, domain)
}

func gatewayAddress(name types.NamespacedName, domain string) *workloadpb.GatewayAddress {
	host := &workloadpb.NamespacedHostname{Namespace: name.Namespace, Hostname: hostname(name.Namespace, name.Name, domain)}
	return &workloadpb.GatewayAddress{Hostname: host, HboneMtlsPort: waypoint.Port}
}

// A Front is a Service that is not reached directly.
type Front struct {
	Service *corev1.Service
	Passage
}

// fence returns which ports of a pod only its waypoints may reach, or nil. It
// goes by selectors too, so that it stands before the pod is an endpoint.
func fence(pod *corev1.Pod, around Surroundings, policies *Policies) *workloadpb.Fence {
	f := &workloadpb.Fence{AllPorts: around.Passage.Guarded}
	admit := func(way Passage) {
		if way.Waypoint.Name != "" && (way.Guarded || f.AllPorts) {
			f.Waypoints = append(f.Waypoints, policies.mesh.Identity(way.Waypoint.Namespace, way.Account).Principal())
		}
	}
	admit(around.Passage)
	for _, front := range around.Fronts {
		if !front.Guarded && !f.AllPorts {
			continue
		}
		ports := servedPorts(pod, front.Service, around.Services[ServiceKey(pod.Namespace, front.Service.Name, policies.domain)])
		if len(ports) > 0 {
			admit(front.Passage)
		}
		if front.Guarded {
			f.Ports = append(f.Ports, ports...)
		}
	}
	if !f.AllPorts && len(f.Ports) == 0 {
		return nil
	}
	f.Ports, f.Waypoints = slices.Compact(slices.Sorted(slices.Values(f.Ports))), slices.Compact(slices.Sorted(slices.Values(f.Waypoints)))
	return f
}

func servedPorts(pod *corev1.Pod, service *corev1.Service, asEndpoint *workloadpb.PortList) (ports []uint32) {
	for _, port := range asEndpoint.GetPorts() {
		ports = append(ports, port.TargetPort)
	}
	if len(service.Spec.Selector) == 0 || !selects(service.Spec.Selector, pod) {
		return ports
	}
	for _, port := range tcpPorts(service) {
		if port.TargetPort.Type == intstr.Int {
			ports = append(ports, uint32(port.TargetPort.IntVal))
			continue
		}
		for _, c := range slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers) {
			if i := slices.IndexFunc(c.Ports, func(p corev1.ContainerPort) bool { return p.Name == port.TargetPort.StrVal }); i >= 0 {
				ports = append(ports, uint32(c.Ports[i].ContainerPort))
			}
		}
	}
	return ports
}
