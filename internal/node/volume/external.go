package volume

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"cluster.local/proa/internal/node/csi"
	"cluster.local/proa/internal/node/nodedisk"
	"cluster.local/proa/internal/node/wire"
	"cluster.local/proa/internal/storage"
)

// republishEvery is the pace for drivers that renew what they have published.
const republishEvery = time.Minute

// External is what a manager needs for volumes that are kept elsewhere.
type External struct {
	Disk nodedisk.Folder
	CSI  *csi.Manager
	// Event reports to a pod's owner what does not keep the pod from running.
	Event func(pod *corev1.Pod, kind, reason, message string)
}

// A placement is an external volume that is ready for containers. It is kept in
// the pod's folder in memory, and so lasts just as long as the kernel's mounts.
type placement struct {
	Path                     string
	ReadOnly, Block, Relabel bool
	// Folder means that it shares its file system, and Driver is its folder in csi.PodFolder.
	Folder    bool
	Driver    string
	Republish bool
	// Mount means that Path is a mount point. Should it cease to be, the volume is not there.
	Mount bool
}

func (s *Set) placementFile(volume string) string {
	return filepath.Join(s.memory, "placements", volume)
}

func (s *Set) placement(volume string) (p placement, err error) {
	if p, err = wire.Load[placement](s.placementFile(volume)); err != nil {
		return p, fmt.Errorf("the volume %q is not mounted: %w", volume, err)
	}
	if p.Mount && !isMountPoint(p.Path) {
		err = fmt.Errorf("the volume %q is no longer mounted at %s", volume, p.Path)
	}
	return p, err
}

func (s *Set) storePlacement(volume string, p placement) error {
	path := s.placementFile(volume)
	p.Mount = !p.Folder && !p.Block && isMountPoint(p.Path)
	if err := os.MkdirAll(filepath.Dir(path), 0o750); err != nil {
		return err
	}
	return wire.Save(path, p)
}

// prepareExternal mounts a volume once, and afterwards does only what its driver or its claim asks for.
func (s *Set) prepareExternal(ctx context.Context, pod *corev1.Pod, v *corev1.Volume) error {
	p, err := s.placement(v.Name)
	placed := err == nil
	if placed && p.Driver == "" {
		return nil
	}
	r, claim, err := s.resolve(ctx, pod, v)
	if err != nil {
		return err
	}
	switch now := time.Now(); {
	case !placed:
		if p, err = s.place(ctx, r, v.Name); err != nil {
			return err
		}
		if err := s.storePlacement(v.Name, p); err != nil {
			return err
		}
		if p.Republish {
			s.renewals[v.Name] = now.Add(republishEvery)
		}
	case p.Republish && !now.Before(s.renewals[v.Name]):
		s.renewals[v.Name] = now.Add(republishEvery)
		if _, err := s.CSI.Mount(ctx, r); err != nil {
			return err
		}
	}
	if claim != nil && p.Driver != "" {
		s.follow(source{claims, claim.Namespace, claim.Name})
		s.grow(ctx, r, claim, v.Name)
	}
	return nil
}

// grow never fails the pod, which can run on the size that it has.
func (s *Set) grow(ctx context.Context, r csi.Request, claim *corev1.PersistentVolumeClaim, volume string) {
	key := volume + "/size"
	if delete(s.renewals, key); !csi.AwaitsGrowth(claim) {
		return
	}
	if err := s.CSI.Grow(ctx, r, claim); err != nil {
		if !errors.Is(err, csi.ErrInUse) {
			s.renewals[key] = time.Now().Add(10 * time.Second)
		}
		s.Event(r.Pod, corev1.EventTypeWarning, "VolumeResizeFailed", fmt.Sprintf("volume %q: %v", volume, err))
		return
	}
	s.Event(r.Pod, corev1.EventTypeNormal, "FileSystemResizeSuccessful", fmt.Sprintf("volume %q now has %s", volume, r.Volume.Spec.Capacity.Storage()))
}

// resolve finds the PersistentVolume behind a pod's volume, or makes one up. The claim is nil if there is none.
func (s *Set) resolve(ctx context.Context, pod *corev1.Pod, v *corev1.Volume) (r csi.Request, claim *corev1.PersistentVolumeClaim, err error) {
	r = csi.Request{Pod: pod, Inline: v.CSI != nil, Label: mountLabel(pod, v.Name, hasSELinux())}
	switch {
	case v.CSI != nil:
		r.Volume = csi.Inline(pod, v)
	case v.NFS != nil:
		r.Volume = &corev1.PersistentVolume{Spec: corev1.PersistentVolumeSpec{PersistentVolumeSource: corev1.PersistentVolumeSource{NFS: v.NFS}}}
	case storage.Migrated(v):
		r.Volume, err = storage.TranslateInline(pod, v)
	default:
		claim, r.Volume, err = s.boundVolume(ctx, pod, v)
	}
	if err != nil {
		return r, nil, err
	}
	spec := &r.Volume.Spec
	r.ReadOnly = v.PersistentVolumeClaim != nil && v.PersistentVolumeClaim.ReadOnly || spec.CSI != nil && spec.CSI.ReadOnly || spec.NFS != nil && spec.NFS.ReadOnly
	r.Dir, r.Growing = filepath.Join(s.disk, csi.PodFolder, v.Name), claim != nil && csi.AwaitsGrowth(claim)
	return r, claim, nil
}

