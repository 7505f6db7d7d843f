package admit

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	"k8s.io/apiserver/pkg/admission"
	resourcehelper "k8s.io/component-helpers/resource"

	"cluster.local/proa/internal/api/kinds"
)

const limitRangerAnnotation = "kubernetes.io/limit-ranger"

// limitRanges holds pods and claims to their namespace's LimitRanges.
type limitRanges struct{ registry *kinds.Registry }

func (l limitRanges) items(ctx context.Context, namespace string) (items []corev1.LimitRangeItem, err error) {
	ranges, err := kinds.List[*corev1.LimitRange](ctx, l.registry, namespace)
	for _, r := range ranges {
		items = append(items, r.Spec.Limits...)
	}
	return items, err
}

// fill gives containers the requests and limits that they leave out.
func (l limitRanges) fill(ctx context.Context, a admission.Attributes) error {
	pod, ok := created[*corev1.Pod](a)
	if !ok {
		return nil
	}
	items, err := l.items(ctx, a.GetNamespace())
	var notes []string
	give := func(list *corev1.ResourceList, defaults corev1.ResourceList, what string) {
		var given []string
		for _, name := range slices.Sorted(maps.Keys(defaults)) {
			if _, set := (*list)[name]; !set {
				if *list == nil {
					*list = corev1.ResourceList{}
				}
				(*list)[name], given = defaults[name], append(given, string(name))
			}
		}
		if len(given) > 0 {
			notes = append(notes, strings.Join(given, ", ")+" "+what)
		}
	}
	for _, item := range items {
		for i, containers := range [][]corev1.Container{pod.Spec.Containers, pod.Spec.InitContainers} {
			for j := 0; j < len(containers) && item.Type == corev1.LimitTypeContainer; j++ {
				c, kind := &containers[j], []string{"container ", "init container "}[i]
				give(&c.Resources.Requests, item.DefaultRequest, "request for "+kind+c.Name)
				give(&c.Resources.Limits, item.Default, "limit for "+kind+c.Name)
			}
		}
	}
	if len(notes) > 0 {
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, limitRangerAnnotation, "LimitRanger plugin set: "+strings.Join(notes, "; "))
	}
	return err
}

func (l limitRanges) check(ctx context.Context, a admission.Attributes) error {
	used := map[corev1.LimitType][]corev1.ResourceRequirements{}
	switch obj := a.GetObject().(type) {
	case *corev1.Pod:
		if a.GetOperation() != admission.Create && a.GetSubresource() != "resize" {
			return nil
		}
		for _, c := range slices.Concat(obj.Spec.Containers, obj.Spec.InitContainers) {
			used[corev1.LimitTypeContainer] = append(used[corev1.LimitTypeContainer], c.Resources)
		}
		options := resourcehelper.PodResourcesOptions{ExcludeOverhead: true}
		used[corev1.LimitTypePod] = []corev1.ResourceRequirements{{Requests: resourcehelper.PodRequests(obj, options), Limits: resourcehelper.PodLimits(obj, options)}}
	case *corev1.PersistentVolumeClaim:
		if a.GetSubresource() != "" || obj.DeletionTimestamp != nil {
			return nil
		}
		// What a claim asks for is also all that it gets.
		used[corev1.LimitTypePersistentVolumeClaim] = []corev1.ResourceRequirements{{Requests: obj.Spec.Resources.Requests, Limits: obj.Spec.Resources.Requests}}
	default:
		return nil
	}
	items, err := l.items(ctx, a.GetNamespace())
	var breaches []error
	for _, item := range items {
		for _, resources := range used[item.Type] {
			breaches = append(breaches, outOfRange(item, resources)...)
		}
	}
	if len(breaches) > 0 {
		return admission.NewForbidden(a, utilerrors.NewAggregate(breaches))
	}
	return err
}

// outOfRange names each bound that is broken, in upstream's words.
func outOfRange(item corev1.LimitRangeItem, r corev1.ResourceRequirements) (breaches []error) {
	breach := func(format string, args ...any) { breaches = append(breaches, fmt.Errorf(format, args...)) }
	for _, name := range slices.Sorted(maps.Keys(item.Min)) {
		bound := item.Min[name]
		if request, set := r.Requests[name]; !set {
			breach("minimum %s usage per %s is %s.  No request is specified", name, item.Type, &bound)
		} else if request.Cmp(bound) < 0 {
			breach("minimum %s usage per %s is %s, but request is %s", name, item.Type, &bound, &request)
		}
	}
	side := "limit"
	if item.Type == corev1.LimitTypePersistentVolumeClaim {
		side = "request"
	}
	for _, name := range slices.Sorted(maps.Keys(item.Max)) {
		bound := item.Max[name]
		if limit, set := r.Limits[name]; !set {
			breach("maximum %s usage per %s is %s.  No %s is specified", name, item.Type, &bound, side)
		} else if limit.Cmp(bound) > 0 {
			breach("maximum %s usage per %s is %s, but %s is %s", name, item.Type, &bound, side, &limit)
		} else if request := r.Requests[name]; request.Cmp(bound) > 0 {
			breach("maximum %s usage per %s is %s, but request is %s", name, item.Type, &bound, &request)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(item.MaxLimitRequestRatio)) {
		bound, request, limit := item.MaxLimitRequestRatio[name], r.Requests[name], r.Limits[name]
		if request.IsZero() || limit.IsZero() {
			breach("%s max limit to request ratio per %s is %s, but no request or no limit is specified", name, item.Type, &bound)
		} else if ratio := float64(limit.MilliValue()) / float64(request.MilliValue()); ratio*1000 > float64(bound.MilliValue()) {
			breach("%s max limit to request ratio per %s is %s, but provided ratio is %f", name, item.Type, &bound, ratio)
		}
	}
	return breaches
}
