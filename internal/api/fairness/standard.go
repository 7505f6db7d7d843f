package fairness

import (
	"context"
	"errors"
	"slices"
	"time"

	flowcontrolv1 "k8s.io/api/flowcontrol/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/apis/flowcontrol/bootstrap"

	"cluster.local/proa/internal/api/upkeep"
	"cluster.local/proa/internal/semantic"
)

// An Object is a FlowSchema or a PriorityLevelConfiguration.
type Object interface {
	runtime.Object
	metav1.Object
}

// Standard returns the levels and schemas that every cluster has.
func Standard() (objects []Object) {
	for _, level := range slices.Concat(bootstrap.MandatoryPriorityLevelConfigurations, bootstrap.SuggestedPriorityLevelConfigurations) {
		level = level.DeepCopy()
		level.Generation = 1
		objects = append(objects, level)
	}
	for _, schema := range slices.Concat(bootstrap.MandatoryFlowSchemas, bootstrap.SuggestedFlowSchemas) {
		schema = schema.DeepCopy()
		schema.Generation = 1
		// This is what the controller would write, word for word.
		schema.Status.Conditions = []flowcontrolv1.FlowSchemaCondition{{
			Type: flowcontrolv1.FlowSchemaConditionDangling, Status: flowcontrolv1.ConditionFalse, Reason: "Found", LastTransitionTime: metav1.Now(),
			Message: `This FlowSchema references the PriorityLevelConfiguration object named "` + schema.Spec.PriorityLevelConfiguration.Name + `" and it exists`,
		}}
		objects = append(objects, schema)
	}
	return objects
}

// Restore gives a stored object its standard spec, unless its autoupdate
// annotation says that it has been taken over.
func Restore(stored, want Object) {
	switch stored.GetAnnotations()[flowcontrolv1.AutoUpdateAnnotationKey] {
	case "true":
	case "":
		if stored.GetGeneration() > 1 {
			return
		}
	default:
		return
	}
	switch stored := stored.(type) {
	case *flowcontrolv1.FlowSchema:
		stored.Spec = want.(*flowcontrolv1.FlowSchema).Spec
	case *flowcontrolv1.PriorityLevelConfiguration:
		stored.Spec = want.(*flowcontrolv1.PriorityLevelConfiguration).Spec
	}
}

// Upkeep returns the pass for when the configuration has been written to. It
// puts the standard objects back, and starts the controller, which sets statuses.
func (g *Gate) Upkeep() upkeep.Pass {
	return func(ctx context.Context) (time.Duration, error) {
		g.controller()
		var errs []error
		for _, want := range Standard() {
			switch want := want.(type) {
			case *flowcontrolv1.FlowSchema:
				errs = append(errs, keep(ctx, g.client.FlowcontrolV1().FlowSchemas(), want))
			case *flowcontrolv1.PriorityLevelConfiguration:
				errs = append(errs, keep(ctx, g.client.FlowcontrolV1().PriorityLevelConfigurations(), want))
			}
		}
		return 0, errors.Join(errs...)
	}
}

type collection[T Object] interface {
	Get(context.Context, string, metav1.GetOptions) (T, error)
	Create(context.Context, T, metav1.CreateOptions) (T, error)
	Update(context.Context, T, metav1.UpdateOptions) (T, error)
}

func keep[T Object](ctx context.Context, client collection[T], want T) error {
	stored, err := client.Get(ctx, want.GetName(), metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		_, err = client.Create(ctx, want, metav1.CreateOptions{})
		return err
	} else if err != nil {
		return err
	}
	before := stored.DeepCopyObject()
	if Restore(stored, want); !semantic.Equal[runtime.Object](before, stored) {
		_, err = client.Update(ctx, stored, metav1.UpdateOptions{})
	}
	return err
}
