package binder

import (
	"context"
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	helpers "k8s.io/component-helpers/storage/volume"

	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/control/looptest"
	"cluster.local/proa/internal/storage"
)

var size = corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}

func newClaim(name string) *corev1.PersistentVolumeClaim {
	return &corev1.PersistentVolumeClaim{ObjectMeta: looptest.Meta(name), Spec: corev1.PersistentVolumeClaimSpec{Resources: corev1.VolumeResourceRequirements{Requests: size}}}
}

func newVolume(name string) *corev1.PersistentVolume {
	return &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.PersistentVolumeSpec{Capacity: size}}
}

func TestNoVolumeGetsTwoClaimsAndNoneIsWasted(t *testing.T) {
	looptest.Explore(t, func(t *testing.T, w *looptest.World) {
		w.OnWrite = func(_, _ loop.Object) {
			owners := map[string]string{}
			for _, claim := range looptest.List[*corev1.PersistentVolumeClaim](w) {
				if other, taken := owners[claim.Spec.VolumeName]; taken && claim.Spec.VolumeName != "" {
					t.Fatalf("%s is bound to %s and to %s", claim.Spec.VolumeName, other, claim.Name)
				}
				owners[claim.Spec.VolumeName] = claim.Name
			}
		}
		claims, volumes := 2+w.Rand.IntN(6), 2+w.Rand.IntN(6)
		for i := range max(claims, volumes) {
			if i < claims {
				w.Create(newClaim(fmt.Sprint("claim", i)))
			}
			if i < volumes {
				w.Create(newVolume(fmt.Sprint("volume", i)))
			}
			w.Churn(w.Rand.IntN(20))
		}
		w.Settle(time.Hour)
		boundClaims := looptest.Count(looptest.List[*corev1.PersistentVolumeClaim](w), func(c *corev1.PersistentVolumeClaim) bool { return c.Status.Phase == corev1.ClaimBound })
		boundVolumes := looptest.Count(looptest.List[*corev1.PersistentVolume](w), func(v *corev1.PersistentVolume) bool { return v.Status.Phase == corev1.VolumeBound })
		if want := min(claims, volumes); boundClaims != want || boundVolumes != want {
			t.Errorf("%d claims and %d volumes are bound, want %d", boundClaims, boundVolumes, want)
		}
	},
		func(shared informers.SharedInformerFactory) (loop.Controller, error) { return Claims(shared), nil },
		func(shared informers.SharedInformerFactory) (loop.Controller, error) {
			return Volumes(shared, func(context.Context, string, string) (*corev1.PersistentVolumeClaim, error) {
				t.Error("a volume was checked for release, though no claim was deleted")
				return nil, context.Canceled
			})
		})
}

func TestReleasedVolumes(t *testing.T) {
	for _, c := range []struct {
		name        string
		policy      corev1.PersistentVolumeReclaimPolicy
		provisioner string
		want        corev1.PersistentVolumePhase
	}{
		{"retained", corev1.PersistentVolumeReclaimRetain, "", corev1.VolumeReleased},
		{"left to its provisioner", corev1.PersistentVolumeReclaimDelete, "example.com/disks", corev1.VolumeReleased},
		{"nobody can delete it", corev1.PersistentVolumeReclaimDelete, "", corev1.VolumeFailed},
		{"not recycled", corev1.PersistentVolumeReclaimRecycle, "", corev1.VolumeFailed},
	} {
		volume := newVolume("v")
		volume.Spec.ClaimRef, volume.Spec.PersistentVolumeReclaimPolicy = &corev1.ObjectReference{UID: "gone"}, c.policy
		if c.provisioner != "" {
			volume.Annotations = map[string]string{helpers.AnnDynamicallyProvisioned: c.provisioner}
		}
		if got := looptest.Written[*corev1.PersistentVolume](planVolume(volume, nil), loop.VerbUpdate); len(got) != 1 || got[0].Status.Phase != c.want {
			t.Errorf("%s: wrote %v, want the phase %s", c.name, got, c.want)
		}
	}
}

func TestAClaimWithoutAClassGetsALaterDefault(t *testing.T) {
	own := &storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: "own", Annotations: storage.Standard().Annotations, CreationTimestamp: looptest.Ago(time.Hour)}}
	remade := storage.Standard()
	remade.CreationTimestamp = looptest.Ago(0)
	actions := planUnbound(newClaim("c"), nil, nil, storage.DefaultClass([]*storagev1.StorageClass{remade, own}))
	if got := looptest.Written[*corev1.PersistentVolumeClaim](actions, loop.VerbUpdate); len(got) != 1 || *got[0].Spec.StorageClassName != "own" {
		t.Errorf("wrote %v, want the class own", got)
	}
}
