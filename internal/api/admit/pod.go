package admit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/api/kinds"
	"cluster.local/proa/internal/semantic"
)

// outageTolerance is how long a pod stays on a node that is not ready or cannot be reached.
const outageTolerance = 300

// created returns the object of a request that creates a T.
func created[T any](a admission.Attributes) (obj T, ok bool) {
	obj, ok = a.GetObject().(T)
	return obj, ok && a.GetOperation() == admission.Create && a.GetSubresource() == ""
}

func tolerateOutages(_ context.Context, a admission.Attributes) error {
	pod, ok := created[*corev1.Pod](a)
	if !ok {
		return nil
	}
	for _, key := range []string{corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable} {
		if !slices.ContainsFunc(pod.Spec.Tolerations, func(t corev1.Toleration) bool {
			return (t.Key == key || t.Key == "") && (t.Effect == corev1.TaintEffectNoExecute || t.Effect == "")
		}) {
			pod.Spec.Tolerations = append(pod.Spec.Tolerations, corev1.Toleration{
				Key: key, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute, TolerationSeconds: new(int64(outageTolerance)),
			})
		}
	}
	return nil
}

// priorities gives each pod the priority of its class.
type priorities struct {
	known *kinds.Memo[*schedulingv1.PriorityClass]
}

func (p priorities) admit(ctx context.Context, a admission.Attributes) error {
	pod, ok := a.GetObject().(*corev1.Pod)
	if !ok || a.GetSubresource() != "" {
		return nil
	}
	spec := &pod.Spec
	if old, ok := a.GetOldObject().(*corev1.Pod); ok { // an update need not repeat them
		spec.Priority, spec.PreemptionPolicy = cmp.Or(spec.Priority, old.Spec.Priority), cmp.Or(spec.PreemptionPolicy, old.Spec.PreemptionPolicy)
		return nil
	}
	class, err := p.classFor(ctx, spec.PriorityClassName)
	if apierrors.IsNotFound(err) {
		return admission.NewForbidden(a, fmt.Errorf("no PriorityClass with name %s was found", spec.PriorityClassName))
	} else if err != nil {
		return err
	}
	policy := ptr.Deref(class.PreemptionPolicy, corev1.PreemptLowerPriority)
	if ptr.Deref(spec.Priority, class.Value) != class.Value {
		return admission.NewForbidden(a, fmt.Errorf("the integer value of priority (%d) must not be provided in pod spec; priority admission controller computed %d from the given PriorityClass name", *spec.Priority, class.Value))
	}
	if ptr.Deref(spec.PreemptionPolicy, policy) != policy {
		return admission.NewForbidden(a, fmt.Errorf("the string value of PreemptionPolicy (%s) must not be provided in pod spec; priority admission controller computed %s from the given PriorityClass name", *spec.PreemptionPolicy, policy))
	}
	spec.PriorityClassName, spec.Priority, spec.PreemptionPolicy = class.Name, new(class.Value), &policy
	return nil
}

// classFor returns the named class, or else the default one, or else the zero value.
func (p priorities) classFor(ctx context.Context, name string) (*schedulingv1.PriorityClass, error) {
	if name != "" {
		return p.known.Get(ctx, "", name)
	}
	classes, err := p.known.List(ctx, "")
	chosen := &schedulingv1.PriorityClass{}
	for _, class := range classes {
		if class.GlobalDefault && (!chosen.GlobalDefault || class.Value < chosen.Value) {
			chosen = class
		}
	}
	return chosen, err
}

func (p priorities) oneDefault(ctx context.Context, a admission.Attributes) error {
	class, ok := a.GetObject().(*schedulingv1.PriorityClass)
	if !ok || !class.GlobalDefault {
		return nil
	}
	present, err := p.classFor(ctx, "")
	if err == nil && present.GlobalDefault && present.Name != class.Name {
		return admission.NewForbidden(a, fmt.Errorf("PriorityClass %s is already marked as default. Only one default can exist", present.Name))
	}
	return err
}

// runtimeClasses gives a pod the overhead and the placement of its RuntimeClass.
type runtimeClasses struct{ registry *kinds.Registry }

func (r runtimeClasses) admit(ctx context.Context, a admission.Attributes) error {
	pod, ok := created[*corev1.Pod](a)
	if !ok {
		return nil
	}
	class := &nodev1.RuntimeClass{}
	if name := pod.Spec.RuntimeClassName; name != nil {
		var err error
		if class, err = kinds.Get[*nodev1.RuntimeClass](ctx, r.registry, "", *name); apierrors.IsNotFound(err) {
			return admission.NewForbidden(a, fmt.Errorf("pod rejected: RuntimeClass %q not found", *name))
		} else if err != nil {
			return err
		}
	}
	if err := applyRuntimeClass(&pod.Spec, class); err != nil {
		return admission.NewForbidden(a, err)
	}
	return nil
}

func applyRuntimeClass(spec *corev1.PodSpec, class *nodev1.RuntimeClass) error {
	switch {
	case class.Overhead == nil && spec.Overhead != nil:
		return errors.New("pod rejected: Pod Overhead set without corresponding RuntimeClass defined Overhead")
	case class.Overhead == nil:
	case len(spec.Overhead) > 0 && !semantic.Equal(spec.Overhead, class.Overhead.PodFixed):
		return errors.New("pod rejected: Pod's Overhead doesn't match RuntimeClass's defined Overhead")
	default:
		spec.Overhead = class.Overhead.PodFixed
	}
	placement := class.Scheduling
	if placement == nil {
		return nil
	}
	if labels.Conflicts(placement.NodeSelector, spec.NodeSelector) {
		return fmt.Errorf("conflict: the nodeSelector of RuntimeClass %s is %v, and the pod's is %v", class.Name, placement.NodeSelector, spec.NodeSelector)
	}
	spec.NodeSelector = labels.Merge(spec.NodeSelector, placement.NodeSelector)
	for _, toleration := range placement.Tolerations {
		if !slices.ContainsFunc(spec.Tolerations, func(t corev1.Toleration) bool { return t.MatchToleration(&toleration) }) {
			spec.Tolerations = append(spec.Tolerations, toleration)
		}
	}
	return nil
}

// taintNewNodes keeps pods off a node that has not yet said that it is Ready.
func taintNewNodes(_ context.Context, a admission.Attributes) error {
	node, ok := created[*corev1.Node](a)
	if !ok || slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	}) {
		return nil
	}
	taint := corev1.Taint{Key: corev1.TaintNodeNotReady, Effect: corev1.TaintEffectNoSchedule}
	if !slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.MatchTaint(&taint) }) {
		node.Spec.Taints = append(node.Spec.Taints, taint)
	}
	return nil
}
