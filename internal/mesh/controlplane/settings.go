package controlplane

import (
	"cmp"
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/tools/cache"

	"cluster.local/proa/internal/mesh/ca"
	"cluster.local/proa/internal/mesh/model"
	"cluster.local/proa/internal/mesh/wire"
	"cluster.local/proa/internal/mesh/xds"
	"cluster.local/proa/internal/network/changes"
)

// The objects of the root namespace that set the mesh up, by Istio's names.
const (
	authoritySecret = "cacerts"
	meshConfigMap   = "istio"
)

func (v *view) watchSettings(ctx context.Context) {
	named := func(name string) func(*metav1.ListOptions) {
		return func(options *metav1.ListOptions) { options.FieldSelector = "metadata.name=" + name }
	}
	v.secret = coreinformers.NewFilteredSecretInformer(v.client, model.RootNamespace, 0, nil, named(authoritySecret))
	v.configMap = coreinformers.NewFilteredConfigMapInformer(v.client, model.RootNamespace, 0, nil, named(meshConfigMap))
	changes.Watch(v.secret, func(*corev1.Secret) { v.changed.Add(input{trust: true}) })
	changes.Watch(v.configMap, func(*corev1.ConfigMap) { v.changed.Add(input{}) })
	v.informing.Go(func() { v.secret.RunWithContext(ctx) })
	v.informing.Go(func() { v.configMap.RunWithContext(ctx) })
}

// meshConfig returns the text of Istio's MeshConfig, which may be empty.
func (v *view) meshConfig() string {
	if object, ok := cached[*corev1.ConfigMap](v.configMap, cache.NewObjectName(model.RootNamespace, meshConfigMap)); ok {
		return object.Data["mesh"]
	}
	return ""
}

// deriveTrust chooses who signs. A Secret that cannot be used changes nothing.
func (v *view) deriveTrust(change xds.Change) {
	signer := v.builtIn
	if secret, ok := cached[*corev1.Secret](v.secret, cache.NewObjectName(model.RootNamespace, authoritySecret)); ok {
		if plugged, err := ca.Plugged(secret.Data); err == nil {
			signer = plugged
		} else {
			v.log.Error("the Secret istio-system/cacerts is not used", "err", err)
			signer = cmp.Or(v.signer.Load(), signer)
		}
	}
	v.signer.Store(signer)
	change[xds.Key{Type: wire.TrustType, Name: "mesh"}] = signer.Trust(v.derived.mesh.Domains()...)
}
