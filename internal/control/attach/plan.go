package attach

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/storage"
)

// A view is all that concerns one volume.
type view struct {
	name        corev1.UniqueVolumeName
	uses        []usage
	attachments []*storagev1.VolumeAttachment
	node        func(name string) *corev1.Node // nil if it is gone
}

// A usage is a pod that needs the volume on its node.
type usage struct {
	pod    *corev1.Pod
	volume *corev1.PersistentVolume // translated
	source storagev1.VolumeAttachmentSource
}

func outOfService(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == corev1.TaintNodeOutOfService })
}

func plan(v view) (actions []loop.Action) {
	var holders []string
	for _, a := range v.attachments {
		holders = append(holders, a.Spec.NodeName)
		actions = append(actions, v.follow(a)...)
	}
	for _, u := range v.uses {
		node, csi := u.pod.Spec.NodeName, u.volume.Spec.CSI
		switch {
		case slices.Contains(holders, node), v.node(node) == nil:
		case len(holders) > 0 && !storage.ManyNodes(u.volume):
			actions = append(actions, loop.Report(u.failure(fmt.Sprintf(
				"Multi-Attach error for volume %q: it is attached to node %s, and can be on only one node at a time", u.volume.Name, holders[0]))))
		default:
			holders = append(holders, node)
			actions = append(actions, loop.Create(&storagev1.VolumeAttachment{
				ObjectMeta: metav1.ObjectMeta{Name: storage.AttachmentName(csi.Driver, csi.VolumeHandle, node), Annotations: map[string]string{nameAnnotation: string(v.name)}},
				Spec:       storagev1.VolumeAttachmentSpec{Attacher: csi.Driver, NodeName: node, Source: u.source},
			}))
		}
	}
	return actions
}

func (u usage) failure(message string) loop.Event {
	return loop.Event{About: u.pod, Type: corev1.EventTypeWarning, Reason: "FailedAttachVolume", Message: message}
}

// follow takes an attachment one step towards being listed on its node, or towards its end.
func (v view) follow(a *storagev1.VolumeAttachment) []loop.Action {
	node := v.node(a.Spec.NodeName)
	user := slices.IndexFunc(v.uses, func(u usage) bool { return u.pod.Spec.NodeName == a.Spec.NodeName })
	is := func(attached corev1.AttachedVolume) bool { return attached.Name == v.name }
	listed := node != nil && slices.ContainsFunc(node.Status.VolumesAttached, is)
	wanted, leaving := user >= 0 && node != nil, a.DeletionTimestamp != nil
	switch {
	case wanted && !leaving && !a.Status.Attached && a.Status.AttachError != nil:
		u := v.uses[user]
		return []loop.Action{loop.Report(u.failure(fmt.Sprintf("AttachVolume.Attach failed for volume %q : %s", u.volume.Name, a.Status.AttachError.Message)))}
	case wanted && !leaving && a.Status.Attached && !listed:
		updated := node.DeepCopy()
		updated.Status.VolumesAttached = append(updated.Status.VolumesAttached, corev1.AttachedVolume{Name: v.name})
		return []loop.Action{loop.UpdateStatus(updated).Reporting(loop.Event{
			About: v.uses[user].pod, Reason: "SuccessfulAttachVolume", Message: fmt.Sprintf("AttachVolume.Attach succeeded for volume %q", v.uses[user].volume.Name),
		})}
	case wanted && !leaving, !listed && !metav1.HasAnnotation(a.ObjectMeta, nameAnnotation):
		return nil // the second is someone else's
	case !leaving && node != nil && slices.Contains(node.Status.VolumesInUse, v.name) && !outOfService(node):
		return nil
	}
	var actions []loop.Action
	if listed {
		updated := node.DeepCopy()
		updated.Status.VolumesAttached = slices.DeleteFunc(updated.Status.VolumesAttached, is)
		actions = append(actions, loop.UpdateStatus(updated))
	}
	if !leaving {
		actions = append(actions, loop.Delete(a))
	}
	return actions
}
