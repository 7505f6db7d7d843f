package api

import (
	"slices"
	"strings"

	internalv1alpha1 "k8s.io/api/apiserverinternal/v1alpha1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/registry/rest"
	registrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"

	"cluster.local/proa/internal/api/apiservice"
	"cluster.local/proa/internal/api/fairness"
	"cluster.local/proa/internal/api/kinds"
	"cluster.local/proa/internal/api/rbac"
	"cluster.local/proa/internal/api/storageversion"
	"cluster.local/proa/internal/api/store"
	"cluster.local/proa/internal/semantic"
)

// seeds returns the objects that every cluster has.
func (a *assembly) seeds() []store.Seed {
	var seeds []store.Seed
	registry := a.registry
	for _, name := range []string{metav1.NamespaceDefault, metav1.NamespaceSystem, metav1.NamespacePublic, corev1.NamespaceNodeLease} {
		seeds = append(seeds, registry.Seed(&corev1.Namespace{
			ObjectMeta: metav1.ObjectMeta{Name: name},
			Spec:       corev1.NamespaceSpec{Finalizers: []corev1.FinalizerName{corev1.FinalizerKubernetes}},
		}))
	}
	for _, want := range fairness.Standard() {
		seeds = append(seeds, refreshed(registry, want, func(stored fairness.Object) { fairness.Restore(stored, want) }))
	}
	for _, class := range kinds.SystemPriorityClasses() {
		seeds = append(seeds, registry.Seed(class))
	}
	var crds []*apiextensionsv1.CustomResourceDefinition
	for _, crd := range a.config.CRDs {
		crd = established(outline(crd))
		crds = append(crds, crd)
		seeds = append(seeds, store.Seed{Resource: apiextensionsv1.Resource("customresourcedefinitions"), Object: crd, Codec: crdCodec()})
	}
	for _, object := range a.config.Objects {
		seeds = append(seeds, a.objectSeed(object.DeepCopyObject()))
	}
	return slices.Concat(seeds, a.policySeeds(), a.serviceSeeds(registry), a.dnsSeeds(), a.extensionSeeds(crds), a.storageVersionSeeds())
}

func (a *assembly) objectSeed(object runtime.Object) store.Seed {
	kind := object.GetObjectKind().GroupVersionKind()
	for _, crd := range a.config.CRDs {
		if crd.Spec.Group == kind.Group && crd.Spec.Names.Kind == kind.Kind {
			return store.Seed{Resource: schema.GroupResource{Group: kind.Group, Resource: crd.Spec.Names.Plural}, Object: object, Codec: unstructured.UnstructuredJSONScheme}
		}
	}
	return a.registry.Seed(object)
}

func (a *assembly) policySeeds() []store.Seed {
	policy := rbac.Defaults()
	return slices.Concat(restored(a.registry, policy.ClusterRoles), restored(a.registry, policy.ClusterBindings),
		restored(a.registry, policy.Roles), restored(a.registry, policy.Bindings))
}

func restored[T interface {
	runtime.Object
	metav1.Object
}](registry *kinds.Registry, defaults []T) (seeds []store.Seed) {
	for _, want := range defaults {
		seeds = append(seeds, refreshed(registry, want, func(stored T) { rbac.Restore(stored, want) }))
	}
	return seeds
}

// extensionSeeds returns the Local APIServices, and what extension servers read.
func (a *assembly) extensionSeeds(crds []*apiextensionsv1.CustomResourceDefinition) []store.Seed {
	notice := a.proxy.Notice(a.config.CA)
	seeds := []store.Seed{refreshed(a.registry, notice, func(stored *corev1.ConfigMap) { stored.Data = notice.Data })}
	for rank, version := range a.builtInVersions() {
		if version != registrationv1.SchemeGroupVersion {
			seeds = append(seeds, a.apiServices.Seed(version, int32(builtInPriority-rank)))
		}
	}
	for version := range sets.New(customVersions(crds)...) {
		seeds = append(seeds, a.apiServices.CustomSeed(version))
	}
	return seeds
}

// storageVersionSeeds returns the server's Lease, and its entry for each stored resource.
func (a *assembly) storageVersionSeeds() []store.Seed {
	served := map[schema.GroupResource][]string{
		apiservice.Resource(): {registrationv1.SchemeGroupVersion.String()},
		apiextensionsv1.Resource("customresourcedefinitions"): {apiextensionsv1.SchemeGroupVersion.String()},
	}
	for _, group := range a.registry.Groups {
		for path, endpoint := range group.Endpoints {
			resource := group.Version.WithResource(path).GroupResource()
			if _, stores := endpoint.(rest.StorageVersionProvider); stores && !strings.Contains(path, "/") || served[resource] != nil {
				served[resource] = append(served[resource], group.Version.String())
			}
		}
	}
	delete(served, schema.GroupResource{Group: "events.k8s.io", Resource: "events"}) // a view of the core group's
	lease := a.self.Lease()
	seeds := []store.Seed{refreshed(a.registry, lease, func(stored *coordinationv1.Lease) { stored.Spec = lease.Spec })}
	for resource, versions := range served {
		publish := func(stored *internalv1alpha1.StorageVersion) { a.self.Publish(stored, versions) }
		fresh := storageversion.Named(resource)
		publish(fresh)
		seeds = append(seeds, refreshed(a.registry, fresh, publish))
	}
	return seeds
}

// refreshed returns a seed whose stored copy is brought up to date by update.
func refreshed[T runtime.Object](registry *kinds.Registry, obj T, update func(stored T)) store.Seed {
	seed := registry.Seed(obj)
	seed.Refresh = func(stored runtime.Object) bool {
		before := stored.DeepCopyObject()
		update(stored.(T))
		return !semantic.Equal(before, stored)
	}
	return seed
}
