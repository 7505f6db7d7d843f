package istioroute

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// Object is one of Istio's objects.
type Object[T proto.Message] struct {
	Namespace, Name string
	Annotations     map[string]string
	Created         time.Time
	Spec            T
	// Invalid says why Spec holds only the fields that could be read.
	Invalid error
}

func (o Object[T]) String() string { return o.Namespace + "/" + o.Name }

// Decode reads objects whose spec is a T.
func Decode[T proto.Message](objects ...*unstructured.Unstructured) (decoded []Object[T]) {
	for _, object := range objects {
		o := Object[T]{Namespace: object.GetNamespace(), Name: object.GetName(), Annotations: object.GetAnnotations(), Created: object.GetCreationTimestamp().Time}
		o.Spec = o.Spec.ProtoReflect().New().Interface().(T)
		spec, _ := object.Object["spec"].(map[string]any)
		// Field by field, so that a faulty policy still knows what it guards.
		for _, name := range slices.Sorted(maps.Keys(spec)) {
			part := o.Spec.ProtoReflect().New().Interface()
			if err := unmarshal(map[string]any{name: spec[name]}, part); err != nil {
				o.Invalid = err
				continue
			}
			proto.Merge(o.Spec, part)
		}
		decoded = append(decoded, o)
	}
	return decoded
}

// DecodeSpec reads a whole spec. It fails on a field that it does not know, since
// ignoring one could admit more than its author meant.
func DecodeSpec(object *unstructured.Unstructured, into proto.Message) error {
	if spec := object.Object["spec"]; spec != nil {
		return unmarshal(spec, into)
	}
	return nil
}

func unmarshal(spec any, into proto.Message) error {
	text, err := json.Marshal(inSeconds(spec, into.ProtoReflect().Descriptor()))
	if err != nil {
		return err
	}
	return protojson.Unmarshal(text, into)
}

// inSeconds returns a copy of a message's JSON with its durations in the only unit
// that protojson reads. Istio also takes such as 30ms and 1m30s. None is in a map.
func inSeconds(value any, message protoreflect.MessageDescriptor) any {
	switch value := value.(type) {
	case string:
		if d, err := time.ParseDuration(value); err == nil && d >= 0 && message.FullName() == "google.protobuf.Duration" {
			return fmt.Sprintf("%d.%09ds", d/time.Second, d%time.Second)
		}
	case []any:
		items := make([]any, len(value))
		for i, item := range value {
			items[i] = inSeconds(item, message)
		}
		return items
	case map[string]any:
		members := maps.Clone(value)
		for name, member := range value {
			if field := message.Fields().ByJSONName(name); field != nil && field.Message() != nil && !field.IsMap() {
				members[name] = inSeconds(member, field.Message())
			}
		}
		return members
	}
	return value
}
