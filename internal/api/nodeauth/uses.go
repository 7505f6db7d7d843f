package nodeauth

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/storage"
)

// The resources that a pod can refer to.
const (
	secrets    = "secrets"
	configMaps = "configmaps"
	accounts   = "serviceaccounts"
	claims     = "persistentvolumeclaims"
	devices    = "resourceclaims.resource.k8s.io"
)

// A use is an object that a pod refers to, in the pod's namespace.
type use struct{ resource, name string }

type uses []use

func (u *uses) add(resource, name string) {
	if name != "" {
		*u = append(*u, use{resource, name})
	}
}

func (u *uses) addSecret(ref *corev1.LocalObjectReference) {
	if ref != nil {
		u.add(secrets, ref.Name)
	}
}

// usesOf lists what a node must read to run a pod.
func usesOf(pod *corev1.Pod) (u uses) {
	u.add(accounts, pod.Spec.ServiceAccountName)
	for _, ref := range pod.Spec.ImagePullSecrets {
		u.add(secrets, ref.Name)
	}
	for i := range pod.Spec.Volumes {
		u.addVolume(pod, &pod.Spec.Volumes[i])
	}
	for _, containers := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range containers {
			u.addEnvironment(containers[i].Env, containers[i].EnvFrom)
		}
	}
	for _, c := range pod.Spec.EphemeralContainers {
		u.addEnvironment(c.Env, c.EnvFrom)
	}
	for _, claim := range pod.Spec.ResourceClaims {
		u.add(devices, ptr.Deref(claim.ResourceClaimName, ""))
	}
	for _, claim := range pod.Status.ResourceClaimStatuses {
		u.add(devices, ptr.Deref(claim.ResourceClaimName, ""))
	}
	if claim := pod.Status.ExtendedResourceClaimStatus; claim != nil {
		u.add(devices, claim.ResourceClaimName)
	}
	return u
}

func (u *uses) addEnvironment(variables []corev1.EnvVar, sources []corev1.EnvFromSource) {
	for _, variable := range variables {
		if from := variable.ValueFrom; from != nil && from.SecretKeyRef != nil {
			u.add(secrets, from.SecretKeyRef.Name)
		} else if from != nil && from.ConfigMapKeyRef != nil {
			u.add(configMaps, from.ConfigMapKeyRef.Name)
		}
	}
	for _, from := range sources {
		if from.SecretRef != nil {
			u.add(secrets, from.SecretRef.Name)
		} else if from.ConfigMapRef != nil {
			u.add(configMaps, from.ConfigMapRef.Name)
		}
	}
}

func (u *uses) addVolume(pod *corev1.Pod, v *corev1.Volume) {
	switch {
	case v.Secret != nil:
		u.add(secrets, v.Secret.SecretName)
	case v.ConfigMap != nil:
		u.add(configMaps, v.ConfigMap.Name)
	case v.PersistentVolumeClaim != nil:
		u.add(claims, v.PersistentVolumeClaim.ClaimName)
	case v.Ephemeral != nil:
		u.add(claims, pod.Name+"-"+v.Name)
	case v.CSI != nil:
		u.addSecret(v.CSI.NodePublishSecretRef)
	case v.AzureFile != nil:
		u.add(secrets, v.AzureFile.SecretName)
	case v.ISCSI != nil:
		u.addSecret(v.ISCSI.SecretRef)
	case v.FlexVolume != nil:
		u.addSecret(v.FlexVolume.SecretRef)
	case v.Projected != nil:
		for _, source := range v.Projected.Sources {
			if source.Secret != nil {
				u.add(secrets, source.Secret.Name)
			} else if source.ConfigMap != nil {
				u.add(configMaps, source.ConfigMap.Name)
			}
		}
	}
}

// mountSecrets lists the Secrets that a node needs to mount a volume.
func mountSecrets(volume *corev1.PersistentVolume) []*corev1.SecretReference {
	if translated, err := storage.Translate(volume); err == nil {
		volume = translated
	}
	switch source := volume.Spec; {
	case source.CSI != nil:
		return []*corev1.SecretReference{source.CSI.NodeStageSecretRef, source.CSI.NodePublishSecretRef, source.CSI.NodeExpandSecretRef}
	case source.ISCSI != nil:
		return []*corev1.SecretReference{source.ISCSI.SecretRef}
	case source.FlexVolume != nil:
		return []*corev1.SecretReference{source.FlexVolume.SecretRef}
	}
	return nil
}
