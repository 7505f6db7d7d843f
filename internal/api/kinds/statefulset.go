package kinds

import (
	"cmp"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cluster.local/proa/internal/api/check"
	"cluster.local/proa/internal/api/podspec"
	"cluster.local/proa/internal/semantic"
)

func statefulSets() row {
	template := func(s *appsv1.StatefulSet) *corev1.PodTemplateSpec { return &s.Spec.Template }
	ready := text("Ready", func(s *appsv1.StatefulSet) string {
		return fmt.Sprintf("%d/%d", s.Status.ReadyReplicas, *s.Spec.Replicas)
	})
	return kind[*appsv1.StatefulSet]{
		Plural: "statefulsets", Short: []string{"sts"}, Categories: []string{"all"}, Status: true,
		Name:           apivalidation.NameIsDNSLabel, // It starts its pods' host names.
		Generation:     func(s *appsv1.StatefulSet) any { return &s.Spec },
		Default:        defaultStatefulSet,
		Validate:       validateStatefulSet,
		ValidateUpdate: validateStatefulSetUpdate,
		ValidateStatus: func(f check.Field, set, old *appsv1.StatefulSet) {
			s := set.Status
			validateCounts(f.At("status"), s.Replicas, map[string]int32{
				"readyReplicas": s.ReadyReplicas, "currentReplicas": s.CurrentReplicas,
				"updatedReplicas": s.UpdatedReplicas, "availableReplicas": s.AvailableReplicas,
			})
			validateCollisions(f.At("status"), s.CollisionCount, old.Status.CollisionCount)
		},
		Warn: func(s *appsv1.StatefulSet) []string {
			return podspec.Warnings("spec.template.spec", &s.Spec.Template.Spec)
		},
		Columns: columns(slices.Insert(containerColumns(template), 0, ready)...),
		Extend:  scalable(statefulWorkload),
	}
}

func statefulWorkload(s *appsv1.StatefulSet) workload {
	return workload{&s.Spec.Replicas, s.Status.Replicas, s.Spec.MinReadySeconds, s.Spec.Selector, &s.Spec.Template}
}

func defaultStatefulSet(s *appsv1.StatefulSet) {
	statefulWorkload(s).setDefaults()
	spec := &s.Spec
	spec.PodManagementPolicy = cmp.Or(spec.PodManagementPolicy, appsv1.OrderedReadyPodManagement)
	spec.RevisionHistoryLimit = cmp.Or(spec.RevisionHistoryLimit, new(int32(10)))
	update := &spec.UpdateStrategy
	if update.Type == "" {
		update.Type = appsv1.RollingUpdateStatefulSetStrategyType
		update.RollingUpdate = cmp.Or(update.RollingUpdate, &appsv1.RollingUpdateStatefulSetStrategy{})
	}
	if rolling := update.RollingUpdate; rolling != nil && update.Type == appsv1.RollingUpdateStatefulSetStrategyType {
		rolling.Partition = cmp.Or(rolling.Partition, new(int32(0)))
	}
	retention := cmp.Or(spec.PersistentVolumeClaimRetentionPolicy, &appsv1.StatefulSetPersistentVolumeClaimRetentionPolicy{})
	retention.WhenDeleted = cmp.Or(retention.WhenDeleted, appsv1.RetainPersistentVolumeClaimRetentionPolicyType)
	retention.WhenScaled = cmp.Or(retention.WhenScaled, appsv1.RetainPersistentVolumeClaimRetentionPolicyType)
	spec.PersistentVolumeClaimRetentionPolicy = retention
	for i := range spec.VolumeClaimTemplates {
		spec.VolumeClaimTemplates[i].TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "PersistentVolumeClaim"}
		defaultClaim(&spec.VolumeClaimTemplates[i])
	}
}

