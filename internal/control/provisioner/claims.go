// Package provisioner makes and deletes the volumes of the built-in driver, which
// are folders on a node's disk.
//
// A volume's name follows from its claim's UID, so a claim never gets two. Its node
// makes the folder when a pod first mounts it. A volume whose policy is Delete
// stays in the API until its node has said that the folder is gone.
package provisioner

import (
	"cmp"
	"context"
	"hash/crc32"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/informers"
	helpers "k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/podstate"
	"cluster.local/proa/internal/storage"
)

const finalizer = "proa/node-disk"

// Claims returns the controller that provisions and expands.
func Claims(shared informers.SharedInformerFactory) loop.Controller {
	core := shared.Core().V1()
	claims, volumes, nodes := core.PersistentVolumeClaims().Lister(), core.PersistentVolumes().Lister(), core.Nodes().Lister()
	classes := shared.Storage().V1().StorageClasses().Lister()
	unbound := func() (keys []loop.Key) {
		all, _ := claims.List(labels.Everything()) // a cache does not fail
		for _, claim := range all {
			if claim.Spec.VolumeName == "" {
				keys = append(keys, loop.Self(claim)...)
			}
		}
		return keys
	}
	return loop.Controller{
		Name: storage.NodeDisk,
		Watches: []loop.Watch{
			loop.On(core.PersistentVolumeClaims().Informer(), loop.Self[*corev1.PersistentVolumeClaim]),
			loop.On(core.PersistentVolumes().Informer(), func(volume *corev1.PersistentVolume) []loop.Key {
				if ref := volume.Spec.ClaimRef; ref != nil {
					return []loop.Key{{Namespace: ref.Namespace, Name: ref.Name}}
				}
				return nil
			}),
			loop.On(shared.Storage().V1().StorageClasses().Informer(), func(*storagev1.StorageClass) []loop.Key { return unbound() }),
			loop.OnChange(core.Nodes().Informer(), func(before, after *corev1.Node) bool {
				return takesVolumes(before) != takesVolumes(after) || !labels.Equals(before.Labels, after.Labels)
			}, func(*corev1.Node) []loop.Key { return unbound() }),
		},
		Plan: func(_ context.Context, pass loop.Pass) ([]loop.Action, error) {
			claim, err := claims.PersistentVolumeClaims(pass.Key.Namespace).Get(pass.Key.Name)
			if err != nil {
				return nil, nil
			}
			if claim.Spec.VolumeName != "" {
				volume, _ := volumes.Get(claim.Spec.VolumeName) // nil if there is none
				return planGrowth(claim, volume), nil
			}
			class, err := classes.Get(helpers.GetPersistentVolumeClaimClass(claim))
			if err != nil || class.Provisioner != storage.NodeDisk {
				return nil, nil
			}
			all, _ := volumes.List(labels.Everything())
			hosts, _ := nodes.List(labels.Everything())
			return planClaim(claim, class, all, hosts), nil
		},
	}
}

func ours(volume *corev1.PersistentVolume) bool {
	return volume != nil && volume.Spec.CSI != nil && volume.Spec.CSI.Driver == storage.NodeDisk
}

func takesVolumes(node *corev1.Node) bool {
	return podstate.NodeReady(node) && !node.Spec.Unschedulable
}

