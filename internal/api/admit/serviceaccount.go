package admit

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/storage/names"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/api/kinds"
	"cluster.local/proa/internal/api/podspec"
)

const (
	defaultAccount = "default"
	// A namespace's default account is made by a controller, just after it.
	defaultAccountWait = 2 * time.Second

	enforceMountableSecrets = "kubernetes.io/enforce-mountable-secrets"

	tokenVolumePrefix = "kube-api-access-"
	tokenMountPath    = "/var/run/secrets/kubernetes.io/serviceaccount"
)

// serviceAccounts gives each new pod an identity, and the means to prove it.
type serviceAccounts struct {
	registry *kinds.Registry
	known    *kinds.Memo[*corev1.ServiceAccount]
}

func (s serviceAccounts) admit(ctx context.Context, a admission.Attributes) error {
	pod, ok := a.GetObject().(*corev1.Pod)
	if !ok || a.GetOperation() != admission.Create {
		return nil
	}
	spec := &pod.Spec
	spec.ServiceAccountName = cmp.Or(spec.ServiceAccountName, defaultAccount)
	spec.DeprecatedServiceAccount = spec.ServiceAccountName
	account, err := s.find(ctx, a.GetNamespace(), spec.ServiceAccountName)
	if err != nil {
		return admission.NewForbidden(a, fmt.Errorf("error looking up service account %s/%s: %w", a.GetNamespace(), spec.ServiceAccountName, err))
	}
	if enforced, _ := strconv.ParseBool(account.Annotations[enforceMountableSecrets]); enforced {
		return admission.NewForbidden(a, fmt.Errorf("service account %s has the annotation %s, which proa cannot enforce; remove it, and keep the secrets in another namespace", account.Name, enforceMountableSecrets))
	}
	if len(spec.ImagePullSecrets) == 0 {
		spec.ImagePullSecrets = slices.Clone(account.ImagePullSecrets)
	}
	if ptr.Deref(cmp.Or(spec.AutomountServiceAccountToken, account.AutomountServiceAccountToken), true) {
		mountToken(spec)
	}
	return nil
}

func (s serviceAccounts) find(ctx context.Context, namespace, name string) (*corev1.ServiceAccount, error) {
	account, err := s.known.Get(ctx, namespace, name)
	if !apierrors.IsNotFound(err) || name != defaultAccount {
		return account, err
	}
	ctx, cancel := context.WithTimeout(ctx, defaultAccountWait)
	defer cancel()
	return kinds.Await[*corev1.ServiceAccount](ctx, s.registry, namespace, name)
}

// mountToken mounts the token volume in each container that has nothing else
// at its path.
func mountToken(spec *corev1.PodSpec) {
	volume := tokenVolume()
	existing := slices.IndexFunc(spec.Volumes, func(v corev1.Volume) bool { return strings.HasPrefix(v.Name, tokenVolumePrefix) })
	if existing >= 0 {
		volume = spec.Volumes[existing]
	}
	used := false
	for c := range podspec.Containers(spec) {
		if !slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return m.MountPath == tokenMountPath }) {
			c.VolumeMounts = append(c.VolumeMounts, corev1.VolumeMount{Name: volume.Name, MountPath: tokenMountPath, ReadOnly: true})
			used = true
		}
	}
	if used && existing < 0 {
		spec.Volumes = append(spec.Volumes, volume)
	}
}

func tokenVolume() corev1.Volume {
	return corev1.Volume{Name: names.SimpleNameGenerator.GenerateName(tokenVolumePrefix), VolumeSource: corev1.VolumeSource{
		Projected: &corev1.ProjectedVolumeSource{DefaultMode: new(int32(0o644)), Sources: []corev1.VolumeProjection{
			{ServiceAccountToken: &corev1.ServiceAccountTokenProjection{Path: "token", ExpirationSeconds: new(int64(3607))}},
			{ConfigMap: &corev1.ConfigMapProjection{
				LocalObjectReference: corev1.LocalObjectReference{Name: "kube-root-ca.crt"},
				Items:                []corev1.KeyToPath{{Key: "ca.crt", Path: "ca.crt"}},
			}},
			{DownwardAPI: &corev1.DownwardAPIProjection{Items: []corev1.DownwardAPIVolumeFile{
				{Path: "namespace", FieldRef: &corev1.ObjectFieldSelector{APIVersion: "v1", FieldPath: "metadata.namespace"}},
			}}},
		}},
	}}
}