func (s *Set) boundVolume(ctx context.Context, pod *corev1.Pod, v *corev1.Volume) (*corev1.PersistentVolumeClaim, *corev1.PersistentVolume, error) {
	name := storage.ClaimName(pod, v)
	claim, err := s.client.CoreV1().PersistentVolumeClaims(pod.Namespace).Get(ctx, name, metav1.GetOptions{})
	switch {
	case err != nil:
		return nil, nil, err
	case v.Ephemeral != nil && !metav1.IsControlledBy(claim, pod):
		return nil, nil, fmt.Errorf("the claim %s was not created for this pod", name)
	case claim.Spec.VolumeName == "":
		return nil, nil, fmt.Errorf("the claim %s is not bound; if its class waits for a pod, leave the pod's nodeName to the scheduler", name)
	}
	volume, err := s.client.CoreV1().PersistentVolumes().Get(ctx, claim.Spec.VolumeName, metav1.GetOptions{})
	if err != nil {
		return nil, nil, err
	} else if !storage.BoundTo(claim, volume) {
		return nil, nil, fmt.Errorf("the volume %s is not bound to the claim %s", volume.Name, name)
	}
	volume, err = storage.Translate(volume)
	return claim, volume, err
}

// place mounts a volume, whatever its type.
func (s *Set) place(ctx context.Context, r csi.Request, name string) (p placement, err error) {
	spec := &r.Volume.Spec
	p = placement{ReadOnly: r.ReadOnly, Block: storage.IsBlock(spec.VolumeMode)}
	if err := s.admit(ctx, r); err != nil {
		return p, err
	}
	owned := false // whether the files are given to the pod's fsGroup
	switch {
	case spec.CSI != nil && spec.CSI.Driver != storage.NodeDisk:
		var mounted csi.Mounted
		mounted, err = s.CSI.Mount(ctx, r)
		p.Path, p.Driver, p.Republish, p.Relabel, owned = mounted.Path, r.Dir, mounted.Republish, !mounted.Labelled, mounted.NeedsOwner
	case spec.Local != nil:
		p.Path, p.Folder, err = placeLocal(ctx, r, filepath.Join(s.disk, "volumes", "kubernetes.io~local-volume", name))
		p.Relabel, owned = true, true
	case spec.HostPath != nil:
		p.Path, p.Folder, err = spec.HostPath.Path, true, prepareHostPath(spec.HostPath)
	case p.Block:
		err = errors.New("this type of volume cannot be a raw block device")
	case spec.CSI != nil && r.Inline:
		err = fmt.Errorf("%s has no inline volumes; use an ephemeral volume or an emptyDir", storage.NodeDisk)
	case spec.CSI != nil:
		p.Path, err = s.Disk.Make(spec.CSI.VolumeHandle)
		p.Folder, p.Relabel, owned = true, true, true
	case spec.NFS != nil:
		p.Path = filepath.Join(s.disk, "volumes", "kubernetes.io~nfs", name)
		err = mountWithProgram(ctx, "nfs", nfsSource(spec.NFS), p.Path, r)
	default:
		err = fmt.Errorf("proa does not support the type of the volume %s; use a CSI driver", r.Volume.Name)
	}
	if p.Relabel = p.Relabel && !p.ReadOnly; err == nil && owned && !p.ReadOnly && !p.Block {
		err = giveToGroup(ctx, p.Path, r.Pod)
	}
	return p, err
}

// admit repeats what the scheduler checks, for a pod that has come without it.
func (s *Set) admit(ctx context.Context, r csi.Request) (err error) {
	if r.Volume.Spec.NodeAffinity != nil {
		node := s.CSI.Node()
		if node == nil || !storage.Reaches(r.Volume, node) { // A driver may have labelled it a moment ago.
			if node, err = s.client.CoreV1().Nodes().Get(ctx, r.Pod.Spec.NodeName, metav1.GetOptions{}); err != nil {
				return err
			}
		}
		if !storage.Reaches(r.Volume, node) {
			return fmt.Errorf("the node affinity of the volume %s does not match this node", r.Volume.Name)
		}
	}
	if !slices.Contains(r.Volume.Spec.AccessModes, corev1.ReadWriteOncePod) {
		return nil
	}
	s.choosingHolder.Lock()
	defer s.choosingHolder.Unlock()
	own := filepath.Join(s.memory, "holds", string(r.Volume.UID))
	holders, _ := filepath.Glob(filepath.Join(s.memoryDir, "*", "holds", string(r.Volume.UID))) // the pattern is sound
	if len(holders) > 0 && holders[0] != own {
		return fmt.Errorf("the volume %s is ReadWriteOncePod, and another pod has it", r.Volume.Name)
	}
	return os.MkdirAll(own, 0o750)
}

// Devices returns the raw block devices of a container. Prepare must have succeeded.
func (s *Set) Devices(c *corev1.Container) (devices []*cri.Device, err error) {
	for _, wanted := range c.VolumeDevices {
		p, err := s.placement(wanted.Name)
		if err != nil {
			return nil, err
		} else if !p.Block {
			return nil, fmt.Errorf("the volume %q has volumeMode Filesystem, so it belongs in volumeMounts", wanted.Name)
		} else if info, err := os.Stat(p.Path); err != nil || info.Mode().Type() != fs.ModeDevice {
			return nil, fmt.Errorf("the volume %q is not a block device at %s", wanted.Name, p.Path)
		}
		device := &cri.Device{HostPath: p.Path, ContainerPath: wanted.DevicePath, Permissions: "rwm"}
		if p.ReadOnly {
			device.Permissions = "r"
		}
		devices = append(devices, device)
	}
	return devices, nil
}
