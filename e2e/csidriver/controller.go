package main

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

func (*driver) ControllerGetCapabilities(context.Context, *csi.ControllerGetCapabilitiesRequest) (*csi.ControllerGetCapabilitiesResponse, error) {
	answer := &csi.ControllerGetCapabilitiesResponse{}
	for _, kind := range []csi.ControllerServiceCapability_RPC_Type{
		csi.ControllerServiceCapability_RPC_CREATE_DELETE_VOLUME, csi.ControllerServiceCapability_RPC_PUBLISH_UNPUBLISH_VOLUME, csi.ControllerServiceCapability_RPC_EXPAND_VOLUME,
	} {
		answer.Capabilities = append(answer.Capabilities, &csi.ControllerServiceCapability{Type: &csi.ControllerServiceCapability_Rpc{Rpc: &csi.ControllerServiceCapability_RPC{Type: kind}}})
	}
	return answer, nil
}

func (d *driver) CreateVolume(ctx context.Context, r *csi.CreateVolumeRequest) (*csi.CreateVolumeResponse, error) {
	if err := require(r.Name != "", len(r.VolumeCapabilities) > 0); err != nil {
		return nil, err
	}
	id, size := fmt.Sprintf("vol-%.8x", sha256.Sum256([]byte(r.Name))), cmp.Or(r.CapacityRange.GetRequiredBytes(), 1<<20)
	if err := os.MkdirAll(filepath.Join(d.volumeDir(id), "data"), 0o755); err != nil {
		return nil, err
	}
	return &csi.CreateVolumeResponse{Volume: &csi.Volume{VolumeId: id, CapacityBytes: size}}, d.change(ctx, "CreateVolume", id, "", func(k *disk) error {
		if k.Size != 0 && k.Size != size {
			return status.Error(codes.AlreadyExists, "it has another size")
		}
		k.Size = size
		return nil
	})
}

func (d *driver) DeleteVolume(ctx context.Context, r *csi.DeleteVolumeRequest) (*csi.DeleteVolumeResponse, error) {
	if err := require(r.VolumeId != ""); err != nil {
		return nil, err
	}
	return &csi.DeleteVolumeResponse{}, ignoreNotFound(d.change(ctx, "DeleteVolume", r.VolumeId, "", func(k *disk) error {
		if len(k.Attached) > 0 {
			return status.Error(codes.FailedPrecondition, "it is attached")
		}
		k.deleted = true
		return nil
	}))
}

func (d *driver) ControllerPublishVolume(ctx context.Context, r *csi.ControllerPublishVolumeRequest) (*csi.ControllerPublishVolumeResponse, error) {
	if err := require(r.VolumeId != "", r.NodeId != "", r.VolumeCapability != nil); err != nil {
		return nil, err
	} else if _, err := os.Stat(filepath.Join(d.dir, "nodes", r.NodeId)); err != nil {
		return nil, status.Errorf(codes.NotFound, "there is no node %s", r.NodeId)
	}
	shared := r.VolumeCapability.AccessMode.GetMode() == csi.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER
	answer := &csi.ControllerPublishVolumeResponse{PublishContext: map[string]string{"node": r.NodeId}}
	return answer, d.change(ctx, "ControllerPublishVolume", r.VolumeId, r.NodeId, func(k *disk) error {
		for node := range k.Attached {
			if node != r.NodeId && !shared {
				return d.fault("attach to " + r.NodeId + " while attached to " + node)
			}
		}
		k.Attached[r.NodeId] = shared
		return nil
	})
}

func (d *driver) ControllerUnpublishVolume(ctx context.Context, r *csi.ControllerUnpublishVolumeRequest) (*csi.ControllerUnpublishVolumeResponse, error) {
	if err := require(r.VolumeId != ""); err != nil {
		return nil, err
	}
	return &csi.ControllerUnpublishVolumeResponse{}, ignoreNotFound(d.change(ctx, "ControllerUnpublishVolume", r.VolumeId, r.NodeId, func(k *disk) error {
		if k.Staged[r.NodeId] != "" { // A real disk goes all the same.
			d.write("faults", "detach from "+r.NodeId+" while mounted")
		}
		delete(k.Attached, r.NodeId)
		return nil
	}))
}

func (d *driver) ControllerExpandVolume(ctx context.Context, r *csi.ControllerExpandVolumeRequest) (*csi.ControllerExpandVolumeResponse, error) {
	if err := require(r.VolumeId != "", r.CapacityRange != nil); err != nil {
		return nil, err
	}
	answer := &csi.ControllerExpandVolumeResponse{NodeExpansionRequired: true}
	return answer, d.change(ctx, "ControllerExpandVolume", r.VolumeId, "", func(k *disk) error {
		k.Size = max(k.Size, r.CapacityRange.RequiredBytes)
		answer.CapacityBytes = k.Size
		return nil
	})
}

func (d *driver) ValidateVolumeCapabilities(_ context.Context, r *csi.ValidateVolumeCapabilitiesRequest) (*csi.ValidateVolumeCapabilitiesResponse, error) {
	if err := require(r.VolumeId != "", len(r.VolumeCapabilities) > 0); err != nil {
		return nil, err
	}
	confirmed := &csi.ValidateVolumeCapabilitiesResponse_Confirmed{VolumeCapabilities: r.VolumeCapabilities}
	return &csi.ValidateVolumeCapabilitiesResponse{Confirmed: confirmed}, d.open(r.VolumeId, func(*disk) error { return nil })
}
