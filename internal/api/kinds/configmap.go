package kinds

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/api/check"
	"cluster.local/proa/internal/semantic"
)

const frozen = "field is immutable when `immutable` is set"

func configMaps() row {
	return kind[*corev1.ConfigMap]{
		Plural: "configmaps", Short: []string{"cm"},
		Validate:       validateConfigMap,
		ValidateUpdate: validateConfigMapUpdate,
		Columns:        columns(number("Data", func(cm *corev1.ConfigMap) int { return len(cm.Data) + len(cm.BinaryData) })),
	}
}

func validateConfigMap(f check.Field, cm *corev1.ConfigMap) {
	for key := range cm.Data {
		if _, both := cm.BinaryData[key]; both {
			f.At("data").Key(key).Invalid(key, "duplicate of key present in binaryData")
		}
	}
	if validateData(f.At("data"), cm.Data)+validateData(f.At("binaryData"), cm.BinaryData) > corev1.MaxSecretSize {
		f.Add(field.TooLong(f.At("").Path(), "", corev1.MaxSecretSize))
	}
}

// validateData checks keys that may become file names, and returns the size of
// the values.
func validateData[V string | []byte](f check.Field, data map[string]V) (size int) {
	for key, value := range data {
		f.Key(key).Is(key, check.DataKey)
		size += len(value)
	}
	return size
}

func validateConfigMapUpdate(f check.Field, cm, old *corev1.ConfigMap) {
	if ptr.Deref(old.Immutable, false) {
		keepFrozen(f.At("immutable"), cm.Immutable, old.Immutable)
		keepFrozen(f.At("data"), cm.Data, old.Data)
		keepFrozen(f.At("binaryData"), cm.BinaryData, old.BinaryData)
	}
}

// keepFrozen refuses a change without showing the value, which may be secret.
func keepFrozen[T any](f check.Field, value, old T) {
	if !semantic.Equal(value, old) {
		f.Forbidden(frozen)
	}
}
