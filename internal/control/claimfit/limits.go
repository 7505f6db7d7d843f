package claimfit

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	helpers "k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/control/bynode"
	"cluster.local/proa/internal/podstate"
	"cluster.local/proa/internal/storage"
)

// unreachable says why a node cannot use a volume, if it cannot.
func unreachable(volume *corev1.PersistentVolume, node *corev1.Node) string {
	either := func(labels map[string]string, keys [2]string) string { return cmp.Or(labels[keys[0]], labels[keys[1]]) }
	zone, region := [2]string{corev1.LabelTopologyZone, corev1.LabelFailureDomainBetaZone}, [2]string{corev1.LabelTopologyRegion, corev1.LabelFailureDomainBetaRegion}
	if either(node.Labels, zone)+either(node.Labels, region) != "" { // A node that is nowhere is taken to be in the only zone.
		for _, keys := range [][2]string{region, zone} {
			if places := either(volume.Labels, keys); places != "" && !slices.Contains(strings.Split(places, "__"), either(node.Labels, keys)) {
				return "node(s) had no available volume zone (volume " + volume.Name + " is in " + strings.TrimPrefix(keys[0], "topology.kubernetes.io/") + " " + places + ")"
			}
		}
	}
	if translated, err := storage.Translate(volume); err != nil || !storage.Reaches(translated, node) {
		return "node(s) didn't match PersistentVolume's node affinity"
	}
	return ""
}

// hasRoom asks the capacity that a claim's driver publishes, if it publishes any.
func (s *stock) hasRoom(w waiter, node *corev1.Node) bool {
	if driver, err := s.drivers.Get(w.class.Provisioner); err != nil || !ptr.Deref(driver.Spec.StorageCapacity, false) {
		return true
	}
	all, _ := s.capacities.List(labels.Everything()) // a cache does not fail
	return slices.ContainsFunc(all, func(c *storagev1.CSIStorageCapacity) bool {
		largest := cmp.Or(c.MaximumVolumeSize, c.Capacity)
		if c.StorageClassName != w.class.Name || largest == nil || largest.Cmp(*w.Spec.Resources.Requests.Storage()) < 0 {
			return false
		}
		where, err := metav1.LabelSelectorAsSelector(c.NodeTopology)
		return err == nil && where.Matches(labels.Set(node.Labels))
	})
}

// A disk is a driver's volume. One that is yet to be made has its claim for a handle,
// and an inline one, which is never attached, has none.
type disk struct{ driver, handle string }

type disks map[disk]bool

func (d disks) addAll(more disks) { maps.Copy(d, more) }

func (d disks) add(volume *corev1.PersistentVolume, err error) {
	if err == nil {
		volume, err = storage.Translate(volume)
	}
	if err == nil && volume.Spec.CSI != nil && volume.Spec.CSI.Driver != storage.NodeDisk {
		d[disk{volume.Spec.CSI.Driver, volume.Spec.CSI.VolumeHandle}] = true
	}
}

func (s *stock) disksOf(pod *corev1.Pod) disks {
	found := disks{}
	for i := range pod.Spec.Volumes {
		if v := &pod.Spec.Volumes[i]; storage.Migrated(v) {
			found.add(storage.TranslateInline(pod, v))
		} else if v.CSI != nil {
			found[disk{driver: v.CSI.Driver}] = true
		}
	}
	for _, name := range storage.ClaimNames(pod) {
		claim, err := s.claims.PersistentVolumeClaims(pod.Namespace).Get(name)
		if err != nil {
			continue
		}
		if claim.Spec.VolumeName != "" {
			found.add(s.volumes.Get(claim.Spec.VolumeName))
		} else if class, err := s.classes.Get(helpers.GetPersistentVolumeClaimClass(claim)); err == nil && class.Provisioner != storage.NodeDisk {
			found[disk{cmp.Or(storage.DriverFor(class.Provisioner), class.Provisioner), keyOf(claim)}] = true
		}
	}
	return found
}

// disksOn returns what a node's pods use, and what is still attached to it.
func (s *stock) disksOn(node string) disks {
	if s.counted[node] == nil {
		found := disks{}
		for _, pod := range bynode.Pods(s.pods, node) {
			if !podstate.Finished(pod) {
				found.addAll(s.disksOf(pod))
			}
		}
		for _, a := range bynode.Attachments(s.attachments, node) {
			if name := a.Spec.Source.PersistentVolumeName; name != nil {
				found.add(s.volumes.Get(*name))
			}
		}
		s.counted[node] = found
	}
	return s.counted[node]
}

// overLimit says why a node's drivers cannot take the pod's volumes, if they cannot.
func (o *order) overLimit(node *corev1.Node) string {
	var installed []storagev1.CSINodeDriver
	if csiNode, err := o.csiNodes.Get(node.Name); err == nil {
		installed = csiNode.Spec.Drivers
	}
	for _, need := range slices.SortedFunc(maps.Keys(o.disks), func(a, b disk) int { return cmp.Compare(a.driver, b.driver) }) {
		i := slices.IndexFunc(installed, func(d storagev1.CSINodeDriver) bool { return d.Name == need.driver })
		if i < 0 {
			if driver, err := o.drivers.Get(need.driver); err == nil && ptr.Deref(driver.Spec.PreventPodSchedulingIfMissing, false) {
				return "node(s) did not have the CSI driver " + need.driver
			}
			continue
		}
		limit := installed[i].Allocatable
		if limit == nil || limit.Count == nil || need.handle == "" || o.disksOn(node.Name)[need] {
			continue
		}
		all := maps.Clone(o.disksOn(node.Name))
		all.addAll(o.disks)
		maps.DeleteFunc(all, func(d disk, _ bool) bool { return d.driver != need.driver || d.handle == "" })
		if len(all) > int(*limit.Count) {
			return "node(s) exceed max volume count"
		}
	}
	return ""
}
