package owner

import (
	"errors"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/tools/cache"

	"cluster.local/proa/internal/control/loop"
)

const (
	labelIndex    = "label"
	selectorIndex = "selector"
)

// A Selection ties a kind that selects pods without owning them, as a Service
// does, to those pods. A look-up costs only the objects that share a label.
type Selection[T loop.Object] struct {
	Selecting, Pods cache.SharedIndexInformer
	Selector        func(T) *metav1.LabelSelector // nil selects nothing
}

// Index prepares the informers. It must be called before the other methods.
func (s Selection[T]) Index() error {
	return errors.Join(
		AddIndex(s.Pods, labelIndex, hooksOf),
		AddIndex(s.Selecting, selectorIndex, func(obj T) []string {
			if selector := s.Selector(obj); selector != nil {
				return []string{hook(obj.GetNamespace(), selector)}
			}
			return nil
		}),
	)
}

// Selected returns the pods that obj selects.
func (s Selection[T]) Selected(obj T) []*corev1.Pod {
	selector := s.Selector(obj)
	if selector == nil {
		return nil
	}
	matches := matcher(selector)
	return slices.DeleteFunc(Lookup[*corev1.Pod](s.Pods, labelIndex, hook(obj.GetNamespace(), selector)), func(pod *corev1.Pod) bool { return !matches(pod) })
}

// Keys names what selects a pod.
func (s Selection[T]) Keys(pod *corev1.Pod) (keys []loop.Key) {
	for _, hook := range hooksOf(pod) {
		for _, obj := range Lookup[T](s.Selecting, selectorIndex, hook) {
			if matcher(s.Selector(obj))(pod) {
				keys = append(keys, cache.MetaObjectToName(obj))
			}
		}
	}
	return keys
}

func matcher(selector *metav1.LabelSelector) func(*corev1.Pod) bool {
	parsed, err := labels.SelectorFromValidatedSet(selector.MatchLabels), error(nil)
	if len(selector.MatchExpressions) > 0 { // Only then is the slow parse needed.
		parsed, err = metav1.LabelSelectorAsSelector(selector)
	}
	return func(pod *corev1.Pod) bool { return err == nil && parsed.Matches(labels.Set(pod.Labels)) }
}

// hook names one label that all which a selector matches must have. For a
// selector of expressions alone it names just the namespace.
func hook(namespace string, selector *metav1.LabelSelector) string {
	if selector == nil || len(selector.MatchLabels) == 0 {
		return namespace
	}
	key := slices.Min(slices.Collect(maps.Keys(selector.MatchLabels)))
	return namespace + "/" + key + "=" + selector.MatchLabels[key]
}

// hooksOf returns every hook by which a selector could want an object.
func hooksOf(obj metav1.Object) []string {
	hooks := []string{obj.GetNamespace()}
	for key, value := range obj.GetLabels() {
		hooks = append(hooks, obj.GetNamespace()+"/"+key+"="+value)
	}
	return hooks
}
