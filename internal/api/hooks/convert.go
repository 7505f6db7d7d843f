package hooks

import (
	"reflect"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/restmapper"
)

// objects lets the plugins convert between a built-in kind's internal and served
// forms, which are one type here and so have no conversion in the scheme.
type objects struct{ admission.ObjectInterfaces }

func (o objects) GetObjectConvertor() runtime.ObjectConvertor {
	return copier{o.ObjectInterfaces.GetObjectConvertor()}
}

type copier struct{ runtime.ObjectConvertor }

func (c copier) Convert(in, out, context any) error {
	from, isObject := in.(runtime.Object)
	if _, custom := in.(runtime.Unstructured); custom || !isObject || reflect.TypeOf(in) != reflect.TypeOf(out) {
		return c.ObjectConvertor.Convert(in, out, context)
	}
	copied := from.DeepCopyObject()
	copied.GetObjectKind().SetGroupVersionKind(out.(runtime.Object).GetObjectKind().GroupVersionKind())
	reflect.ValueOf(out).Elem().Set(reflect.ValueOf(copied).Elem())
	return nil
}

// A mapper reads discovery on first use, and again for a kind it does not know.
type mapper struct {
	*restmapper.DeferredDiscoveryRESTMapper
}

func newMapper(client kubernetes.Interface) mapper {
	return mapper{restmapper.NewDeferredDiscoveryRESTMapper(memory.NewMemCacheClient(client.Discovery()))}
}

func (m mapper) RESTMapping(kind schema.GroupKind, versions ...string) (*meta.RESTMapping, error) {
	if mapping, err := m.DeferredDiscoveryRESTMapper.RESTMapping(kind, versions...); err == nil {
		return mapping, nil
	}
	m.Reset()
	return m.DeferredDiscoveryRESTMapper.RESTMapping(kind, versions...)
}
