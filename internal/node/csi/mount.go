package csi

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/atomicfile"
	"cluster.local/proa/internal/storage"
)

const (
	// Patience bounds what is done for one volume at a time. A driver may have a disk to format.
	Patience = 2 * time.Minute
	// attachPatience is how long a pod waits for an attachment before it says so.
	attachPatience = 15 * time.Second
)

// Mounted is a volume that its driver has published.
type Mounted struct {
	Path string
	// NeedsOwner means that the caller gives the files to the pod's fsGroup.
	NeedsOwner bool
	// Labelled means that the files have the request's SELinux label.
	Labelled bool
	// Republish means that the driver wants Mount to be repeated now and then.
	Republish bool
}

func target(dir string) string { return filepath.Join(dir, "mount") }

// begin finds out how a request's driver wants to be called, and whether it attaches.
func (m *Manager) begin(ctx context.Context, r Request) (c call, attaches bool, err error) {
	name := r.Volume.Spec.CSI.Driver
	c.Request = r
	if c.driver, err = m.driver(name); err != nil {
		return c, false, err
	}
	object, err := m.Client.StorageV1().CSIDrivers().Get(ctx, name, metav1.GetOptions{})
	mode, allowed := storagev1.VolumeLifecyclePersistent, []storagev1.VolumeLifecycleMode{storagev1.VolumeLifecyclePersistent}
	switch {
	case apierrors.IsNotFound(err):
		object = nil
	case err != nil:
		return c, false, err
	default:
		c.wishes, allowed = object.Spec, object.Spec.VolumeLifecycleModes
	}
	if r.Inline {
		mode = storagev1.VolumeLifecycleEphemeral
	}
	if !slices.Contains(allowed, mode) {
		return c, false, fmt.Errorf("the CSI driver %s has no CSIDriver with %s among its volumeLifecycleModes", name, mode)
	}
	return c, !r.Inline && storage.NeedsAttaching(name, object), nil
}

// Mount has a volume attached, staged and published, as far as its driver does these.
func (m *Manager) Mount(ctx context.Context, r Request) (Mounted, error) {
	c, attaches, err := m.begin(ctx, r)
	if err != nil {
		return Mounted{}, err
	}
	p, known := m.publication(r.Dir)
	if !known || !p.recorded {
		p = publication{Driver: c.name, Handle: c.source().VolumeHandle, Attached: attaches, Label: c.label()}
		if c.can[spec.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME] && !r.Inline {
			p.Staging = filepath.Join(m.RootDir, "plugins/kubernetes.io/csi", c.name, fmt.Sprintf("%x", sha256.Sum256([]byte(p.Handle))), "globalmount")
		}
		m.note(r.Dir, p)
	}
	var published map[string]string // what the attacher was told
	if p.Attached {
		if published, err = m.awaitAttachment(ctx, p); err != nil {
			return Mounted{}, err
		}
	}
	release, err := m.hold(ctx, p.volume())
	if err != nil {
		return Mounted{}, err
	}
	defer release()
	if err := m.record(r.Dir, p); err != nil {
		return Mounted{}, err
	}
	if err := m.stage(ctx, c, p, published); err != nil {
		return Mounted{}, err
	}
	m.growStaged(ctx, c)
	request := &spec.NodePublishVolumeRequest{
		VolumeId: p.Handle, PublishContext: published, StagingTargetPath: p.Staging, TargetPath: target(r.Dir),
		VolumeCapability: c.capability(), Readonly: r.ReadOnly, VolumeContext: c.attributes(),
	}
	if request.Secrets, err = m.secret(ctx, c.source().NodePublishSecretRef); err != nil {
		return Mounted{}, err
	}
	if err := m.addTokens(ctx, c, request); err != nil {
		return Mounted{}, err
	}
	_, err = c.NodePublishVolume(ctx, request)
	return Mounted{target(r.Dir), c.needsOwner(), c.label() != "", ptr.Deref(c.wishes.RequiresRepublish, false)}, c.failed("NodePublishVolume", err)
}

