package kinds

import (
	corev1 "k8s.io/api/core/v1"

	"cluster.local/proa/internal/api/check"
	"cluster.local/proa/internal/api/podspec"
)

func podTemplates() row {
	own := containerColumns(func(t *corev1.PodTemplate) *corev1.PodTemplateSpec { return &t.Template })
	own[0].Priority, own[1].Priority = 0, 0
	return kind[*corev1.PodTemplate]{
		Plural: "podtemplates", ReturnDeleted: true,
		Generation: func(t *corev1.PodTemplate) any { return &t.Template },
		Default:    func(t *corev1.PodTemplate) { podspec.Default(&t.Template.Spec) },
		Validate:   func(f check.Field, t *corev1.PodTemplate) { podspec.ValidateTemplate(f.At("template"), &t.Template) },
		Columns: []column[*corev1.PodTemplate]{
			nameColumn[*corev1.PodTemplate](), own[0], own[1],
			text("Pod Labels", func(t *corev1.PodTemplate) string { return labelList(t.Template.Labels) }),
		},
	}
}
