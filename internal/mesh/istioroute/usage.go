package istioroute

import (
	"cmp"

	"google.golang.org/protobuf/proto"
)

// The kinds whose use is recorded.
const (
	KindVirtualService  = "VirtualService"
	KindDestinationRule = "DestinationRule"
	KindGateway         = "Gateway"
	KindSidecar         = "Sidecar"
)

// A Ref names one of Istio's objects.
type Ref struct{ Kind, Namespace, Name string }

// Usage holds the objects that a proxy applies, each with the first of its
// references that does not resolve, or "".
type Usage map[Ref]string

func ref[T proto.Message](kind string, o Object[T]) Ref { return Ref{kind, o.Namespace, o.Name} }

func (u Usage) applies(r Ref) { u.lacks(r, "") }

func (u Usage) lacks(r Ref, what string) { u[r] = cmp.Or(u[r], what) }
