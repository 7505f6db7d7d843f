package kinds

import (
	"cmp"
	"maps"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"cluster.local/proa/internal/api/check"
)

type replicationController = corev1.ReplicationController

func replicationControllers() row {
	return kind[*replicationController]{
		Plural: "replicationcontrollers", Short: []string{"rc"}, Categories: []string{"all"}, Status: true, Orphans: true,
		Generation: func(rc *replicationController) any { return &rc.Spec },
		Default:    defaultReplicationController,
		Validate:   validateReplicationController,
		ValidateStatus: func(f check.Field, rc, _ *replicationController) {
			s := rc.Status
			validateCounts(f.At("status"), s.Replicas, map[string]int32{
				"fullyLabeledReplicas": s.FullyLabeledReplicas, "readyReplicas": s.ReadyReplicas, "availableReplicas": s.AvailableReplicas,
			})
		},
		Fields: func(rc *replicationController) fields.Set {
			return fields.Set{"status.replicas": strconv.Itoa(int(rc.Status.Replicas))}
		},
		Columns: workloadColumns(replicationWorkload,
			number("Desired", func(rc *replicationController) int32 { return *rc.Spec.Replicas }),
			number("Current", func(rc *replicationController) int32 { return rc.Status.Replicas }),
			number("Ready", func(rc *replicationController) int32 { return rc.Status.ReadyReplicas })),
		Extend: scalable(replicationWorkload),
	}
}

func replicationWorkload(rc *replicationController) workload {
	template := cmp.Or(rc.Spec.Template, &corev1.PodTemplateSpec{})
	return workload{&rc.Spec.Replicas, rc.Status.Replicas, rc.Spec.MinReadySeconds, &metav1.LabelSelector{MatchLabels: rc.Spec.Selector}, template}
}

func defaultReplicationController(rc *replicationController) {
	w := replicationWorkload(rc)
	w.setDefaults()
	if len(rc.Spec.Selector) == 0 {
		rc.Spec.Selector = maps.Clone(w.template.Labels)
	}
	if len(rc.Labels) == 0 {
		rc.Labels = maps.Clone(w.template.Labels)
	}
}

func validateReplicationController(f check.Field, rc *replicationController) {
	f = f.At("spec")
	replicationWorkload(rc).validateNumbers(f)
	if len(rc.Spec.Selector) == 0 {
		f.At("selector").Required("")
	}
	template := rc.Spec.Template
	if template == nil {
		f.At("template").Required("")
		return
	}
	for key, value := range rc.Spec.Selector {
		if label, ok := template.Labels[key]; !ok || label != value {
			f.At("template", "metadata", "labels").Invalid(template.Labels, selectorMismatch)
			break
		}
	}
	validateLastingTemplate(f.At("template"), template)
}
