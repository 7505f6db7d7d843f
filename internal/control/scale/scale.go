// Package scale reads the scale of whatever has one: a built-in workload or a
// custom resource.
package scale

import (
	"context"
	"fmt"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"cluster.local/proa/internal/control/census"
	"cluster.local/proa/internal/control/loop"
)

// A Reader asks the API itself, since there is no cache of every kind.
type Reader struct {
	Objects *census.Census
	Client  dynamic.Interface
}

// A Scale is the scale subresource of one object.
type Scale struct {
	*autoscalingv1.Scale
	resource schema.GroupVersionResource
}

// Get returns an object's scale.
func (r Reader) Get(ctx context.Context, apiVersion, kind, namespace, name string) (Scale, error) {
	resource, err := r.Objects.ResourceOf(apiVersion, kind)
	if err != nil {
		return Scale{}, err
	}
	raw, err := r.Client.Resource(resource).Namespace(namespace).Get(ctx, name, metav1.GetOptions{}, "scale")
	if err != nil {
		return Scale{}, fmt.Errorf("read the scale of %s %s: %w", kind, name, err)
	}
	s := Scale{Scale: &autoscalingv1.Scale{}, resource: resource}
	return s, runtime.DefaultUnstructuredConverter.FromUnstructured(raw.Object, s.Scale)
}

// To is the action that sets the number of replicas.
func (s Scale) To(replicas int32) loop.Action {
	changed := s.DeepCopy()
	changed.Spec.Replicas = replicas
	return loop.Action{Verb: loop.VerbUpdate, Object: changed, Resource: s.resource, Subresource: "scale"}
}
