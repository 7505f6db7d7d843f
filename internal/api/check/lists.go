package check

import (
	"iter"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/util/validation/field"
)

// Each yields the items of a list, each with its place.
func Each[T any](f Field, list []T) iter.Seq2[Field, *T] {
	return func(yield func(Field, *T) bool) {
		for i := range list {
			if !yield(f.Index(i), &list[i]) {
				return
			}
		}
	}
}

// AtMost bounds the length of a list, and returns Each of its items.
func AtMost[T any](f Field, list []T, most int) iter.Seq2[Field, *T] {
	f.MaxItems(len(list), most)
	return Each(f, list)
}

// NotEmpty requires a list to have an item, and reports whether it has.
func NotEmpty[T any](f Field, list []T) bool {
	if len(list) == 0 {
		f.Required("must have at least one item")
	}
	return len(list) > 0
}

// All holds the strings of a list to a format.
func All[T ~string](f Field, list []T, format Format) {
	for at, item := range Each(f, list) {
		at.Is(string(*item), format)
	}
}

// SetOf requires the strings of a list to differ, and to be allowed.
func SetOf[T ~string](f Field, list []T, allowed ...T) {
	seen := Seen[T]{}
	for at, item := range Each(f, list) {
		NilOrOneOf(at, item, allowed...)
		seen.Once(at, *item)
	}
}

// Distinct requires the strings of a list to differ, and to have a format.
func Distinct[T ~string](f Field, list []T, format Format) {
	seen := Seen[T]{}
	for at, item := range Each(f, list) {
		at.Is(string(*item), format)
		seen.Once(at, *item)
	}
}

// MaxItems bounds the size of a list or a map.
func (f Field) MaxItems(count, most int) {
	if count > most {
		f.Add(field.TooMany(f.path, count, most))
	}
}

// MaxLength bounds the bytes of a string.
func (f Field) MaxLength(value string, most int) {
	if len(value) > most {
		f.Add(field.TooLong(f.path, "", most))
	}
}

// MaxBytes bounds the keys and values of a map together.
func (f Field) MaxBytes(entries map[string]string, most int) {
	size := 0
	for key, value := range entries {
		size += len(key) + len(value)
	}
	if size > most {
		f.Add(field.TooLong(f.path, "", most))
	}
}

// Forbid refuses, for one reason, those of the named members that are set.
func (f Field) Forbid(reason string, set map[string]bool) {
	for _, name := range slices.Sorted(maps.Keys(set)) {
		if set[name] {
			f.At(name).Forbidden(reason)
		}
	}
}

// Require demands each of the named members, which are strings.
func (f Field) Require(members map[string]string) {
	for _, name := range slices.Sorted(maps.Keys(members)) {
		f.At(name).Present(members[name])
	}
}

// NotNegative checks the named members, which are counts.
func NotNegative[T integer](f Field, counts map[string]T) {
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		AtLeast(f.At(name), new(counts[name]), 0)
	}
}