func planClaim(claim *corev1.PersistentVolumeClaim, class *storagev1.StorageClass, volumes []*corev1.PersistentVolume, nodes []*corev1.Node) []loop.Action {
	name, node := "pvc-"+string(claim.UID), claim.Annotations[helpers.AnnSelectedNode]
	reserved, free := storage.Candidates(claim, volumes)
	made := slices.ContainsFunc(volumes, func(v *corev1.PersistentVolume) bool { return v.Name == name })
	if made || reserved != nil || claim.DeletionTimestamp != nil || storage.Waits(class) && node == "" || !storage.Waits(class) && len(free) > 0 {
		return nil
	}
	why := cmp.Or(Refusal(claim), ClassRefusal(class))
	nodes = slices.DeleteFunc(slices.Clone(nodes), func(n *corev1.Node) bool {
		return !storage.Allows(class, n) || n.Name != node && (node != "" || !takesVolumes(n))
	})
	if why == "" && len(nodes) == 0 {
		why = "there is no node for it that the class allows"
	}
	if why != "" {
		return []loop.Action{loop.Report(loop.Event{About: claim, Type: corev1.EventTypeWarning, Reason: "ProvisioningFailed", Message: why})}
	}
	slices.SortFunc(nodes, func(a, b *corev1.Node) int { return cmp.Compare(a.Name, b.Name) })
	node = nodes[crc32.ChecksumIEEE([]byte(name))%uint32(len(nodes))].Name
	return []loop.Action{loop.Create(&corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{helpers.AnnDynamicallyProvisioned: storage.NodeDisk}, Finalizers: []string{finalizer}},
		Spec: corev1.PersistentVolumeSpec{
			PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: storage.NodeDisk, VolumeHandle: name}},
			Capacity:               corev1.ResourceList{corev1.ResourceStorage: *claim.Spec.Resources.Requests.Storage()},
			AccessModes:            claim.Spec.AccessModes, ClaimRef: storage.Reference(claim), StorageClassName: class.Name,
			NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
				MatchFields: []corev1.NodeSelectorRequirement{{Key: metav1.ObjectNameField, Operator: corev1.NodeSelectorOpIn, Values: []string{node}}},
			}}}},
			PersistentVolumeReclaimPolicy: cmp.Or(ptr.Deref(class.ReclaimPolicy, ""), corev1.PersistentVolumeReclaimDelete),
		},
	}).Reporting(loop.Event{About: claim, Reason: "ProvisioningSucceeded", Message: "Successfully provisioned volume " + name + " on " + node})}
}

// Refusal says why a folder cannot serve a claim, if it cannot.
func Refusal(claim *corev1.PersistentVolumeClaim) string {
	const are = "the volumes of " + storage.NodeDisk + " are new, empty folders, "
	switch spec := &claim.Spec; {
	case storage.IsBlock(spec.VolumeMode):
		return are + "and cannot have volumeMode: Block"
	case spec.DataSourceRef != nil || spec.DataSource != nil:
		return are + "and cannot have a dataSource"
	case spec.Selector != nil:
		return are + "and match no selector"
	case ptr.Deref(spec.VolumeAttributesClassName, "") != "":
		return are + "and cannot have a volumeAttributesClassName"
	}
	return ""
}

// ClassRefusal says why a class of the built-in provisioner makes no volumes, if it makes none.
func ClassRefusal(class *storagev1.StorageClass) string {
	if class.Provisioner == storage.NodeDisk && len(class.Parameters)+len(class.MountOptions) > 0 {
		return storage.NodeDisk + " takes no parameters and no mountOptions, so this class provisions nothing"
	}
	return ""
}

// planGrowth has only numbers to change, since a folder has no size of its own.
func planGrowth(claim *corev1.PersistentVolumeClaim, volume *corev1.PersistentVolume) (actions []loop.Action) {
	size := *claim.Spec.Resources.Requests.Storage()
	if !ours(volume) || !storage.BoundTo(claim, volume) || claim.Status.Phase != corev1.ClaimBound {
		return nil
	}
	if size.Cmp(*volume.Spec.Capacity.Storage()) > 0 {
		updated := volume.DeepCopy()
		updated.Spec.Capacity[corev1.ResourceStorage] = size
		actions = append(actions, loop.Update(updated))
	}
	if size.Cmp(*claim.Status.Capacity.Storage()) > 0 {
		updated := claim.DeepCopy()
		updated.Status.Capacity = corev1.ResourceList{corev1.ResourceStorage: size}
		actions = append(actions, loop.UpdateStatus(updated).Reporting(loop.Event{About: claim, Reason: "VolumeResizeSuccessful", Message: "Resized to " + size.String()}))
	}
	return actions
}