// awaitAttachment returns once the Node has said, in one version, that the volume is in use and attached.
func (m *Manager) awaitAttachment(ctx context.Context, p publication) (publishContext map[string]string, err error) {
	listed := func(node *corev1.Node) bool {
		return node != nil && slices.ContainsFunc(node.Status.VolumesAttached, func(v corev1.AttachedVolume) bool { return v.Name == p.volume() })
	}
	name := storage.AttachmentName(p.Driver, p.Handle, m.NodeName)
	for limit, reported := time.After(attachPatience), false; ; {
		m.mu.Lock()
		changed := m.nodeChanged
		m.mu.Unlock()
		if !reported || listed(m.Node()) {
			node, err := m.Report(ctx)
			if err != nil {
				return nil, fmt.Errorf("report the volume as in use: %w", err)
			}
			if reported = true; listed(node) {
				break
			}
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-limit:
			return nil, fmt.Errorf("the CSI driver %s has not attached the volume %s yet; see the VolumeAttachment %s", p.Driver, p.Handle, name)
		}
	}
	attachment, err := m.Client.StorageV1().VolumeAttachments().Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	} else if !attachment.Status.Attached || attachment.DeletionTimestamp != nil {
		return nil, fmt.Errorf("the volume %s is being detached; see the VolumeAttachment %s", p.Handle, name)
	}
	return attachment.Status.AttachmentMetadata, nil
}

func (m *Manager) record(dir string, p publication) error {
	if p.recorded {
		return nil
	}
	for _, other := range m.sharers(dir, p) {
		if other.Label != p.Label {
			return errors.New("another pod on this node has the volume mounted with another SELinux label; give both the same level, or seLinuxChangePolicy: Recursive")
		}
	}
	data, err := json.Marshal(p)
	if err = errors.Join(err, os.MkdirAll(dir, 0o750)); err != nil {
		return err
	}
	if err := atomicfile.Write(filepath.Join(dir, recordFile), data, 0o600); err != nil {
		return err
	}
	p.recorded = true
	m.note(dir, p)
	return nil
}

func (m *Manager) stage(ctx context.Context, c call, p publication, published map[string]string) error {
	if p.Staging == "" {
		return nil
	}
	secrets, err := m.secret(ctx, c.source().NodeStageSecretRef)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(p.Staging, 0o750); err != nil {
		return err
	}
	_, err = c.NodeStageVolume(ctx, &spec.NodeStageVolumeRequest{
		VolumeId: p.Handle, PublishContext: published, StagingTargetPath: p.Staging,
		VolumeCapability: c.capability(), Secrets: secrets, VolumeContext: c.source().VolumeAttributes,
	})
	return c.failed("NodeStageVolume", err)
}

// UnmountAll undoes every Mount below a pod's folder, also one that failed halfway.
func (m *Manager) UnmountAll(ctx context.Context, podDir string) (err error) {
	var dirs []string
	m.mu.Lock()
	for dir := range m.publications {
		if strings.HasPrefix(dir, podDir+"/") {
			dirs = append(dirs, dir)
		}
	}
	m.mu.Unlock()
	for _, dir := range dirs {
		err = errors.Join(err, m.unmount(ctx, dir))
	}
	return err
}

func (m *Manager) unmount(ctx context.Context, dir string) error {
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	p, _ := m.publication(dir)
	if p.recorded {
		release, err := m.hold(ctx, p.volume())
		if err != nil {
			return err
		}
		defer release()
		if err := m.undo(ctx, dir, p); err != nil {
			return err
		}
	}
	m.mu.Lock()
	delete(m.publications, dir)
	m.mu.Unlock()
	m.Released()
	return nil
}

func (m *Manager) undo(ctx context.Context, dir string, p publication) error {
	d, err := m.driver(p.Driver)
	if err != nil {
		return err
	}
	if _, err := d.NodeUnpublishVolume(ctx, &spec.NodeUnpublishVolumeRequest{VolumeId: p.Handle, TargetPath: target(dir)}); !undone(err, target(dir)) {
		return d.failed("NodeUnpublishVolume", err)
	}
	if p.Staging != "" && len(m.sharers(dir, p)) == 0 {
		if _, err := d.NodeUnstageVolume(ctx, &spec.NodeUnstageVolumeRequest{VolumeId: p.Handle, StagingTargetPath: p.Staging}); !undone(err, p.Staging) {
			return d.failed("NodeUnstageVolume", err)
		}
		os.Remove(p.Staging) // Only if it is empty: what a driver has left there may be data.
		os.Remove(filepath.Dir(p.Staging))
	}
	if err := os.Remove(filepath.Join(dir, recordFile)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// undone also accepts that the driver knows no such volume, if the path holds nothing and is no mount.
// A pod whose volume never existed could otherwise not be deleted.
func undone(answer error, path string) bool {
	if status.Code(answer) != codes.NotFound {
		return answer == nil
	}
	err := os.Remove(path)
	return err == nil || errors.Is(err, fs.ErrNotExist)
}
