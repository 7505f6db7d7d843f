// Package check is the vocabulary in which the API validates objects.
//
// A Field is a place in an object. Checks report to it and go on, so that one
// answer names everything that is wrong, by the paths that Kubernetes uses.
package check

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"cluster.local/proa/internal/semantic"
)

// A Field is a path, and the list that collects what is wrong there.
type Field struct {
	path *field.Path
	errs *field.ErrorList
}

// Run calls validate with the root of an object, and returns what it found.
func Run(validate func(root Field)) field.ErrorList {
	var errs field.ErrorList
	validate(Field{errs: &errs})
	return errs
}

// At returns a field below this one.
func (f Field) At(name string, deeper ...string) Field {
	return Field{f.path.Child(name, deeper...), f.errs}
}

// Index returns an item of this list.
func (f Field) Index(i int) Field { return Field{f.path.Index(i), f.errs} }

// Key returns an entry of this map.
func (f Field) Key(key string) Field { return Field{f.path.Key(key), f.errs} }

// Path returns the field's path, for the validators of k8s.io/apimachinery.
func (f Field) Path() *field.Path { return f.path }

// Add reports the errors of such a validator.
func (f Field) Add(errs ...*field.Error) { *f.errs = append(*f.errs, errs...) }

// Count returns how many errors the whole object has so far.
func (f Field) Count() int { return len(*f.errs) }

// Required reports that the field is missing.
func (f Field) Required(detail string) { f.Add(field.Required(f.path, detail)) }

// Forbidden reports that the field may not be set.
func (f Field) Forbidden(detail string) { f.Add(field.Forbidden(f.path, detail)) }

// Invalid reports a bad value.
func (f Field) Invalid(value any, detail string) { f.Add(field.Invalid(f.path, value, detail)) }

// NotFound reports a reference to something that the object lacks.
func (f Field) NotFound(name string) { f.Add(field.NotFound(f.path, name)) }

// Present requires a string, and reports whether there is one.
func (f Field) Present(value string) bool {
	if value == "" {
		f.Required("")
	}
	return value != ""
}

// A Format returns what is wrong with a string.
type Format func(string) []string

// Is holds a string to a format.
func (f Field) Is(value string, format Format) {
	for _, problem := range format(value) {
		f.Invalid(value, problem)
	}
}

// Must requires a string of the given format.
func (f Field) Must(value string, format Format) {
	if f.Present(value) {
		f.Is(value, format)
	}
}

// May holds a string to a format unless it is empty.
func (f Field) May(value string, format Format) {
	if value != "" {
		f.Is(value, format)
	}
}

// NilOr holds a string to a format, if there is a string.
func (f Field) NilOr(value *string, format Format) {
	if value != nil {
		f.Is(*value, format)
	}
}

// SetIf requires the field when a condition holds, and forbids it otherwise. It
// reports whether the field is rightly there.
func (f Field) SetIf(set, holds bool, condition string) bool {
	if holds && !set {
		f.Required("must be specified when " + condition)
	} else if set && !holds {
		f.Forbidden("may only be specified when " + condition)
	}
	return set && holds
}

// OneOf requires one of the allowed values, and reports whether it is. Allow ""
// to make it optional.
func OneOf[T ~string](f Field, value T, allowed ...T) bool {
	switch {
	case slices.Contains(allowed, value):
		return true
	case value == "":
		f.Required("")
	default:
		f.Add(field.NotSupported(f.path, value, allowed))
	}
	return false
}

// SetAndOneOf is OneOf for a pointer.
func SetAndOneOf[T ~string](f Field, value *T, allowed ...T) {
	if value == nil {
		f.Required("")
	}
	NilOrOneOf(f, value, allowed...)
}

// NilOrOneOf is OneOf for a field that may be unset.
func NilOrOneOf[T ~string](f Field, value *T, allowed ...T) {
	if value != nil && !slices.Contains(allowed, *value) {
		f.Add(field.NotSupported(f.path, *value, allowed))
	}
}

type integer interface{ ~int | ~int32 | ~int64 }

// AtLeast sets a lower bound on a number, if there is a number.
func AtLeast[T integer](f Field, value *T, least T) {
	if value != nil && *value < least {
		f.Invalid(*value, fmt.Sprintf("must be greater than or equal to %d", least))
	}
}

// Between sets both bounds on a number, if there is a number.
func Between[T integer](f Field, value *T, least, most T) {
	if value != nil && (*value < least || *value > most) {
		f.Invalid(*value, fmt.Sprintf("must be between %d and %d, inclusive", least, most))
	}
}

// Immutable refuses a change.
func Immutable[T any](f Field, value, old T) {
	if !semantic.Equal(value, old) {
		f.Invalid(value, "field is immutable")
	}
}

// Seen is a set of values that must each occur once.
type Seen[T comparable] map[T]bool

// Once adds a value to the set, and reports it if it was there.
func (s Seen[T]) Once(f Field, value T) {
	if s[value] {
		f.Add(field.Duplicate(f.path, value))
	}
	s[value] = true
}

// Chosen returns the JSON names of the members of a union that are set. The
// members are the struct's pointer fields.
func Chosen[T any](union *T) (names []string) {
	for member, value := range reflect.ValueOf(union).Elem().Fields() {
		if value.Kind() == reflect.Pointer && !value.IsNil() {
			name, _, _ := strings.Cut(member.Tag.Get("json"), ",")
			names = append(names, name)
		}
	}
	return names
}

// ExactlyOne requires that one member of a union is set; what names a member.
func ExactlyOne[T any](f Field, union *T, what string) {
	chosen := Chosen(union)
	if len(chosen) == 0 {
		f.Required("must specify a " + what)
		return
	}
	for _, extra := range chosen[1:] {
		f.At(extra).Forbidden("may not specify more than 1 " + what)
	}
}