func validateStatefulSet(f check.Field, s *appsv1.StatefulSet) {
	f, spec := f.At("spec"), &s.Spec
	w := statefulWorkload(s)
	w.template = withClaimVolumes(spec)
	w.validate(f)
	f.At("serviceName").May(spec.ServiceName, check.DNSLabel)
	check.OneOf(f.At("podManagementPolicy"), spec.PodManagementPolicy, appsv1.OrderedReadyPodManagement, appsv1.ParallelPodManagement)
	if spec.Ordinals != nil {
		check.AtLeast(f.At("ordinals", "start"), &spec.Ordinals.Start, 0)
	}
	const retain, remove = appsv1.RetainPersistentVolumeClaimRetentionPolicyType, appsv1.DeletePersistentVolumeClaimRetentionPolicyType
	check.OneOf(f.At("persistentVolumeClaimRetentionPolicy", "whenDeleted"), spec.PersistentVolumeClaimRetentionPolicy.WhenDeleted, retain, remove)
	check.OneOf(f.At("persistentVolumeClaimRetentionPolicy", "whenScaled"), spec.PersistentVolumeClaimRetentionPolicy.WhenScaled, retain, remove)
	for i := range spec.VolumeClaimTemplates {
		podspec.ValidateClaim(f.At("volumeClaimTemplates").Index(i).At("spec"), &spec.VolumeClaimTemplates[i].Spec)
	}

	update, at := spec.UpdateStrategy, f.At("updateStrategy", "rollingUpdate")
	check.OneOf(f.At("updateStrategy"), update.Type, appsv1.RollingUpdateStatefulSetStrategyType, appsv1.OnDeleteStatefulSetStrategyType)
	switch rolling := update.RollingUpdate; {
	case rolling == nil:
	case update.Type == appsv1.OnDeleteStatefulSetStrategyType:
		at.Invalid(rolling, "only allowed for updateStrategy 'RollingUpdate'")
	case update.Type == appsv1.RollingUpdateStatefulSetStrategyType:
		check.AtLeast(at.At("partition"), rolling.Partition, 0)
		if rolling.MaxUnavailable != nil && portion(at.At("maxUnavailable"), rolling.MaxUnavailable) == 0 {
			at.At("maxUnavailable").Invalid(rolling.MaxUnavailable, "cannot be 0")
		}
	}
}

// withClaimVolumes returns the template with the volumes that its pods will
// have: one for each claim, then those of its own that no claim replaces.
func withClaimVolumes(spec *appsv1.StatefulSetSpec) *corev1.PodTemplateSpec {
	template := spec.Template
	template.Spec.Volumes = nil
	claimed := map[string]bool{}
	for _, c := range spec.VolumeClaimTemplates {
		if !claimed[c.Name] {
			source := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: c.Name}}
			template.Spec.Volumes = append(template.Spec.Volumes, corev1.Volume{Name: c.Name, VolumeSource: source})
		}
		claimed[c.Name] = true
	}
	for _, volume := range spec.Template.Spec.Volumes {
		if !claimed[volume.Name] {
			template.Spec.Volumes = append(template.Spec.Volumes, volume)
		}
	}
	return &template
}

func validateStatefulSetUpdate(f check.Field, s, old *appsv1.StatefulSet) {
	fixed := func(spec *appsv1.StatefulSetSpec) appsv1.StatefulSetSpec {
		return appsv1.StatefulSetSpec{
			Selector: spec.Selector, ServiceName: spec.ServiceName,
			VolumeClaimTemplates: spec.VolumeClaimTemplates, PodManagementPolicy: spec.PodManagementPolicy,
		}
	}
	if !semantic.Equal(fixed(&s.Spec), fixed(&old.Spec)) {
		f.At("spec").Forbidden("updates to statefulset spec for fields other than 'replicas', 'ordinals', 'template', 'updateStrategy', " +
			"'revisionHistoryLimit', 'persistentVolumeClaimRetentionPolicy' and 'minReadySeconds' are forbidden")
	}
}
