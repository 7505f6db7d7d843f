package admit

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/admission"
	helpers "k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/api/kinds"
	"cluster.local/proa/internal/storage"
)

// classes gives claims and Ingresses the default class, if they name none.
type classes struct{ registry *kinds.Registry }

func (c classes) admit(ctx context.Context, a admission.Attributes) error {
	if claim, ok := created[*corev1.PersistentVolumeClaim](a); ok && claim.Spec.StorageClassName == nil && !metav1.HasAnnotation(claim.ObjectMeta, corev1.BetaStorageClassAnnotation) {
		all, err := kinds.List[*storagev1.StorageClass](ctx, c.registry, "")
		claim.Spec.StorageClassName = storage.DefaultClass(all)
		return err
	}
	if ingress, ok := created[*networkingv1.Ingress](a); ok && ingress.Spec.IngressClassName == nil && !metav1.HasAnnotation(ingress.ObjectMeta, "kubernetes.io/ingress.class") {
		all, err := kinds.List[*networkingv1.IngressClass](ctx, c.registry, "")
		ingress.Spec.IngressClassName = newestDefault(all, networkingv1.AnnotationIsDefaultIngressClass)
		return err
	}
	return nil
}

// newestDefault returns the name of the newest class that an annotation marks.
func newestDefault[T metav1.Object](all []T, annotation string) (name *string) {
	var newest metav1.Time
	for _, class := range all {
		marked := class.GetAnnotations()[annotation] == "true"
		if made := class.GetCreationTimestamp(); marked && (name == nil || newest.Before(&made)) {
			name, newest = new(class.GetName()), made
		}
	}
	return name
}

// checkGrowth lets a claim grow only if its class allows that.
func (c classes) checkGrowth(ctx context.Context, a admission.Attributes) error {
	claim, _ := a.GetObject().(*corev1.PersistentVolumeClaim)
	old, _ := a.GetOldObject().(*corev1.PersistentVolumeClaim)
	if claim == nil || old == nil || claim.Spec.Resources.Requests.Storage().Cmp(*old.Spec.Resources.Requests.Storage()) <= 0 {
		return nil
	}
	all, err := kinds.List[*storagev1.StorageClass](ctx, c.registry, "")
	if err == nil && !slices.ContainsFunc(all, func(class *storagev1.StorageClass) bool {
		return class.Name == helpers.GetPersistentVolumeClaimClass(old) && ptr.Deref(class.AllowVolumeExpansion, false)
	}) {
		return admission.NewForbidden(a, errors.New("only dynamically provisioned pvc can be resized and the storageclass that provisions the pvc must support resize"))
	}
	return err
}

// protectStorage keeps a claim, a volume or their attributes from vanishing while it is in use.
func protectStorage(_ context.Context, a admission.Attributes) error {
	protect := func(meta *metav1.ObjectMeta, finalizer string) {
		if !slices.Contains(meta.Finalizers, finalizer) {
			meta.Finalizers = append(meta.Finalizers, finalizer)
		}
	}
	if claim, ok := created[*corev1.PersistentVolumeClaim](a); ok {
		protect(&claim.ObjectMeta, "kubernetes.io/pvc-protection")
	} else if volume, ok := created[*corev1.PersistentVolume](a); ok {
		protect(&volume.ObjectMeta, "kubernetes.io/pv-protection")
	} else if class, ok := created[*storagev1.VolumeAttributesClass](a); ok {
		protect(&class.ObjectMeta, "kubernetes.io/vac-protection")
	}
	return nil
}
