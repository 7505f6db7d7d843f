package semantic_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"cluster.local/proa/internal/semantic"
)

func TestEqual(t *testing.T) {
	limited := func(cpu string) corev1.Container {
		return corev1.Container{Resources: corev1.ResourceRequirements{Limits: corev1.ResourceList{"cpu": resource.MustParse(cpu)}}}
	}
	for _, c := range []struct {
		name string
		a, b corev1.Container
		want bool
	}{
		{"spelled alike", limited("1"), limited("1"), true},
		{"one amount in two spellings", limited("1"), limited("1000m"), true},
		{"two amounts", limited("1"), limited("2"), false},
		{"an empty list and none", corev1.Container{Args: []string{}}, corev1.Container{}, true},
		{"an empty item and none", corev1.Container{Args: []string{""}}, corev1.Container{}, false},
	} {
		if got := semantic.Equal(c.a, c.b); got != c.want {
			t.Errorf("%s: got %t, want %t", c.name, got, c.want)
		}
	}
}
