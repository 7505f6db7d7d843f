package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// NodeGetInfo puts each node in a zone of its own name, with room for three volumes.
func (d *driver) NodeGetInfo(context.Context, *csi.NodeGetInfoRequest) (*csi.NodeGetInfoResponse, error) {
	return &csi.NodeGetInfoResponse{
		NodeId: d.node, MaxVolumesPerNode: 3, AccessibleTopology: &csi.Topology{Segments: map[string]string{"topology." + d.name + "/zone": d.node}},
	}, nil
}

func (*driver) NodeGetCapabilities(context.Context, *csi.NodeGetCapabilitiesRequest) (*csi.NodeGetCapabilitiesResponse, error) {
	answer := &csi.NodeGetCapabilitiesResponse{}
	for _, kind := range []csi.NodeServiceCapability_RPC_Type{
		csi.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME, csi.NodeServiceCapability_RPC_EXPAND_VOLUME, csi.NodeServiceCapability_RPC_GET_VOLUME_STATS,
	} {
		answer.Capabilities = append(answer.Capabilities, &csi.NodeServiceCapability{Type: &csi.NodeServiceCapability_Rpc{Rpc: &csi.NodeServiceCapability_RPC{Type: kind}}})
	}
	return answer, nil
}

func mounted(path string) bool {
	var stat unix.Statx_t
	return unix.Statx(unix.AT_FDCWD, path, 0, 0, &stat) == nil && stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0
}

func bind(source, target string) error {
	if mounted(target) {
		return nil
	}
	return errors.Join(os.MkdirAll(target, 0o755), unix.Mount(source, target, "", unix.MS_BIND, ""))
}

func unbind(target string) error {
	if !mounted(target) {
		return nil
	}
	return unix.Unmount(target, 0)
}

