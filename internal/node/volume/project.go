package volume

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/node/podspec"
)

// asProjected sees ConfigMap, Secret and downward API volumes as what they are:
// projected volumes with one source.
func asProjected(v corev1.Volume) *corev1.ProjectedVolumeSource {
	one := func(mode *int32, source corev1.VolumeProjection) *corev1.ProjectedVolumeSource {
		return &corev1.ProjectedVolumeSource{DefaultMode: mode, Sources: []corev1.VolumeProjection{source}}
	}
	switch {
	case v.ConfigMap != nil:
		return one(v.ConfigMap.DefaultMode, corev1.VolumeProjection{ConfigMap: &corev1.ConfigMapProjection{
			LocalObjectReference: v.ConfigMap.LocalObjectReference, Items: v.ConfigMap.Items, Optional: v.ConfigMap.Optional,
		}})
	case v.Secret != nil:
		return one(v.Secret.DefaultMode, corev1.VolumeProjection{Secret: &corev1.SecretProjection{
			LocalObjectReference: corev1.LocalObjectReference{Name: v.Secret.SecretName}, Items: v.Secret.Items, Optional: v.Secret.Optional,
		}})
	case v.DownwardAPI != nil:
		return one(v.DownwardAPI.DefaultMode, corev1.VolumeProjection{
			DownwardAPI: &corev1.DownwardAPIProjection{Items: v.DownwardAPI.Items},
		})
	}
	return v.Projected
}

// A projection gathers the files of one volume.
type projection struct {
	*corev1.ProjectedVolumeSource
	files map[string]file
}

func (p projection) add(path string, data []byte, mode *int32) {
	p.files[path] = file{
		data: data,
		mode: fs.FileMode(ptr.Deref(cmp.Or(mode, p.DefaultMode), 0o644)).Perm(),
	}
}

// project returns the files that a volume should hold now.
func (s *Set) project(ctx context.Context, pod *corev1.Pod, v corev1.Volume) (map[string]file, error) {
	p := projection{ProjectedVolumeSource: asProjected(v), files: map[string]file{}}
	if p.ProjectedVolumeSource == nil {
		return nil, fmt.Errorf("proa does not support its type")
	}
	for _, from := range p.Sources {
		var err error
		switch {
		case from.ConfigMap != nil:
			err = s.addKeys(ctx, p, source{configMaps, pod.Namespace, from.ConfigMap.Name}, from.ConfigMap.Items, from.ConfigMap.Optional)
		case from.Secret != nil:
			err = s.addKeys(ctx, p, source{secrets, pod.Namespace, from.Secret.Name}, from.Secret.Items, from.Secret.Optional)
		case from.DownwardAPI != nil:
			err = s.addFields(p, pod, from.DownwardAPI.Items)
		case from.ServiceAccountToken != nil:
			err = s.addToken(ctx, p, pod, v.Name, from.ServiceAccountToken)
		}
		if err != nil {
			return nil, err
		}
	}
	return p.files, nil
}

func (s *Set) addKeys(ctx context.Context, p projection, src source, items []corev1.KeyToPath, optional *bool) error {
	s.follow(src)
	data, err := src.read(ctx, s.client)
	lenient := ptr.Deref(optional, false)
	if err != nil && (!lenient || !apierrors.IsNotFound(err)) {
		return err
	}
	if len(items) == 0 {
		for key, value := range data {
			p.add(key, value, nil)
		}
	}
	for _, item := range items {
		if value, ok := data[item.Key]; ok {
			p.add(item.Path, value, item.Mode)
		} else if !lenient {
			return fmt.Errorf("%s/%s has no key %q", src.resource, src.name, item.Key)
		}
	}
	return nil
}

func (s *Set) addFields(p projection, pod *corev1.Pod, items []corev1.DownwardAPIVolumeFile) (err error) {
	for _, item := range items {
		var value string
		if item.FieldRef != nil {
			value, err = podspec.Field(pod, item.FieldRef.FieldPath)
		} else if item.ResourceFieldRef != nil {
			value, err = podspec.ResourceField(pod, item.ResourceFieldRef, s.node)
		}
		if err != nil {
			return err
		}
		p.add(item.Path, []byte(value), item.Mode)
	}
	return nil
}

type token struct {
	value string
	renew time.Time
	epoch int64
}

// addToken adds a token that is bound to the pod, and renews it when a fifth of
// its life is left or a day has passed.
func (s *Set) addToken(ctx context.Context, p projection, pod *corev1.Pod, volume string, want *corev1.ServiceAccountTokenProjection) error {
	key, now := volume+"/"+want.Path, time.Now()
	if epoch := s.epoch.Load(); !now.Before(s.tokens[key].renew) || s.tokens[key].epoch != epoch {
		request := podspec.TokenRequest(pod, want.Audience, want.ExpirationSeconds)
		issued, err := s.client.CoreV1().ServiceAccounts(pod.Namespace).CreateToken(ctx, pod.Spec.ServiceAccountName, request, metav1.CreateOptions{})
		if err != nil {
			return fmt.Errorf("request a token: %w", err)
		}
		life := time.Duration(ptr.Deref(issued.Spec.ExpirationSeconds, 3600)) * time.Second // its time of expiry is by another clock
		s.tokens[key] = token{value: issued.Status.Token, renew: now.Add(min(life/5*4, 24*time.Hour)), epoch: epoch}
	}
	p.add(want.Path, []byte(s.tokens[key].value), nil)
	return nil
}
