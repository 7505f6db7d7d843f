package podspec

import (
	corev1 "k8s.io/api/core/v1"

	"cluster.local/proa/internal/api/check"
)

// validateEphemeralContainers takes the names of the pod's other containers.
func validateEphemeralContainers(f check.Field, spec *corev1.PodSpec, others check.Seen[string], volumes volumeSet) {
	names := check.Seen[string]{}
	for at, e := range check.Each(f, spec.EphemeralContainers) {
		c := (*corev1.Container)(&e.EphemeralContainerCommon)
		validateContainer(at, c, spec, volumes)
		names[c.Name] = names[c.Name] || others[c.Name]
		names.Once(at.At("name"), c.Name)
		if e.TargetContainerName != "" && !others[e.TargetContainerName] {
			at.At("targetContainerName").NotFound(e.TargetContainerName)
		}
		const reason = "cannot be set for an Ephemeral Container"
		forbidProbes(at, c, reason)
		at.Forbid(reason, map[string]bool{
			"ports": len(c.Ports) > 0, "resources": len(c.Resources.Limits)+len(c.Resources.Requests)+len(c.Resources.Claims) > 0,
			"resizePolicy": len(c.ResizePolicy) > 0, "restartPolicy": c.RestartPolicy != nil,
		})
		for at, mount := range check.Each(at.At("volumeMounts"), c.VolumeMounts) {
			at.Forbid(reason, map[string]bool{"subPath": mount.SubPath != "", "subPathExpr": mount.SubPathExpr != ""})
		}
	}
}
