package gateway

import (
	"sync"

	"google.golang.org/protobuf/proto"
	networking "istio.io/api/networking/v1alpha3"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"cluster.local/proa/internal/mesh/istioroute"
)

// specs keep the kinds that there are many of decoded, from one compilation to the next.
type specs struct {
	virtualServices  decoded[*networking.VirtualService]
	destinationRules decoded[*networking.DestinationRule]
	sidecars         decoded[*networking.Sidecar]
}

type decoded[T proto.Message] struct {
	mu    sync.Mutex
	known map[*unstructured.Unstructured]istioroute.Object[T] // A cache replaces an object, and never changes it.
}

// of takes all objects of the kind, and forgets the others.
func (d *decoded[T]) of(objects []*unstructured.Unstructured) []istioroute.Object[T] {
	d.mu.Lock()
	defer d.mu.Unlock()
	all, kept := make([]istioroute.Object[T], len(objects)), make(map[*unstructured.Unstructured]istioroute.Object[T], len(objects))
	for i, object := range objects {
		var ok bool
		if all[i], ok = d.known[object]; !ok {
			all[i] = istioroute.Decode[T](object)[0]
		}
		kept[object] = all[i]
	}
	d.known = kept
	return all
}
