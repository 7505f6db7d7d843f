package kinds

import (
	"cmp"
	"fmt"
	"maps"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/uuid"

	"cluster.local/proa/internal/api/check"
	"cluster.local/proa/internal/api/podspec"
)

func limitRanges() row {
	return kind[*corev1.LimitRange]{
		Plural: "limitranges", Short: []string{"limits"}, CreateOnUpdate: true,
		Default: func(l *corev1.LimitRange) {
			for i := range l.Spec.Limits {
				defaultLimit(&l.Spec.Limits[i])
			}
		},
		OnCreate: func(l *corev1.LimitRange) { l.Name = cmp.Or(l.Name, string(uuid.NewUUID())) },
		Validate: func(f check.Field, l *corev1.LimitRange) {
			types := check.Seen[corev1.LimitType]{}
			for at, item := range check.Each(f.At("spec", "limits"), l.Spec.Limits) {
				types.Once(at.At("type"), item.Type)
				validateLimit(at, item)
			}
		},
		Columns: nameAndDate[*corev1.LimitRange](),
	}
}

func defaultLimit(item *corev1.LimitRangeItem) {
	podspec.RoundUp(item.Max, item.Min, item.Default, item.DefaultRequest, item.MaxLimitRequestRatio)
	if item.Type == corev1.LimitTypeContainer {
		item.Default = withMissing(item.Default, item.Max)
		item.DefaultRequest = withMissing(withMissing(item.DefaultRequest, item.Default), item.Min)
	}
}

func validateLimit(f check.Field, item *corev1.LimitRangeItem) {
	f.At("type").Is(string(item.Type), check.QualifiedName)
	if !strings.Contains(string(item.Type), "/") {
		check.OneOf(f.At("type"), item.Type, corev1.LimitTypeContainer, corev1.LimitTypePersistentVolumeClaim, corev1.LimitTypePod)
	}
	format := podspec.AnyResource
	if item.Type == corev1.LimitTypePod || item.Type == corev1.LimitTypeContainer {
		format = podspec.ContainerResource
	}
	lists := map[string]corev1.ResourceList{
		"min": item.Min, "max": item.Max, "default": item.Default, "defaultRequest": item.DefaultRequest, "maxLimitRequestRatio": item.MaxLimitRequestRatio,
	}
	if item.Type == corev1.LimitTypePod {
		f.Forbid("may not be specified when `type` is 'Pod'", map[string]bool{"default": len(item.Default) > 0, "defaultRequest": len(item.DefaultRequest) > 0})
		delete(lists, "default")
		delete(lists, "defaultRequest")
	}
	named := corev1.ResourceList{}
	for list, amounts := range lists {
		maps.Copy(named, amounts)
		for name := range amounts {
			f.At(list).Key(string(name)).Is(string(name), format)
		}
	}
	_, hasMin := item.Min[corev1.ResourceStorage]
	if _, hasMax := item.Max[corev1.ResourceStorage]; item.Type == corev1.LimitTypePersistentVolumeClaim && !hasMin && !hasMax {
		f.At("limits").Required("either minimum or maximum storage value is required, but neither was provided")
	}
	for name := range named {
		validateLimitOrder(f, name, lists)
	}
}

// validateLimitOrder requires min <= defaultRequest <= default <= max, and a
// ratio that they leave room for.
func validateLimitOrder(f check.Field, name corev1.ResourceName, lists map[string]corev1.ResourceList) {
	for _, pair := range []struct{ low, high, blamed string }{
		{"min", "max", "min"}, {"min", "default", "default"}, {"default", "max", "default"},
		{"min", "defaultRequest", "defaultRequest"}, {"defaultRequest", "default", "defaultRequest"}, {"defaultRequest", "max", "defaultRequest"},
	} {
		low, hasLow := lists[pair.low][name]
		if high, hasHigh := lists[pair.high][name]; hasLow && hasHigh && low.Cmp(high) > 0 {
			f.At(pair.blamed).Key(string(name)).Invalid(low.String(), fmt.Sprintf("%s value %s is greater than %s value %s", pair.low, &low, pair.high, &high))
		}
	}
	request, hasRequest := lists["defaultRequest"][name]
	if limit, hasLimit := lists["default"][name]; !podspec.CanOvercommit(name) && hasRequest && hasLimit && request.Cmp(limit) != 0 {
		f.At("defaultRequest").Key(string(name)).Invalid(request.String(), "must equal the default limit of a resource that cannot be overcommitted")
	}
	ratio, hasRatio := lists["maxLimitRequestRatio"][name]
	least, hasMin := lists["min"][name]
	most, hasMax := lists["max"][name]
	if r := ratio.AsApproximateFloat64(); hasRatio && (r < 1 || hasMin && hasMax && r > most.AsApproximateFloat64()/least.AsApproximateFloat64()) {
		f.At("maxLimitRequestRatio").Key(string(name)).Invalid(ratio.String(), "must be between 1 and max/min")
	}
}
