package podspec

import (
	"cmp"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"cluster.local/proa/internal/api/check"
)

// ValidateAnnotations checks the annotations that have a meaning on a pod.
func ValidateAnnotations(f check.Field, annotations map[string]string, spec *corev1.PodSpec) {
	for key, value := range annotations {
		switch container, isAppArmor := strings.CutPrefix(key, corev1.DeprecatedAppArmorBetaContainerAnnotationKeyPrefix); {
		case key == corev1.MirrorPodAnnotationKey && spec.NodeName == "":
			f.Key(key).Invalid(value, "must set spec.nodeName if mirror pod annotation is set")
		case key == corev1.PodDeletionCost:
			if cost, err := strconv.ParseInt(value, 10, 32); err != nil || strconv.FormatInt(cost, 10) != value {
				f.Key(key).Invalid(value, "must be a 32bit integer")
			}
		case isAppArmor && containerNamed(spec, container) == nil:
			f.Key(key).Invalid(container, "container not found")
		case isAppArmor && value != "" && appArmorProfile(value) == nil:
			f.Key(key).Invalid(value, "invalid AppArmor profile name")
		}
	}
}

func containerNamed(spec *corev1.PodSpec, name string) *corev1.Container {
	for c := range EveryContainer(spec) {
		if c.Name == name {
			return c
		}
	}
	return nil
}

// appArmorProfile reads the annotation that came before the field.
func appArmorProfile(annotation string) *corev1.AppArmorProfile {
	switch name, local := strings.CutPrefix(annotation, corev1.DeprecatedAppArmorBetaProfileNamePrefix); {
	case local:
		return &corev1.AppArmorProfile{Type: corev1.AppArmorProfileTypeLocalhost, LocalhostProfile: &name}
	case annotation == corev1.DeprecatedAppArmorBetaProfileRuntimeDefault:
		return &corev1.AppArmorProfile{Type: corev1.AppArmorProfileTypeRuntimeDefault}
	case annotation == corev1.DeprecatedAppArmorBetaProfileNameUnconfined:
		return &corev1.AppArmorProfile{Type: corev1.AppArmorProfileTypeUnconfined}
	}
	return nil
}

// AdoptAppArmorAnnotations copies them to the fields, which are all that a node reads.
func AdoptAppArmorAnnotations(pod *corev1.Pod) {
	for c := range Containers(&pod.Spec) {
		if profile := appArmorProfile(pod.Annotations[corev1.DeprecatedAppArmorBetaContainerAnnotationKeyPrefix+c.Name]); profile != nil {
			c.SecurityContext = cmp.Or(c.SecurityContext, &corev1.SecurityContext{})
			c.SecurityContext.AppArmorProfile = cmp.Or(c.SecurityContext.AppArmorProfile, profile)
		}
	}
}
