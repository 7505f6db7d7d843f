package podspec

import (
	corev1 "k8s.io/api/core/v1"

	"cluster.local/proa/internal/api/check"
)

// A volumeSet holds, by name, the volumes that can be mounted: those with
// nothing wrong.
type volumeSet map[string]*corev1.VolumeSource

func validateVolumes(f check.Field, volumes []corev1.Volume) volumeSet {
	names, usable := check.Seen[string]{}, volumeSet{}
	for at, volume := range check.Each(f, volumes) {
		before := f.Count()
		at.At("name").Must(volume.Name, check.DNSLabel)
		names.Once(at.At("name"), volume.Name)
		check.ExactlyOne(at, &volume.VolumeSource, "volume type")
		validateFileVolume(at, &volume.VolumeSource)
		validateInlineVolume(at, &volume.VolumeSource)
		validateStorage(at, &volume.VolumeSource)
		if s := volume.ISCSI; s != nil && s.InitiatorName != nil {
			at.At("name").MaxLength(volume.Name+":"+s.TargetPortal, 64) // the name of its interface
		}
		if f.Count() == before {
			usable[volume.Name] = &volume.VolumeSource
		}
	}
	return usable
}

// validateFileVolume covers the volumes whose files come from the API.
func validateFileVolume(f check.Field, v *corev1.VolumeSource) {
	if s := v.Secret; s != nil {
		f.At("secret", "secretName").Present(s.SecretName)
		validateMode(f.At("secret", "defaultMode"), s.DefaultMode)
		validateItems(f.At("secret", "items"), s.Items)
	}
	if s := v.ConfigMap; s != nil {
		f.At("configMap", "name").Present(s.Name)
		validateMode(f.At("configMap", "defaultMode"), s.DefaultMode)
		validateItems(f.At("configMap", "items"), s.Items)
	}
	if s := v.DownwardAPI; s != nil {
		validateMode(f.At("downwardAPI", "defaultMode"), s.DefaultMode)
		validateDownwardFiles(f.At("downwardAPI"), s.Items)
	}
	if s := v.Projected; s != nil {
		validateMode(f.At("projected", "defaultMode"), s.DefaultMode)
		validateProjections(f.At("projected"), s.Sources)
	}
}

// validateInlineVolume covers the other sources that no PersistentVolume has.
func validateInlineVolume(f check.Field, v *corev1.VolumeSource) {
	if s := v.EmptyDir; s != nil {
		f.At("emptyDir", "sizeLimit").Quantity(s.SizeLimit)
	}
	if s := v.GitRepo; s != nil {
		f.At("gitRepo", "repository").Present(s.Repository)
		f.At("gitRepo", "directory").Is(s.Directory, check.DescendingPath)
	}
	if s := v.PersistentVolumeClaim; s != nil {
		f.At("persistentVolumeClaim", "claimName").Present(s.ClaimName)
	}
	if s := v.CSI; s != nil {
		f.At("csi", "driver").Must(s.Driver, check.DriverName)
		if s.NodePublishSecretRef != nil && f.At("csi", "nodePublishSecretRef", "name").Present(s.NodePublishSecretRef.Name) {
			f.At("csi", "name").Is(s.NodePublishSecretRef.Name, check.DNSSubdomain)
		}
	}
	if s := v.Ephemeral; s != nil && f.At("ephemeral", "volumeClaimTemplate").SetIf(s.VolumeClaimTemplate != nil, true, "the volume is ephemeral") {
		ValidateTemplateMeta(f.At("ephemeral", "volumeClaimTemplate", "metadata"), &s.VolumeClaimTemplate.ObjectMeta)
		ValidateClaim(f.At("ephemeral", "volumeClaimTemplate", "spec"), &s.VolumeClaimTemplate.Spec)
	}
	if s := v.Image; s != nil {
		check.OneOf(f.At("image", "pullPolicy"), s.PullPolicy, corev1.PullAlways, corev1.PullIfNotPresent, corev1.PullNever)
	}
}

func validateMode(f check.Field, mode *int32) {
	if mode != nil && (*mode < 0 || *mode > 0o777) {
		f.Invalid(*mode, "must be a number between 0 and 0777 (octal), both inclusive")
	}
}

func validateItems(f check.Field, items []corev1.KeyToPath) (paths []string) {
	for i, item := range items {
		f.Index(i).At("key").Present(item.Key)
		f.Index(i).At("path").Must(item.Path, check.VolumeFile)
		validateMode(f.Index(i).At("mode"), item.Mode)
		paths = append(paths, item.Path)
	}
	return paths
}

func validateDownwardFiles(f check.Field, files []corev1.DownwardAPIVolumeFile) (paths []string) {
	for _, file := range files {
		f.At("path").Must(file.Path, check.VolumeFile)
		validateMode(f.At("mode"), file.Mode)
		switch {
		case file.FieldRef != nil && file.ResourceFieldRef != nil:
			f.Invalid("resource", "fieldRef and resourceFieldRef can not be specified simultaneously")
		case file.FieldRef != nil:
			validateFieldRef(f.At("fieldRef"), file.FieldRef, fileFields)
		case file.ResourceFieldRef != nil:
			f.At("resourceFieldRef", "containerName").Present(file.ResourceFieldRef.ContainerName)
			validateResourceRef(f.At("resourceFieldRef"), file.ResourceFieldRef)
		default:
			f.Required("one of fieldRef and resourceFieldRef is required")
		}
		paths = append(paths, file.Path)
	}
	return paths
}

func validateProjections(f check.Field, sources []corev1.VolumeProjection) {
	taken := map[string]bool{}
	for i := range sources {
		for _, file := range validateProjection(f, f.At("sources").Index(i), &sources[i]) {
			if file != "" && taken[file] {
				f.Invalid(file, "conflicting duplicate paths")
			}
			taken[file] = true
		}
	}
}

// validateProjection returns the paths that a source's items are written to.
func validateProjection(volume, f check.Field, source *corev1.VolumeProjection) (paths []string) {
	if len(check.Chosen(source)) > 1 {
		f.Forbidden("may not specify more than 1 volume type per source")
	}
	if s := source.Secret; s != nil {
		f.At("secret", "name").Present(s.Name)
		paths = append(paths, validateItems(f.At("secret", "items"), s.Items)...)
	}
	if s := source.ConfigMap; s != nil {
		f.At("configMap", "name").Present(s.Name)
		paths = append(paths, validateItems(f.At("configMap", "items"), s.Items)...)
	}
	if s := source.DownwardAPI; s != nil {
		paths = append(paths, validateDownwardFiles(f.At("downwardAPI"), s.Items)...)
	}
	if s := source.ServiceAccountToken; s != nil {
		check.Between(f.At("serviceAccountToken", "expirationSeconds"), s.ExpirationSeconds, 600, 1<<32)
		volume.At("path").Must(s.Path, check.VolumeFile)
	}
	if s := source.ClusterTrustBundle; s != nil {
		validateTrustBundleFile(f.At("clusterTrustBundle"), s)
		paths = append(paths, s.Path)
	}
	if s := source.PodCertificate; s != nil {
		paths = append(paths, validateCertificateFiles(f.At("podCertificate"), s)...)
	}
	return paths
}
