// Package waypoint says which waypoint stands before a Service or a workload.
//
// A waypoint is a Gateway. Its Service has its name, and
// carries all that this package reads, so the mesh finds a waypoint's
// address and identity without watching Gateways.
package waypoint

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Istio's labels, and the values of ManagedLabel.
const (
	UseLabel          = "istio.io/use-waypoint"
	UseNamespaceLabel = "istio.io/use-waypoint-namespace"
	ForLabel          = "istio.io/waypoint-for"
	NameLabel         = "gateway.networking.k8s.io/gateway-name"
	ManagedLabel      = "gateway.istio.io/managed"

	ManagedWaypoint = "istio.io-mesh-controller"
	ManagedGateway  = "istio.io-gateway-controller"
)

// NamespacesAnnotation is on a waypoint's Service. It lists the namespaces that may use it, or is "*".
const NamespacesAnnotation = "proa/waypoint-namespaces"

// AccountAnnotation is on a waypoint's Service, if its ServiceAccount has another name.
const AccountAnnotation = "proa/waypoint-account"

// Port is where a waypoint takes HBONE.
const Port = 15008

// Traffic is what a connection was addressed to.
type Traffic string

// The kinds of traffic.
const (
	Service  Traffic = "service"
	Workload Traffic = "workload"
)

// Is reports whether a pod or a Service is a waypoint's.
func Is(object metav1.Object) bool { return object.GetLabels()[ManagedLabel] == ManagedWaypoint }

// Of returns the waypoint that an object asks for, by its own labels or else its
// namespace's. The namespace may be nil. Proxies use no waypoint.
func Of(object metav1.Object, namespace *corev1.Namespace) (types.NamespacedName, bool) {
	labels := object.GetLabels()
	if labels[ManagedLabel] != "" {
		return types.NamespacedName{}, false
	}
	if labels[UseLabel] == "" && namespace != nil {
		labels = namespace.Labels
	}
	name := types.NamespacedName{Namespace: cmp.Or(labels[UseNamespaceLabel], object.GetNamespace()), Name: labels[UseLabel]}
	return name, name.Name != "" && name.Name != "none"
}

// Serves reports whether the waypoint with the given Service, which may be nil, takes an object's traffic.
func Serves(waypoint *corev1.Service, object metav1.Object, traffic Traffic) bool {
	if waypoint == nil || !Is(waypoint) {
		return false
	}
	takes := Traffic(cmp.Or(waypoint.Labels[ForLabel], string(Service)))
	allowed := cmp.Or(waypoint.Annotations[NamespacesAnnotation], waypoint.Namespace)
	return (takes == traffic || takes == "all") && (allowed == "*" || slices.Contains(strings.Split(allowed, ","), object.GetNamespace()))
}
