package kinds

import (
	"cmp"
	"context"
	"errors"
	"strings"

	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/registry/rest"

	"cluster.local/proa/internal/api/check"
)

const (
	highestUserPriority = 1_000_000_000
	systemClassPrefix   = "system-"
)

// SystemPriorityClasses returns the classes that every cluster has.
func SystemPriorityClasses() []*schedulingv1.PriorityClass {
	class := func(name string, value int32, description string) *schedulingv1.PriorityClass {
		return &schedulingv1.PriorityClass{ObjectMeta: metav1.ObjectMeta{Name: name, Generation: 1}, Value: value, Description: description}
	}
	return []*schedulingv1.PriorityClass{
		class("system-cluster-critical", 2*highestUserPriority, "For pods that the cluster needs, on whichever node."),
		class("system-node-critical", 2*highestUserPriority+1000, "For pods that their own node needs."),
	}
}

func priorityClasses() row {
	type class = schedulingv1.PriorityClass
	return kind[*class]{
		Plural: "priorityclasses", Short: []string{"pc"}, ClusterScoped: true,
		Generation: func(c *class) any { return c.Value },
		Default:    func(c *class) { c.PreemptionPolicy = cmp.Or(c.PreemptionPolicy, new(corev1.PreemptLowerPriority)) },
		Validate:   validatePriorityClass,
		ValidateUpdate: func(f check.Field, c, old *class) {
			f.Forbid("may not be changed in an update", map[string]bool{"value": c.Value != old.Value})
			check.Immutable(f.At("preemptionPolicy"), c.PreemptionPolicy, old.PreemptionPolicy)
		},
		Columns: append(columns(
			number("Value", func(c *class) int32 { return c.Value }),
			flag("Global-Default", func(c *class) bool { return c.GlobalDefault })),
			text("PreemptionPolicy", func(c *class) string { return string(*c.PreemptionPolicy) })),
		Extend: func(r *Registry, res *resource) { r.serve(res.version, "priorityclasses", priorityClassResource{res}) },
	}
}

func validatePriorityClass(f check.Field, c *schedulingv1.PriorityClass) {
	check.NilOrOneOf(f.At("preemptionPolicy"), c.PreemptionPolicy, corev1.PreemptLowerPriority, corev1.PreemptNever)
	if !strings.HasPrefix(c.Name, systemClassPrefix) {
		if c.Value > highestUserPriority {
			f.At("value").Forbidden("maximum allowed value of a user defined priority is 1000000000")
		}
		return
	}
	for _, known := range SystemPriorityClasses() {
		if c.Name == known.Name && c.Value == known.Value && !c.GlobalDefault {
			return
		}
	}
	f.At("metadata", "name").Forbidden("priority class names with 'system-' prefix are reserved for system use only")
}

// A priorityClassResource never deletes a system class.
type priorityClassResource struct{ *resource }

func (p priorityClassResource) keepingSystem(admit rest.ValidateObjectFunc) rest.ValidateObjectFunc {
	return func(ctx context.Context, obj runtime.Object) error {
		if name := obj.(object).GetName(); strings.HasPrefix(name, systemClassPrefix) {
			return apierrors.NewForbidden(p.DefaultQualifiedResource, name, errors.New("this is a system priority class and cannot be deleted"))
		}
		return admit(ctx, obj)
	}
}

func (p priorityClassResource) Delete(ctx context.Context, name string, admit rest.ValidateObjectFunc, options *metav1.DeleteOptions) (runtime.Object, bool, error) {
	return p.Store.Delete(ctx, name, p.keepingSystem(admit), options)
}

func (p priorityClassResource) DeleteCollection(ctx context.Context, admit rest.ValidateObjectFunc, options *metav1.DeleteOptions, which *internalversion.ListOptions) (runtime.Object, error) {
	return p.Store.DeleteCollection(ctx, p.keepingSystem(admit), options, which)
}
