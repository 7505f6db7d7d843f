package model

import (
	"encoding/json"
	"slices"

	"google.golang.org/protobuf/proto"
	istio "istio.io/api/security/v1beta1"
	telemetry "istio.io/api/telemetry/v1alpha1"
	istiotype "istio.io/api/type/v1beta1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"cluster.local/proa/internal/mesh/inject"
	"cluster.local/proa/internal/mesh/istioroute"
	"cluster.local/proa/internal/mesh/route"
	"cluster.local/proa/internal/mesh/waypoint"
)

// requestRules are the policies that are attached by selector, as written.
type requestRules struct {
	authorizations  []istioroute.Object[*istio.AuthorizationPolicy]
	authentications []istioroute.Object[*istio.RequestAuthentication]
	telemetries     []istioroute.Object[*telemetry.Telemetry]
	mesh            istioroute.MeshConfig
}

func written[T proto.Message](object *unstructured.Unstructured, spec T) istioroute.Object[T] {
	return istioroute.Object[T]{Namespace: object.GetNamespace(), Name: object.GetName(), Annotations: object.GetAnnotations(), Created: object.GetCreationTimestamp().Time, Spec: spec}
}

func (r *requestRules) authenticate(object *unstructured.Unstructured) {
	spec := &istio.RequestAuthentication{}
	read := written(object, spec)
	if read.Invalid = istioroute.DecodeSpec(object, spec); read.Invalid != nil {
		read.Spec = &istio.RequestAuthentication{Selector: &istiotype.WorkloadSelector{MatchLabels: rawSelector(object)}}
	}
	if spec.TargetRef == nil && len(spec.TargetRefs) == 0 {
		r.authentications = append(r.authentications, read)
	}
}

// policyFor returns all of a pod's policies as a route.Policy, or nil if none
// of them looks at requests. Gateways and waypoints judge their own.
func (r *requestRules) policyFor(pod *corev1.Pod) []byte {
	reaches := func(namespace string, selector map[string]string) bool {
		return (namespace == RootNamespace || namespace == pod.Namespace) && selects(selector, pod)
	}
	var authorizations []istioroute.Object[*istio.AuthorizationPolicy]
	for _, a := range r.authorizations {
		if reaches(a.Namespace, a.Spec.Selector.GetMatchLabels()) {
			authorizations = append(authorizations, a)
		}
	}
	var authentications []istioroute.Object[*istio.RequestAuthentication]
	for _, a := range r.authentications {
		if reaches(a.Namespace, a.Spec.Selector.GetMatchLabels()) {
			authentications = append(authentications, a)
		}
	}
	needed := len(authentications) > 0 || slices.ContainsFunc(authorizations, func(a istioroute.Object[*istio.AuthorizationPolicy]) bool { return istioroute.NeedsHTTP(a.Spec) })
	if !needed || (IsGateway(pod) || waypoint.Is(pod)) && !inject.Has(pod) {
		return nil
	}
	data, _ := json.Marshal(istioroute.Policy(authorizations, authentications, r.mesh)) // plain values cannot fail
	return data
}

// telemetryFor returns how a pod's requests are reported, as a route.Telemetry.
func (r *requestRules) telemetryFor(pod *corev1.Pod, name string) []byte {
	self := route.Workload{Name: name, Namespace: pod.Namespace}
	data, _ := json.Marshal(istioroute.WorkloadTelemetry(self, pod.Labels, r.telemetries, r.mesh)) // plain values cannot fail
	return data
}
