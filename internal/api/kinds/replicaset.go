package kinds

import (
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/fields"

	"cluster.local/proa/internal/api/check"
)

func replicaSets() row {
	return kind[*appsv1.ReplicaSet]{
		Plural: "replicasets", Short: []string{"rs"}, Categories: []string{"all"}, Status: true,
		Generation: func(rs *appsv1.ReplicaSet) any { return &rs.Spec },
		Default:    func(rs *appsv1.ReplicaSet) { replicaSetWorkload(rs).setDefaults() },
		Validate:   func(f check.Field, rs *appsv1.ReplicaSet) { replicaSetWorkload(rs).validate(f.At("spec")) },
		ValidateUpdate: func(f check.Field, rs, old *appsv1.ReplicaSet) {
			check.Immutable(f.At("spec", "selector"), rs.Spec.Selector, old.Spec.Selector)
		},
		ValidateStatus: func(f check.Field, rs, _ *appsv1.ReplicaSet) {
			s := rs.Status
			validateCounts(f.At("status"), s.Replicas, map[string]int32{
				"fullyLabeledReplicas": s.FullyLabeledReplicas, "readyReplicas": s.ReadyReplicas, "availableReplicas": s.AvailableReplicas,
			})
		},
		Fields: func(rs *appsv1.ReplicaSet) fields.Set {
			return fields.Set{"status.replicas": strconv.Itoa(int(rs.Status.Replicas))}
		},
		Columns: workloadColumns(replicaSetWorkload,
			number("Desired", func(rs *appsv1.ReplicaSet) int32 { return *rs.Spec.Replicas }),
			number("Current", func(rs *appsv1.ReplicaSet) int32 { return rs.Status.Replicas }),
			number("Ready", func(rs *appsv1.ReplicaSet) int32 { return rs.Status.ReadyReplicas })),
		Extend: scalable(replicaSetWorkload),
	}
}

func replicaSetWorkload(rs *appsv1.ReplicaSet) workload {
	return workload{&rs.Spec.Replicas, rs.Status.Replicas, rs.Spec.MinReadySeconds, rs.Spec.Selector, &rs.Spec.Template}
}
