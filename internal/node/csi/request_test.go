package csi

import (
	"fmt"
	"testing"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
)

func TestWhatADriverIsAskedAndWhatIsLeftToTheNode(t *testing.T) {
	policy := func(p storagev1.FSGroupPolicy) func(*call) { return func(c *call) { c.wishes.FSGroupPolicy = &p } }
	mode := func(m corev1.PersistentVolumeAccessMode) func(*call) {
		return func(c *call) { c.Volume.Spec.AccessModes[0] = m }
	}
	can := func(what spec.NodeServiceCapability_RPC_Type) func(*call) {
		return func(c *call) { c.can[what] = true }
	}
	for want, changes := range map[string][]func(*call){
		"SINGLE_NODE_WRITER [] group= owner=true":            nil,
		"SINGLE_NODE_WRITER [] group= owner=false":           {policy(storagev1.NoneFSGroupPolicy)},
		"MULTI_NODE_MULTI_WRITER [] group= owner=false":      {mode(corev1.ReadWriteMany)},
		"MULTI_NODE_MULTI_WRITER [] group= owner=true":       {mode(corev1.ReadWriteMany), policy(storagev1.FileFSGroupPolicy)},
		"MULTI_NODE_READER_ONLY [] group= owner=false":       {mode(corev1.ReadOnlyMany)},
		"SINGLE_NODE_WRITER [] group=7 owner=false":          {can(spec.NodeServiceCapability_RPC_VOLUME_MOUNT_GROUP)},
		"SINGLE_NODE_MULTI_WRITER [] group= owner=false":     {can(spec.NodeServiceCapability_RPC_SINGLE_NODE_MULTI_WRITER), func(c *call) { c.source().FSType = "" }},
		"SINGLE_NODE_SINGLE_WRITER [] group= owner=true":     {can(spec.NodeServiceCapability_RPC_SINGLE_NODE_MULTI_WRITER), mode(corev1.ReadWriteOncePod)},
		`SINGLE_NODE_WRITER [context="l"] group= owner=true`: {func(c *call) { c.wishes.SELinuxMount = new(true) }},
	} {
		pod := &corev1.Pod{Spec: corev1.PodSpec{SecurityContext: &corev1.PodSecurityContext{FSGroup: new(int64(7))}}}
		volume := Inline(pod, &corev1.Volume{VolumeSource: corev1.VolumeSource{CSI: &corev1.CSIVolumeSource{FSType: new("ext4")}}})
		c := call{Request: Request{Pod: pod, Volume: volume, Label: "l"}, driver: &driver{can: map[spec.NodeServiceCapability_RPC_Type]bool{}}}
		for _, change := range changes {
			change(&c)
		}
		asked := c.capability()
		if got := fmt.Sprintf("%s %v group=%s owner=%v", asked.AccessMode.Mode, asked.GetMount().MountFlags, asked.GetMount().VolumeMountGroup, c.needsOwner()); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
