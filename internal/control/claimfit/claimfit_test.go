package claimfit

import (
	"errors"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	helpers "k8s.io/component-helpers/storage/volume"

	"cluster.local/proa/internal/control/looptest"
)

func TestWhereAWaitingClaimCanBeProvisioned(t *testing.T) {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node", Labels: map[string]string{"zone": "a"}}}
	room := func(zone, size string) *storagev1.CSIStorageCapacity {
		return &storagev1.CSIStorageCapacity{
			StorageClassName: "disks", Capacity: new(resource.MustParse(size)), NodeTopology: &metav1.LabelSelector{MatchLabels: map[string]string{"zone": zone}},
		}
	}
	const full = "node(s) did not have enough free storage"
	for name, c := range map[string]struct {
		driver       storagev1.CSIDriverSpec
		capacity     *storagev1.CSIStorageCapacity
		zone, chosen string
		want         string
	}{
		"anywhere":            {},
		"allowed zone":        {zone: "a"},
		"other zone":          {zone: "b", want: noVolume},
		"begun elsewhere":     {chosen: "other", want: noVolume},
		"room":                {driver: storagev1.CSIDriverSpec{StorageCapacity: new(true)}, capacity: room("a", "2Gi")},
		"too little room":     {driver: storagev1.CSIDriverSpec{StorageCapacity: new(true)}, capacity: room("a", "1Gi"), want: full},
		"room elsewhere":      {driver: storagev1.CSIDriverSpec{StorageCapacity: new(true)}, capacity: room("b", "2Gi"), want: full},
		"driver must be here": {driver: storagev1.CSIDriverSpec{PreventPodSchedulingIfMissing: new(true)}, want: "node(s) did not have the CSI driver disks"},
	} {
		t.Run(name, func(t *testing.T) {
			shared := informers.NewSharedInformerFactory(nil, 0)
			supplier := New(shared)
			_, err := supplier.Watches(nil)
			class := &storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: "disks"}, Provisioner: "disks", VolumeBindingMode: new(storagev1.VolumeBindingWaitForFirstConsumer)}
			if c.zone != "" {
				class.AllowedTopologies = []corev1.TopologySelectorTerm{{MatchLabelExpressions: []corev1.TopologySelectorLabelRequirement{{Key: "zone", Values: []string{c.zone}}}}}
			}
			claim := &corev1.PersistentVolumeClaim{ObjectMeta: looptest.Meta("data"), Spec: corev1.PersistentVolumeClaimSpec{
				StorageClassName: &class.Name, Resources: corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("2Gi")}},
			}}
			claim.Annotations = map[string]string{helpers.AnnSelectedNode: c.chosen}
			store := shared.Storage().V1()
			errs := []error{
				err, store.StorageClasses().Informer().GetStore().Add(class), shared.Core().V1().PersistentVolumeClaims().Informer().GetStore().Add(claim),
				store.CSIDrivers().Informer().GetStore().Add(&storagev1.CSIDriver{ObjectMeta: class.ObjectMeta, Spec: c.driver}),
			}
			if c.capacity != nil {
				errs = append(errs, store.CSIStorageCapacities().Informer().GetStore().Add(c.capacity))
			}
			if err := errors.Join(errs...); err != nil {
				t.Fatal(err)
			}
			order := supplier.Open(t.Context(), looptest.Now).Order(&corev1.Pod{ObjectMeta: looptest.Meta("p"), Spec: corev1.PodSpec{Volumes: []corev1.Volume{{
				VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data"}},
			}}}})
			if got := order.Refusal(node); got != c.want {
				t.Fatalf("refused with %q, want %q", got, c.want)
			}
			if c.chosen != "" {
				looptest.Expect(t, order.Unplaced(), "Update data") // since that node is gone
			} else if steps, ready := order.Take(node); c.want == "" && (ready || len(steps) != 1 || steps[0].Object.GetAnnotations()[helpers.AnnSelectedNode] != "node") {
				t.Errorf("took %v and is ready: %v; want the node chosen, and a wait", steps, ready)
			}
		})
	}
}
