// Package reach gives a pod what xds.DialFromPod needs.
package reach

import (
	corev1 "k8s.io/api/core/v1"

	"cluster.local/proa/internal/mesh/xds"
)

// The Secret of the root namespace with the root of a control plane that runs in pods, and its keys, by Istio's names.
const (
	RootSecret      = "istio-ca-secret"
	RootCertificate = "ca-cert.pem"
	RootKey         = "ca-key.pem"
)

const volumeName = "proa-credentials"

// A Way leads to the control plane. The zero Way is the cluster's own API.
type Way struct {
	Address string // HOST:PORT
	Root    string // PEM
}

// Give adds a token and the way to a container, and returns the volume that its pod then needs.
func (w Way) Give(container *corev1.Container) corev1.Volume {
	container.VolumeMounts = append(container.VolumeMounts, corev1.VolumeMount{Name: volumeName, MountPath: xds.CredentialsDir, ReadOnly: true})
	sources := []corev1.VolumeProjection{{ServiceAccountToken: &corev1.ServiceAccountTokenProjection{Path: "token", Audience: xds.Audience}}}
	if w.Address == "" {
		sources = append(sources, corev1.VolumeProjection{ConfigMap: &corev1.ConfigMapProjection{LocalObjectReference: corev1.LocalObjectReference{Name: "kube-root-ca.crt"}}})
	} else {
		container.Env = append(container.Env, corev1.EnvVar{Name: xds.AddressVariable, Value: w.Address}, corev1.EnvVar{Name: xds.RootVariable, Value: w.Root})
	}
	return corev1.Volume{Name: volumeName, VolumeSource: corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{Sources: sources}}}
}
