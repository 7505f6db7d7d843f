package apiservice

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/kube-aggregator/pkg/apis/apiregistration/install"
	registrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	"k8s.io/kube-aggregator/pkg/apis/apiregistration/v1/helper"
	"k8s.io/kube-aggregator/pkg/registry/apiservice/etcd"

	"cluster.local/proa/internal/api/store"
)

// The label of the APIServices that the server makes. Its value says whether one
// is restored at each start, or follows a CRD.
const (
	managedLabel           = "kube-aggregator.kubernetes.io/automanaged"
	atStart, allTheTime    = "onstart", "true"
	customGroupPriority    = 1000
	defaultVersionPriority = 100
)

// Resource names the APIServices.
func Resource() schema.GroupResource { return registrationv1.Resource("apiservices") }

// A Kind is the APIService kind, as k8s.io/kube-aggregator defines it.
type Kind struct {
	Scheme *runtime.Scheme
	Codecs serializer.CodecFactory
}

// NewKind returns the kind, with the options and answers that every endpoint shares.
func NewKind() Kind {
	scheme, shared := runtime.NewScheme(), schema.GroupVersion{Version: "v1"}
	install.Install(scheme)
	metav1.AddToGroupVersion(scheme, shared)
	scheme.AddUnversionedTypes(shared, &metav1.Status{}, &metav1.APIGroup{}, &metav1.APIResourceList{})
	return Kind{scheme, serializer.NewCodecFactory(scheme)}
}

func (k Kind) codec(into runtime.GroupVersioner) runtime.Codec {
	format := protobuf.NewSerializer(k.Scheme, k.Scheme)
	return k.Codecs.CodecForVersions(format, format, registrationv1.SchemeGroupVersion, into)
}

// Endpoints returns the endpoints of the kind, by their paths.
func (k Kind) Endpoints(objects *store.Store) map[string]rest.Storage {
	kind := etcd.NewREST(k.Scheme, store.Options{Store: objects, Codec: k.codec(runtime.InternalGroupVersioner)})
	return map[string]rest.Storage{"apiservices": kind, "apiservices/status": etcd.NewStatusREST(k.Scheme, kind)}
}

// Seed returns the Local entry of a built-in group version.
func (k Kind) Seed(version schema.GroupVersion, priority int32) store.Seed {
	want := local(version, priority, atStart)
	return store.Seed{Resource: Resource(), Object: want, Codec: k.codec(registrationv1.SchemeGroupVersion), Refresh: func(obj runtime.Object) bool {
		stored := obj.(*registrationv1.APIService)
		stale := stored.Spec.Service != nil && stored.Labels[managedLabel] == atStart
		stored.Spec, stored.Status = want.Spec, want.Status
		return stale
	}}
}

func local(version schema.GroupVersion, priority int32, managed string) *registrationv1.APIService {
	return &registrationv1.APIService{
		ObjectMeta: metav1.ObjectMeta{Name: version.Version + "." + version.Group, Labels: map[string]string{managedLabel: managed}},
		Spec:       registrationv1.APIServiceSpec{Group: version.Group, Version: version.Version, GroupPriorityMinimum: priority, VersionPriority: defaultVersionPriority},
		Status:     registrationv1.APIServiceStatus{Conditions: []registrationv1.APIServiceCondition{helper.NewLocalAvailableAPIServiceCondition()}},
	}
}

// CustomSeed returns the Local entry of a CRD's group version.
func (k Kind) CustomSeed(version schema.GroupVersion) store.Seed {
	return store.Seed{Resource: Resource(), Object: local(version, customGroupPriority, allTheTime), Codec: k.codec(registrationv1.SchemeGroupVersion)}
}
