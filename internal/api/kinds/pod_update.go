package kinds

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/api/check"
	"cluster.local/proa/internal/api/podspec"
	"cluster.local/proa/internal/semantic"
)

func validatePodUpdate(f check.Field, p, old *corev1.Pod) {
	if p.Annotations[corev1.MirrorPodAnnotationKey] != old.Annotations[corev1.MirrorPodAnnotationKey] {
		f.At("metadata", "annotations").Key(corev1.MirrorPodAnnotationKey).Forbidden("may not add, remove or update the mirror pod annotation")
	}
	f = f.At("spec")
	spec, was := &p.Spec, &old.Spec
	if len(spec.Containers) != len(was.Containers) || len(spec.InitContainers) != len(was.InitContainers) {
		f.At("containers").Forbidden("pod updates may not add or remove containers")
		return
	}
	if limit := was.ActiveDeadlineSeconds; limit != nil && (spec.ActiveDeadlineSeconds == nil || *spec.ActiveDeadlineSeconds > *limit) {
		f.At("activeDeadlineSeconds").Invalid(spec.ActiveDeadlineSeconds, "must be less than or equal to previous value")
	}
	for _, kept := range was.Tolerations {
		if !slices.ContainsFunc(spec.Tolerations, func(t corev1.Toleration) bool { return t.MatchToleration(&kept) }) {
			f.At("tolerations").Forbidden("existing toleration can not be modified except its tolerationSeconds")
		}
	}
	for i, gate := range spec.SchedulingGates {
		if !slices.Contains(was.SchedulingGates, gate) {
			f.At("schedulingGates").Index(i).At("name").Forbidden("only deletion is allowed, but found new scheduling gate " + gate.Name)
		}
	}
	gated := len(was.SchedulingGates) > 0
	if gated {
		validateNarrowing(f, spec, was)
	}
	if !semantic.Equal(fixedPart(spec, gated), fixedPart(was, gated)) {
		f.Forbidden("pod updates may not change fields other than `spec.containers[*].image`,`spec.initContainers[*].image`," +
			"`spec.activeDeadlineSeconds`,`spec.tolerations` (only additions to existing tolerations),`spec.schedulingGates` (only deletions)")
	}
}

// fixedPart returns a spec without the fields that may change.
func fixedPart(spec *corev1.PodSpec, gated bool) *corev1.PodSpec {
	spec = spec.DeepCopy()
	for c := range podspec.Containers(spec) {
		c.Image = ""
	}
	spec.ActiveDeadlineSeconds, spec.Tolerations, spec.SchedulingGates = nil, nil, nil
	if gated {
		spec.Affinity = cmp.Or(spec.Affinity, &corev1.Affinity{})
		spec.NodeSelector, spec.Affinity.NodeAffinity = nil, nil
	}
	return spec
}

// validateNarrowing lets a gated pod rule out more nodes, and never fewer.
func validateNarrowing(f check.Field, spec, was *corev1.PodSpec) {
	if !maps.Equal(withMissing(maps.Clone(was.NodeSelector), spec.NodeSelector), spec.NodeSelector) {
		f.At("nodeSelector").Invalid(spec.NodeSelector, "only additions to spec.nodeSelector are allowed (no mutations or deletions)")
	}
	extends := func(now, before []corev1.NodeSelectorRequirement) bool {
		return len(now) >= len(before) && semantic.Equal(now[:len(before)], before)
	}
	narrows := func(now, before corev1.NodeSelectorTerm) bool {
		return extends(now.MatchExpressions, before.MatchExpressions) && extends(now.MatchFields, before.MatchFields)
	}
	if terms, before := requiredTerms(spec), requiredTerms(was); len(before) > 0 && !slices.EqualFunc(terms, before, narrows) {
		f.At("affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution", "nodeSelectorTerms").
			Invalid(terms, "only additions to the existing terms are allowed (no mutations or deletions)")
	}
}

func requiredTerms(spec *corev1.PodSpec) []corev1.NodeSelectorTerm {
	affinity := ptr.Deref(ptr.Deref(spec.Affinity, corev1.Affinity{}).NodeAffinity, corev1.NodeAffinity{})
	return ptr.Deref(affinity.RequiredDuringSchedulingIgnoredDuringExecution, corev1.NodeSelector{}).NodeSelectorTerms
}

