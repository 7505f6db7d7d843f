// Package semantic compares API objects, or parts of them, by what they mean.
package semantic

import (
	"reflect"

	"k8s.io/apimachinery/pkg/api/equality"
)

// Equal takes an empty list for a missing one, and compares quantities and times by value.
// Most that are equal are also spelled alike, which is several times quicker to find.
func Equal[T any](a, b T) bool {
	return reflect.DeepEqual(a, b) || equality.Semantic.DeepEqual(a, b)
}
