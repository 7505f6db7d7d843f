package podspec

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/util/validation"

	"cluster.local/proa/internal/api/check"
)

// The pod's own fields that a variable, and a file, can be given.
var (
	envFields = []string{
		"metadata.name", "metadata.namespace", "metadata.uid", "spec.nodeName", "spec.serviceAccountName",
		"status.hostIP", "status.hostIPs", "status.podIP", "status.podIPs",
	}
	fileFields = []string{"metadata.annotations", "metadata.labels", "metadata.name", "metadata.namespace", "metadata.uid"}
)

func validateEnv(f check.Field, c *corev1.Container, volumes volumeSet) {
	for i, env := range c.Env {
		at := f.At("env").Index(i)
		at.At("name").Must(env.Name, validation.IsRelaxedEnvVarName)
		if env.ValueFrom != nil {
			validateValueFrom(at.At("valueFrom"), env, volumes)
		}
	}
	for i, source := range c.EnvFrom {
		at := f.At("envFrom").Index(i)
		at.At("prefix").May(source.Prefix, validation.IsRelaxedEnvVarName)
		if len(check.Chosen(&source)) != 1 {
			f.At("envFrom").Invalid("", "must specify exactly one of: `configMapRef` or `secretRef`")
		}
		if source.ConfigMapRef != nil {
			at.At("configMapRef", "name").Must(source.ConfigMapRef.Name, namePrefix)
		}
		if source.SecretRef != nil {
			at.At("secretRef", "name").Must(source.SecretRef.Name, namePrefix)
		}
	}
}

func namePrefix(name string) []string { return apivalidation.NameIsDNSSubdomain(name, true) }

func validateValueFrom(f check.Field, env corev1.EnvVar, volumes volumeSet) {
	from := env.ValueFrom
	switch sources := len(check.Chosen(from)); {
	case sources == 0:
		f.Invalid("", "must specify one of: `fieldRef`, `resourceFieldRef`, `configMapKeyRef`, `secretKeyRef` or `fileKeyRef`")
	case env.Value != "":
		f.Invalid("", "may not be specified when `value` is not empty")
	case sources > 1:
		f.Invalid("", "may not have more than one field specified at a time")
	}
	if from.FieldRef != nil {
		validateFieldRef(f.At("fieldRef"), from.FieldRef, envFields)
	}
	if from.ResourceFieldRef != nil {
		validateResourceRef(f.At("resourceFieldRef"), from.ResourceFieldRef)
	}
	if ref := from.ConfigMapKeyRef; ref != nil {
		f.At("configMapKeyRef", "name").Is(ref.Name, check.DNSSubdomain)
		f.At("configMapKeyRef", "key").Must(ref.Key, check.DataKey)
	}
	if ref := from.SecretKeyRef; ref != nil {
		f.At("secretKeyRef", "name").Is(ref.Name, check.DNSSubdomain)
		f.At("secretKeyRef", "key").Must(ref.Key, check.DataKey)
	}
	if ref := from.FileKeyRef; ref != nil {
		if v := volumes[ref.VolumeName]; v == nil || v.EmptyDir == nil {
			f.At("fileKeyRef", "volumeName").Invalid(ref.VolumeName, "must name an emptyDir volume")
		}
		f.At("fileKeyRef", "path").Must(ref.Path, check.VolumeFile)
		f.At("fileKeyRef", "key").Must(ref.Key, validation.IsRelaxedEnvVarName)
	}
}

func validateFieldRef(f check.Field, ref *corev1.ObjectFieldSelector, allowed []string) {
	if !f.At("fieldPath").Present(ref.FieldPath) {
		return
	}
	if ref.APIVersion != "v1" {
		f.At("fieldPath").Invalid(ref.FieldPath, "unsupported pod version: "+ref.APIVersion)
		return
	}
	base, subscript, _ := strings.Cut(ref.FieldPath, "['")
	key, subscripted := strings.CutSuffix(subscript, "']")
	switch {
	case subscripted && base == "metadata.labels":
		f.Is(key, check.QualifiedName)
	case subscripted && base == "metadata.annotations":
		f.Is(strings.ToLower(key), check.QualifiedName)
	default:
		check.OneOf(f.At("fieldPath"), ref.FieldPath, allowed...)
	}
}

func validateResourceRef(f check.Field, ref *corev1.ResourceFieldSelector) {
	side, name, _ := strings.Cut(ref.Resource, ".")
	if side != "limits" && side != "requests" || !strings.HasPrefix(name, corev1.ResourceHugePagesPrefix) {
		check.OneOf(f.At("resource"), ref.Resource,
			"limits.cpu", "limits.ephemeral-storage", "limits.memory", "requests.cpu", "requests.ephemeral-storage", "requests.memory")
	}
	divisors := []string{"1", "1k", "1M", "1G", "1T", "1P", "1E", "1Ki", "1Mi", "1Gi", "1Ti", "1Pi", "1Ei"}
	if name == string(corev1.ResourceCPU) {
		divisors = []string{"1m", "1"}
	}
	if !ref.Divisor.IsZero() && !slices.Contains(divisors, ref.Divisor.String()) {
		f.At("divisor").Invalid(ref.Divisor.String(), "must be one of "+strings.Join(divisors, ", "))
	}
}
