package why

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	helpers "k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/storage"
)

// claim goes on to the pod that a claim waits for.
func (q *inquiry) claim(claim *corev1.PersistentVolumeClaim) error {
	if err := q.claimAlone(claim); err != nil || !q.Healthy || claim.Status.Phase == corev1.ClaimBound {
		return err
	}
	users, err := q.usersOf(claim)
	if pod := worst(users); pod != nil {
		q.Healthy = false
		return q.pod(pod)
	}
	return err
}

func (q *inquiry) usersOf(claim metav1.Object) ([]corev1.Pod, error) {
	list, err := q.client.CoreV1().Pods(claim.GetNamespace()).List(q.ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool {
		return !slices.Contains(storage.ClaimNames(&pod), claim.GetName())
	}), nil
}

func (q *inquiry) claimAlone(claim *corev1.PersistentVolumeClaim) error {
	q.step("persistentvolumeclaim", claim.Name, string(claim.Status.Phase))
	class := ptr.Deref(claim.Spec.StorageClassName, "")
	switch {
	case claim.Status.Phase == corev1.ClaimBound:
		return q.well("it is bound to the volume " + claim.Spec.VolumeName)
	case claim.Status.Phase == corev1.ClaimLost:
		return q.conclude(fmt.Sprintf("the volume %s of the claim %s is gone", claim.Spec.VolumeName, claim.Name), "Make that PersistentVolume again, or delete the claim.")
	case claim.Spec.VolumeName != "":
		return q.conclude(fmt.Sprintf("the claim %s asks for the volume %s, which is missing, taken or does not fit. %s", claim.Name, claim.Spec.VolumeName, q.events(claim).warning()),
			"Compare the claim with `kubectl get persistentvolume "+claim.Spec.VolumeName+"`.")
	case class == "":
		return q.conclude("the claim "+claim.Name+" has no StorageClass, and no free volume without one fits it", "Make the claim again with a storageClassName, or create a PersistentVolume for it.")
	}
	classes, err := q.client.StorageV1().StorageClasses().List(q.ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	var names []string
	for _, c := range classes.Items {
		if names = append(names, c.Name); c.Name == class {
			return q.provisioning(claim, &c)
		}
	}
	return q.conclude(fmt.Sprintf("the claim %s asks for the StorageClass %q, which does not exist", claim.Name, class),
		"Create that class, or make the claim again with one that there is: "+some(names)+".")
}

func (q *inquiry) provisioning(claim *corev1.PersistentVolumeClaim, class *storagev1.StorageClass) error {
	mode := ptr.Deref(class.VolumeBindingMode, storagev1.VolumeBindingImmediate)
	q.step("storageclass", class.Name, fmt.Sprintf("provisioner %s, %s", class.Provisioner, mode))
	switch warning := q.events(claim).warning(); {
	case warning != "":
		return q.conclude("no volume can be made for the claim "+claim.Name+": "+warning, "Make the claim again with what its class offers, or with another class.")
	case mode == storagev1.VolumeBindingWaitForFirstConsumer && claim.Annotations[helpers.AnnSelectedNode] == "":
		return q.well("it gets its volume once a pod that uses it has a node")
	case class.Provisioner == helpers.NotSupportedProvisioner:
		return q.conclude("no free volume of the class "+class.Name+" fits the claim "+claim.Name, "Create a PersistentVolume with that class, size and access mode.")
	}
	return q.conclude(fmt.Sprintf("the provisioner %s has not made a volume for the claim %s", class.Provisioner, claim.Name), "Check that this provisioner is installed and running, and read its log.")
}