// specPart returns a subresource that ignores all of a write but what take
// copies into the stored spec.
func specPart(pods *resource, take func(stored, written *corev1.PodSpec), validate func(f check.Field, p, old *corev1.Pod)) part {
	return pods.part(variant(pods, func(k *kind[*corev1.Pod]) {
		k.ValidateUpdate, k.Warn = validate, nil
		k.OnUpdate = func(p, old *corev1.Pod) {
			spec := old.Spec.DeepCopy()
			take(spec, &p.Spec)
			p.Spec = *spec
			metav1.ResetObjectMetaForStatus(p, old)
		}
	}))
}

func takeEphemeralContainers(stored, written *corev1.PodSpec) {
	stored.EphemeralContainers = written.EphemeralContainers
}

func validateEphemeralUpdate(f check.Field, p, old *corev1.Pod) {
	refuseMirror(f, p)
	for _, was := range old.Spec.EphemeralContainers {
		if !slices.ContainsFunc(p.Spec.EphemeralContainers, func(c corev1.EphemeralContainer) bool { return semantic.Equal(c, was) }) {
			f.At("spec", "ephemeralContainers").Forbidden(`existing ephemeral containers "` + was.Name + `" may not be changed or removed`)
		}
	}
}

func refuseMirror(f check.Field, p *corev1.Pod) {
	if _, ok := p.Annotations[corev1.MirrorPodAnnotationKey]; ok {
		f.At("spec").Forbidden("a static pod changes only through its file on the node")
	}
}

func takeResources(stored, written *corev1.PodSpec) {
	stored.Resources = written.Resources
	ours, theirs := slices.Collect(podspec.Containers(stored)), slices.Collect(podspec.Containers(written))
	if !slices.EqualFunc(ours, theirs, func(a, b *corev1.Container) bool { return a.Name == b.Name }) {
		stored.InitContainers, stored.Containers = written.InitContainers, written.Containers // for validation to refuse
		return
	}
	for i, c := range ours {
		c.Resources, c.ResizePolicy = theirs[i].Resources, theirs[i].ResizePolicy
	}
}

func validateResize(f check.Field, p, old *corev1.Pod) {
	refuseMirror(f, p)
	f = f.At("spec")
	sameName := func(a, b corev1.Container) bool { return a.Name == b.Name }
	if !slices.EqualFunc(p.Spec.Containers, old.Spec.Containers, sameName) || !slices.EqualFunc(p.Spec.InitContainers, old.Spec.InitContainers, sameName) {
		f.At("containers").Forbidden("containers may not be added, removed, renamed or reordered on resize")
		return
	}
	if class := podspec.QOSClass(&p.Spec); class != podspec.QOSClass(&old.Spec) {
		f.Invalid(class, "Pod QOS Class may not change as a result of resizing")
	}
	// A node that can resize reports what each running container has been given.
	if slices.ContainsFunc(old.Status.ContainerStatuses, func(s corev1.ContainerStatus) bool { return s.State.Running != nil && s.Resources == nil }) {
		f.Forbidden("Pod running on node without support for resize")
	}
	none := corev1.ResourceRequirements{}
	validateNewSize(f, f.At("resources"), ptr.Deref(p.Spec.Resources, none), ptr.Deref(old.Spec.Resources, none))
	for i, c := range p.Spec.Containers {
		validateNewSize(f, f.At("containers").Index(i).At("resources"), c.Resources, old.Spec.Containers[i].Resources)
	}
	for i, c := range p.Spec.InitContainers {
		validateNewSize(f, f.At("initContainers").Index(i).At("resources"), c.Resources, old.Spec.InitContainers[i].Resources)
	}
}

func validateNewSize(spec, f check.Field, now, was corev1.ResourceRequirements) {
	f.Forbid("resource requests cannot be removed", map[string]bool{"requests": len(withMissing(now.Requests.DeepCopy(), was.Requests)) > len(now.Requests)})
	f.Forbid("resource limits cannot be removed", map[string]bool{"limits": len(withMissing(now.Limits.DeepCopy(), was.Limits)) > len(now.Limits)})
	others := func(r corev1.ResourceRequirements) *corev1.ResourceRequirements {
		rest := r.DeepCopy()
		for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory} {
			delete(rest.Requests, name)
			delete(rest.Limits, name)
		}
		return rest
	}
	if !semantic.Equal(others(now), others(was)) {
		spec.Forbidden("only cpu and memory resources are mutable")
	}
}
