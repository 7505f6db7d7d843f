package api

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"

	"cluster.local/proa/internal/api/admit"
	"cluster.local/proa/internal/api/kinds"
	"cluster.local/proa/internal/api/rbac"
	"cluster.local/proa/internal/api/store"
)

// seeds returns the objects that every cluster has.
func (s *Server) seeds(registry *kinds.Registry) []store.Seed {
	var seeds []store.Seed
	for _, name := range []string{metav1.NamespaceDefault, metav1.NamespaceSystem, metav1.NamespacePublic, corev1.NamespaceNodeLease} {
		seeds = append(seeds, registry.Seed(&corev1.Namespace{
			ObjectMeta: metav1.ObjectMeta{Name: name},
			Spec:       corev1.NamespaceSpec{Finalizers: []corev1.FinalizerName{corev1.FinalizerKubernetes}},
		}))
	}
	for _, role := range rbac.DefaultRoles() {
		seeds = append(seeds, refreshed(registry, role, func(stored *rbacv1.ClusterRole) { rbac.Restore(stored, role) }))
	}
	for _, binding := range rbac.DefaultBindings() {
		seeds = append(seeds, registry.Seed(binding))
	}
	for _, class := range kinds.SystemPriorityClasses() {
		seeds = append(seeds, registry.Seed(class))
	}
	for _, crd := range s.config.CRDs {
		seeds = append(seeds, store.Seed{Resource: apiextensionsv1.Resource("customresourcedefinitions"), Object: established(crd), Codec: crdCodec()})
	}
	return append(seeds, s.serviceSeeds(registry)...)
}

// refreshed returns a seed whose stored copy is brought up to date by update.
func refreshed[T runtime.Object](registry *kinds.Registry, obj T, update func(stored T)) store.Seed {
	seed := registry.Seed(obj)
	seed.Refresh = func(stored runtime.Object) bool {
		before := stored.DeepCopyObject()
		update(stored.(T))
		return !equality.Semantic.DeepEqual(before, stored)
	}
	return seed
}

// serviceSeeds returns the `kubernetes` Service, leading to this server.
//
//nolint:staticcheck // Clients still read the deprecated Endpoints.
func (s *Server) serviceSeeds(registry *kinds.Registry) []store.Seed {
	named := func(labels map[string]string) metav1.ObjectMeta {
		return metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: "kubernetes", Labels: labels}
	}
	clusterIP, address, port := s.config.serviceAddress().String(), s.config.Advertise.Addr().String(), int32(s.config.Advertise.Port())
	family := corev1.IPv4Protocol
	if s.config.ServiceCIDR.Addr().Is6() {
		family = corev1.IPv6Protocol
	}
	service := &corev1.Service{
		ObjectMeta: named(map[string]string{"component": "apiserver", "provider": "kubernetes"}),
		Spec: corev1.ServiceSpec{
			ClusterIP: clusterIP, ClusterIPs: []string{clusterIP},
			IPFamilies: []corev1.IPFamily{family}, IPFamilyPolicy: new(corev1.IPFamilyPolicySingleStack),
			Ports: []corev1.ServicePort{{Name: "https", Port: 443, TargetPort: intstr.FromInt32(port)}},
		},
	}
	endpoints := &corev1.Endpoints{
		ObjectMeta: named(map[string]string{discoveryv1.LabelSkipMirror: "true"}),
		Subsets:    []corev1.EndpointSubset{{Addresses: []corev1.EndpointAddress{{IP: address}}, Ports: []corev1.EndpointPort{{Name: "https", Port: port}}}},
	}
	slice := &discoveryv1.EndpointSlice{
		ObjectMeta:  named(map[string]string{discoveryv1.LabelServiceName: "kubernetes"}),
		AddressType: discoveryv1.AddressType(family),
		Endpoints:   []discoveryv1.Endpoint{{Addresses: []string{address}, Conditions: discoveryv1.EndpointConditions{Ready: new(true)}}},
		Ports:       []discoveryv1.EndpointPort{{Name: new("https"), Port: &port}},
	}
	return []store.Seed{
		refreshed(registry, service, func(stored *corev1.Service) { stored.Spec.Ports = service.Spec.Ports }),
		refreshed(registry, endpoints, func(stored *corev1.Endpoints) { stored.Subsets = endpoints.Subsets }),
		refreshed(registry, slice, func(stored *discoveryv1.EndpointSlice) { stored.Endpoints, stored.Ports = slice.Endpoints, slice.Ports }),
	}
}

// established returns a CRD as the controllers would leave it.
func established(given *apiextensionsv1.CustomResourceDefinition) *apiextensionsv1.CustomResourceDefinition {
	crd := given.DeepCopy()
	apiextensionsv1.SetObjectDefaults_CustomResourceDefinition(crd)
	crd.Generation, crd.Status.AcceptedNames = 1, crd.Spec.Names
	condition := func(name apiextensionsv1.CustomResourceDefinitionConditionType, reason, message string) {
		apihelpers.SetCRDCondition(crd, apiextensionsv1.CustomResourceDefinitionCondition{Type: name, Status: apiextensionsv1.ConditionTrue, Reason: reason, Message: message})
		apihelpers.FindCRDCondition(crd, name).LastTransitionTime = metav1.NewTime(time.Now().Add(-admit.EstablishedHold))
	}
	condition(apiextensionsv1.NamesAccepted, "NoConflicts", "no conflicts found")
	condition(apiextensionsv1.Established, "InitialNamesAccepted", "the initial names have been accepted")
	return crd
}