// attachLoop returns a device that goes when it is closed, so that a failed test leaves none behind.
func attachLoop(k *disk) (*os.File, error) {
	image, err := os.OpenFile(filepath.Join(k.data(), "image"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	defer image.Close()
	control, err := os.Open("/dev/loop-control")
	if err = errors.Join(err, image.Truncate(k.Size)); err != nil {
		return nil, err
	}
	defer control.Close()
	number, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
	if err != nil {
		return nil, err
	}
	path := fmt.Sprint("/dev/loop", number)
	_ = unix.Mknod(path, unix.S_IFBLK|0o600, int(unix.Mkdev(7, uint32(number)))) // if it is newer than this container
	device, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	if err := unix.IoctlLoopConfigure(int(device.Fd()), &unix.LoopConfig{Fd: uint32(image.Fd()), Info: unix.LoopInfo64{Flags: unix.LO_FLAGS_AUTOCLEAR}}); err != nil {
		device.Close()
		return nil, err // another has taken it, and the caller will try again
	}
	return device, nil
}

func (d *driver) NodeStageVolume(ctx context.Context, r *csi.NodeStageVolumeRequest) (*csi.NodeStageVolumeResponse, error) {
	if err := require(r.VolumeId != "", r.StagingTargetPath != "", r.VolumeCapability != nil); err != nil {
		return nil, err
	}
	mount := r.VolumeCapability.GetMount()
	details := fmt.Sprint("fsType=", mount.GetFsType(), " flags=", mount.GetMountFlags(), " secrets=", r.Secrets)
	return &csi.NodeStageVolumeResponse{}, d.change(ctx, "NodeStageVolume", r.VolumeId, details, func(k *disk) (err error) {
		if _, attached := k.Attached[d.node]; !attached || r.PublishContext["node"] != d.node {
			return d.fault("stage while not attached")
		}
		if k.Staged[d.node] = r.StagingTargetPath; mount != nil {
			return bind(k.data(), r.StagingTargetPath)
		} else if d.loops[r.VolumeId] == nil {
			d.loops[r.VolumeId], err = attachLoop(k)
		}
		return err
	})
}

func (d *driver) NodeUnstageVolume(ctx context.Context, r *csi.NodeUnstageVolumeRequest) (*csi.NodeUnstageVolumeResponse, error) {
	if err := require(r.VolumeId != "", r.StagingTargetPath != ""); err != nil {
		return nil, err
	}
	return &csi.NodeUnstageVolumeResponse{}, d.change(ctx, "NodeUnstageVolume", r.VolumeId, "", func(k *disk) error {
		if slices.Contains(slices.Collect(maps.Values(k.Published)), d.node) {
			return d.fault("unstage while published")
		}
		if table, _ := os.ReadFile("/proc/self/mountinfo"); strings.Contains(string(table), r.VolumeId+"/data/") {
			return d.fault("unstage while a part of it is mounted")
		}
		delete(k.Staged, d.node)
		d.loops[r.VolumeId].Close()
		delete(d.loops, r.VolumeId)
		return unbind(r.StagingTargetPath)
	})
}

// NodePublishVolume makes an inline volume, whose files are its attributes and secrets.
func (d *driver) NodePublishVolume(ctx context.Context, r *csi.NodePublishVolumeRequest) (*csi.NodePublishVolumeResponse, error) {
	if err := require(r.VolumeId != "", r.TargetPath != "", r.VolumeCapability != nil); err != nil {
		return nil, err
	}
	inline := r.VolumeContext["csi.storage.k8s.io/ephemeral"] == "true"
	if inline {
		data := filepath.Join(d.volumeDir(r.VolumeId), "data")
		err := os.MkdirAll(data, 0o755)
		for _, files := range []map[string]string{r.VolumeContext, r.Secrets} {
			for key, value := range files {
				err = errors.Join(err, os.WriteFile(filepath.Join(data, filepath.Base(key)), []byte(value+"\n"), 0o644))
			}
		}
		if err != nil {
			return nil, err
		}
	}
	_, token := r.VolumeContext["csi.storage.k8s.io/serviceAccount.tokens"]
	details := fmt.Sprint("pod=", r.VolumeContext["csi.storage.k8s.io/pod.name"], " readOnly=", r.Readonly, " token=", token)
	return &csi.NodePublishVolumeResponse{}, d.change(ctx, "NodePublishVolume", r.VolumeId, details, func(k *disk) error {
		k.Published[d.node+r.TargetPath] = d.node
		var device unix.Stat_t
		switch {
		case inline:
			return bind(k.data(), r.TargetPath)
		case k.Staged[d.node] != r.StagingTargetPath || r.StagingTargetPath == "":
			return d.fault("publish while not staged")
		case r.VolumeCapability.GetBlock() == nil:
			return bind(r.StagingTargetPath, r.TargetPath)
		}
		os.Remove(r.TargetPath)
		return errors.Join(unix.Fstat(int(d.loops[r.VolumeId].Fd()), &device), unix.Mknod(r.TargetPath, device.Mode, int(device.Rdev)))
	})
}

func (d *driver) NodeUnpublishVolume(ctx context.Context, r *csi.NodeUnpublishVolumeRequest) (*csi.NodeUnpublishVolumeResponse, error) {
	if err := require(r.VolumeId != "", r.TargetPath != ""); err != nil {
		return nil, err
	}
	inline := strings.HasPrefix(r.VolumeId, "csi-")
	err := d.change(ctx, "NodeUnpublishVolume", r.VolumeId, "", func(k *disk) error {
		delete(k.Published, d.node+r.TargetPath)
		k.deleted = inline
		err := unbind(r.TargetPath)
		os.Remove(r.TargetPath)
		return err
	})
	if inline {
		err = ignoreNotFound(err)
	}
	return &csi.NodeUnpublishVolumeResponse{}, err
}

func (d *driver) has(k *disk, path string) error {
	if k.Published[d.node+path] == "" && k.Staged[d.node] != path {
		return status.Errorf(codes.NotFound, "the volume is not at %s", path)
	}
	return nil
}

func (d *driver) NodeExpandVolume(ctx context.Context, r *csi.NodeExpandVolumeRequest) (*csi.NodeExpandVolumeResponse, error) {
	if err := require(r.VolumeId != "", r.VolumePath != ""); err != nil {
		return nil, err
	}
	size := r.CapacityRange.GetRequiredBytes()
	return &csi.NodeExpandVolumeResponse{CapacityBytes: size}, d.change(ctx, "NodeExpandVolume", r.VolumeId, fmt.Sprint(size), func(k *disk) error {
		loop := d.loops[r.VolumeId]
		if err := d.has(k, r.VolumePath); err != nil || loop == nil {
			return err
		}
		return errors.Join(os.Truncate(filepath.Join(k.data(), "image"), k.Size), unix.IoctlSetInt(int(loop.Fd()), unix.LOOP_SET_CAPACITY, 0))
	})
}

func (d *driver) NodeGetVolumeStats(_ context.Context, r *csi.NodeGetVolumeStatsRequest) (*csi.NodeGetVolumeStatsResponse, error) {
	if err := require(r.VolumeId != "", r.VolumePath != ""); err != nil {
		return nil, err
	}
	usage := &csi.VolumeUsage{Unit: csi.VolumeUsage_BYTES}
	return &csi.NodeGetVolumeStatsResponse{Usage: []*csi.VolumeUsage{usage}}, d.open(r.VolumeId, func(k *disk) error {
		files, err := os.ReadDir(k.data())
		for _, file := range files {
			if info, err := file.Info(); err == nil {
				usage.Used += info.Size()
			}
		}
		usage.Total, usage.Available = k.Size, max(k.Size-usage.Used, 0)
		return cmp.Or(d.has(k, r.VolumePath), err)
	})
}
