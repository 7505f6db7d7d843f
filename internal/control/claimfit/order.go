package claimfit

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	helpers "k8s.io/component-helpers/storage/volume"

	"cluster.local/proa/internal/control/byclaim"
	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/control/scheduler"
	"cluster.local/proa/internal/podstate"
	"cluster.local/proa/internal/storage"
)

const noVolume = "node(s) didn't find available persistent volumes to bind"

// A stock is what one plan has given out.
type stock struct {
	*Supplier
	promised map[string]bool   // volumes, by name
	placed   map[string]string // by claim: the node of a pod that this plan has placed
	counted  map[string]disks  // by node
}

// An order is the volumes of one pod.
type order struct {
	*stock
	obstacle string // keeps it off every node
	claims   []*corev1.PersistentVolumeClaim
	bound    []*corev1.PersistentVolume // as stored
	waiting  []waiter
	binding  bool // a claim has its volume, and does not say so yet
	disks    disks
}

// A waiter is a claim that has waited for its first pod.
type waiter struct {
	*corev1.PersistentVolumeClaim
	class *storagev1.StorageClass // translated
	free  []*corev1.PersistentVolume
}

func keyOf(claim *corev1.PersistentVolumeClaim) string { return claim.Namespace + "/" + claim.Name }

// Order implements scheduler.Stock.
func (s *stock) Order(pod *corev1.Pod) scheduler.Order {
	o := &order{stock: s, disks: s.disksOf(pod)}
	for i := range pod.Spec.Volumes {
		v := &pod.Spec.Volumes[i]
		name := storage.ClaimName(pod, v)
		if name == "" || o.obstacle != "" || slices.ContainsFunc(o.claims, func(c *corev1.PersistentVolumeClaim) bool { return c.Name == name }) {
			continue
		}
		switch claim, err := s.claims.PersistentVolumeClaims(pod.Namespace).Get(name); {
		case err != nil && v.Ephemeral != nil:
			o.obstacle = fmt.Sprintf("waiting for ephemeral volume controller to create the persistentvolumeclaim %q", name)
		case err != nil:
			o.obstacle = fmt.Sprintf("persistentvolumeclaim %q not found", name)
		case v.Ephemeral != nil && !metav1.IsControlledBy(claim, pod):
			o.obstacle = fmt.Sprintf("persistentvolumeclaim %q was not created for this pod", name)
		default:
			o.claims, o.obstacle = append(o.claims, claim), o.add(claim)
		}
	}
	return o
}

// add returns what keeps a claim from serving on any node, if anything does.
func (o *order) add(claim *corev1.PersistentVolumeClaim) string {
	const unbound = "pod has unbound immediate PersistentVolumeClaims"
	switch {
	case claim.DeletionTimestamp != nil:
		return fmt.Sprintf("persistentvolumeclaim %q is being deleted", claim.Name)
	case slices.Contains(claim.Spec.AccessModes, corev1.ReadWriteOncePod) && o.inUse(claim):
		return "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode already in-use by another pod"
	case claim.Spec.VolumeName != "":
		volume, err := o.volumes.Get(claim.Spec.VolumeName)
		if !metav1.HasAnnotation(claim.ObjectMeta, helpers.AnnBindCompleted) {
			return unbound
		} else if err != nil || claim.Status.Phase == corev1.ClaimLost {
			return fmt.Sprintf("persistentvolumeclaim %q has lost its persistentvolume %q", claim.Name, claim.Spec.VolumeName)
		}
		o.bound = append(o.bound, volume)
		return ""
	}
	class, _ := o.classes.Get(helpers.GetPersistentVolumeClaimClass(claim)) // nil if there is none
	if !storage.Waits(class) {
		return unbound
	}
	all, _ := o.volumes.List(labels.Everything())
	reserved, free := storage.Candidates(claim, all)
	if reserved != nil {
		o.bound, o.binding = append(o.bound, reserved), true
		return ""
	}
	class, err := storage.TranslateClass(class)
	if err != nil {
		return fmt.Sprintf("the class of persistentvolumeclaim %q cannot be translated for its CSI driver: %v", claim.Name, err)
	}
	o.waiting = append(o.waiting, waiter{claim, class, free})
	return ""
}

func (s *stock) inUse(claim *corev1.PersistentVolumeClaim) bool {
	return s.placed[keyOf(claim)] != "" || slices.ContainsFunc(byclaim.Pods(s.pods, claim), podstate.Placed)
}

// Refusal implements scheduler.Order.
func (o *order) Refusal(node *corev1.Node) string {
	if o.obstacle != "" {
		return o.obstacle
	}
	for _, volume := range o.bound {
		if reason := unreachable(volume, node); reason != "" {
			return reason
		}
	}
	if _, reason := o.supply(node); reason != "" {
		return reason
	}
	return o.overLimit(node)
}

// supply returns the writes that give each waiting claim a volume on a node, or else why some would get none.
func (o *order) supply(node *corev1.Node) (writes []loop.Object, refusal string) {
	for _, w := range o.waiting {
		chosen := w.Annotations[helpers.AnnSelectedNode]
		if chosen == "" {
			chosen = o.placed[keyOf(w.PersistentVolumeClaim)]
		}
		if chosen == node.Name {
			continue
		} else if chosen != "" {
			return nil, noVolume
		}
		if i := slices.IndexFunc(w.free, func(v *corev1.PersistentVolume) bool {
			return !o.promised[v.Name] && unreachable(v, node) == "" && !slices.ContainsFunc(writes, func(obj loop.Object) bool { return obj.GetUID() == v.UID })
		}); i >= 0 {
			writes = append(writes, storage.Reserve(w.free[i], w.PersistentVolumeClaim))
			continue
		}
		if w.class.Provisioner == helpers.NotSupportedProvisioner || !storage.Allows(w.class, node) {
			return nil, noVolume
		} else if !o.hasRoom(w, node) {
			return nil, "node(s) did not have enough free storage"
		}
		claim := w.DeepCopy()
		metav1.SetMetaDataAnnotation(&claim.ObjectMeta, helpers.AnnSelectedNode, node.Name)
		writes = append(writes, claim)
	}
	return writes, ""
}

// Take implements scheduler.Order.
func (o *order) Take(node *corev1.Node) (steps []loop.Action, ready bool) {
	writes, _ := o.supply(node)
	for _, obj := range writes {
		if volume, ok := obj.(*corev1.PersistentVolume); ok {
			o.promised[volume.Name] = true
		}
		steps = append(steps, loop.Update(obj))
	}
	for _, claim := range o.claims {
		o.placed[keyOf(claim)] = node.Name
	}
	if len(o.disks) > 0 {
		o.disksOn(node.Name).addAll(o.disks)
	}
	return steps, len(o.waiting) == 0 && !o.binding
}

// Unplaced implements scheduler.Order. It frees the claims that wait for a node that is gone.
func (o *order) Unplaced() (steps []loop.Action) {
	for _, w := range o.waiting {
		chosen := w.Annotations[helpers.AnnSelectedNode]
		if _, err := o.nodes.Get(chosen); chosen != "" && err != nil && !o.promised[keyOf(w.PersistentVolumeClaim)] {
			o.promised[keyOf(w.PersistentVolumeClaim)] = true // one write is enough
			claim := w.DeepCopy()
			delete(claim.Annotations, helpers.AnnSelectedNode)
			steps = append(steps, loop.Update(claim))
		}
	}
	return steps
}
