package statefulset

import (
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/semantic"
)

func (r roster) claimName(template *corev1.PersistentVolumeClaim, ordinal int) string {
	return template.Name + "-" + r.podName(ordinal)
}

// missingClaims makes the claims that an ordinal lacks. The ordinal's claims are
// not usable while one of them is on its way out.
func (r roster) missingClaims(ordinal int) (actions []loop.Action, usable bool) {
	for i := range r.Spec.VolumeClaimTemplates {
		template := &r.Spec.VolumeClaimTemplates[i]
		name := r.claimName(template, ordinal)
		if claim := r.claim(name); claim != nil {
			if claim.DeletionTimestamp != nil || slices.ContainsFunc(claim.OwnerReferences, r.refersToPod(ordinal)) {
				return nil, false
			}
			continue
		}
		claim := &corev1.PersistentVolumeClaim{
			ObjectMeta: metav1.ObjectMeta{
				Namespace: r.Namespace, Name: name, OwnerReferences: r.claimOwners(ordinal),
				Labels:      labels.Merge(template.Labels, r.Spec.Selector.MatchLabels),
				Annotations: maps.Clone(template.Annotations), Finalizers: slices.Clone(template.Finalizers),
			},
			Spec: *template.Spec.DeepCopy(),
		}
		actions = append(actions, loop.Create(claim).
			Reporting(loop.Event{About: r.StatefulSet, Reason: "SuccessfulCreate", Message: "Created claim: ", Named: true}))
	}
	return actions, true
}

// assignClaims carries out the retention policy. It deletes nothing: it gives
// each pod's claims the owner that garbage collection is to take them with.
func (r roster) assignClaims() (actions []loop.Action) {
	for i := range r.Spec.VolumeClaimTemplates {
		for _, ordinal := range slices.Sorted(maps.Keys(r.members)) {
			claim := r.claim(r.claimName(&r.Spec.VolumeClaimTemplates[i], ordinal))
			if claim == nil || claim.DeletionTimestamp != nil {
				continue
			}
			owners := slices.DeleteFunc(slices.Clone(claim.OwnerReferences), func(ref metav1.OwnerReference) bool {
				return ref.UID == r.UID || ref.UID == r.members[ordinal].UID
			})
			if metav1.GetControllerOfNoCopy(&metav1.ObjectMeta{OwnerReferences: owners}) == nil { // else its fate is another's to decide
				owners = append(owners, r.claimOwners(ordinal)...)
			}
			if !semantic.Equal(owners, claim.OwnerReferences) {
				changed := claim.DeepCopy()
				changed.OwnerReferences = owners
				actions = append(actions, loop.SetMetadata(changed))
			}
		}
	}
	return actions
}

func (r roster) claimOwners(ordinal int) []metav1.OwnerReference {
	const drop = appsv1.DeletePersistentVolumeClaimRetentionPolicyType
	switch policy := r.Spec.PersistentVolumeClaimRetentionPolicy; {
	case policy == nil:
	case policy.WhenScaled == drop && !r.wanted(ordinal):
		return []metav1.OwnerReference{*metav1.NewControllerRef(r.members[ordinal], corev1.SchemeGroupVersion.WithKind("Pod"))}
	case policy.WhenDeleted == drop:
		return []metav1.OwnerReference{*metav1.NewControllerRef(r, kind)}
	}
	return nil
}

func (r roster) refersToPod(ordinal int) func(metav1.OwnerReference) bool {
	return func(ref metav1.OwnerReference) bool { return ref.Kind == "Pod" && ref.Name == r.podName(ordinal) }
}
