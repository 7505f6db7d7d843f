package podspec

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"cluster.local/proa/internal/storage"
)

// Warnings names the fields of a pod that a node accepts but cannot act on.
func Warnings(template *corev1.PodTemplateSpec) (warnings []string) {
	for _, field := range unsupported(&template.Spec) {
		warnings = append(warnings, field+": not supported by proa, so the pod will not start")
	}
	return warnings
}

// Refusal returns an error if the pod must not run without something that a
// node cannot give it.
func Refusal(pod *corev1.Pod) error {
	if fields := unsupported(&pod.Spec); len(fields) > 0 {
		return fmt.Errorf("proa does not support %s", strings.Join(fields, ", "))
	}
	return nil
}

func unsupported(spec *corev1.PodSpec) (fields []string) {
	refuse := func(field string, set bool) {
		if set && !slices.Contains(fields, field) {
			fields = append(fields, field)
		}
	}
	refuse("os.name: windows", spec.OS != nil && spec.OS.Name != corev1.Linux)
	for _, v := range spec.Volumes {
		switch {
		case v.EmptyDir != nil:
			medium := v.EmptyDir.Medium
			refuse("emptyDir.medium: "+string(medium), medium != "" && medium != corev1.StorageMediumMemory && !isHugePages(medium))
		case v.Projected != nil:
			for _, source := range v.Projected.Sources {
				refuse("projected clusterTrustBundle", source.ClusterTrustBundle != nil)
				refuse("projected podCertificate", source.PodCertificate != nil)
			}
		case v.ConfigMap == nil && v.Secret == nil && v.DownwardAPI == nil && v.HostPath == nil && v.Image == nil && !storage.External(&v):
			refuse(fmt.Sprintf("the type of volume %q", v.Name), true)
		}
	}
	return fields
}

// isHugePages tells whether an emptyDir's medium is huge pages, of any size.
func isHugePages(medium corev1.StorageMedium) bool {
	return medium == corev1.StorageMediumHugePages || strings.HasPrefix(string(medium), string(corev1.StorageMediumHugePagesPrefix))
}
