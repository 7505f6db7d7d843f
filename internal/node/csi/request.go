package csi

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"unicode/utf8"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/node/podspec"
	"cluster.local/proa/internal/storage"
)

const (
	keyPrefix = "csi.storage.k8s.io/"
	tokensKey = keyPrefix + "serviceAccount.tokens"
)

// A Request is one volume of one pod.
type Request struct {
	Pod      *corev1.Pod
	Dir      string                   // the volume's own, in PodFolder
	Volume   *corev1.PersistentVolume // with a CSI source
	Inline   bool                     // made by Inline
	ReadOnly bool
	Growing  bool // its claim AwaitsGrowth
	// Label is the SELinux label that the whole volume may be mounted with, if any.
	Label string
}

// Inline returns the volume that stands for a pod's inline CSI volume.
func Inline(pod *corev1.Pod, v *corev1.Volume) *corev1.PersistentVolume {
	source := &corev1.CSIPersistentVolumeSource{
		Driver: v.CSI.Driver, VolumeHandle: fmt.Sprintf("csi-%x", sha256.Sum256([]byte(string(pod.UID)+v.Name))),
		ReadOnly: ptr.Deref(v.CSI.ReadOnly, false), FSType: ptr.Deref(v.CSI.FSType, ""), VolumeAttributes: v.CSI.VolumeAttributes,
	}
	if ref := v.CSI.NodePublishSecretRef; ref != nil {
		source.NodePublishSecretRef = &corev1.SecretReference{Namespace: pod.Namespace, Name: ref.Name}
	}
	return &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: v.Name}, Spec: corev1.PersistentVolumeSpec{
		PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: source}, AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
	}}
}

// A call is a request, with what the node knows of its driver.
type call struct {
	Request
	*driver
	wishes storagev1.CSIDriverSpec // empty if there is no CSIDriver
}

func (c call) source() *corev1.CSIPersistentVolumeSource { return c.Volume.Spec.CSI }

// label is the SELinux label that the volume is mounted with, or "".
func (c call) label() string {
	if ptr.Deref(c.wishes.SELinuxMount, false) && !storage.IsBlock(c.Volume.Spec.VolumeMode) {
		return c.Label
	}
	return ""
}

func (c call) capability() *spec.VolumeCapability {
	mode, fine := spec.VolumeCapability_AccessMode_SINGLE_NODE_WRITER, c.can[spec.NodeServiceCapability_RPC_SINGLE_NODE_MULTI_WRITER]
	switch modes := c.Volume.Spec.AccessModes; {
	case slices.Contains(modes, corev1.ReadWriteMany):
		mode = spec.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER
	case slices.Equal(modes, []corev1.PersistentVolumeAccessMode{corev1.ReadOnlyMany}):
		mode = spec.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY
	case fine && slices.Contains(modes, corev1.ReadWriteOncePod):
		mode = spec.VolumeCapability_AccessMode_SINGLE_NODE_SINGLE_WRITER
	case fine:
		mode = spec.VolumeCapability_AccessMode_SINGLE_NODE_MULTI_WRITER
	}
	capability := &spec.VolumeCapability{AccessMode: &spec.VolumeCapability_AccessMode{Mode: mode}}
	if storage.IsBlock(c.Volume.Spec.VolumeMode) {
		capability.AccessType = &spec.VolumeCapability_Block{Block: &spec.VolumeCapability_BlockVolume{}}
		return capability
	}
	mount := &spec.VolumeCapability_MountVolume{FsType: c.source().FSType, MountFlags: slices.Clone(c.Volume.Spec.MountOptions)}
	if label := c.label(); label != "" {
		mount.MountFlags = append(mount.MountFlags, `context="`+label+`"`)
	}
	if group := cmp.Or(c.Pod.Spec.SecurityContext, &corev1.PodSecurityContext{}).FSGroup; group != nil && c.can[spec.NodeServiceCapability_RPC_VOLUME_MOUNT_GROUP] {
		mount.VolumeMountGroup = strconv.FormatInt(*group, 10)
	}
	capability.AccessType = &spec.VolumeCapability_Mount{Mount: mount}
	return capability
}

// needsOwner tells whether it falls to the node to give the files to the pod's fsGroup.
func (c call) needsOwner() bool {
	if c.ReadOnly || storage.IsBlock(c.Volume.Spec.VolumeMode) || c.can[spec.NodeServiceCapability_RPC_VOLUME_MOUNT_GROUP] {
		return false
	}
	switch ptr.Deref(c.wishes.FSGroupPolicy, "") {
	case storagev1.FileFSGroupPolicy:
		return true
	case storagev1.NoneFSGroupPolicy:
		return false
	}
	modes := c.Volume.Spec.AccessModes
	return c.source().FSType != "" && (slices.Contains(modes, corev1.ReadWriteOnce) || slices.Contains(modes, corev1.ReadWriteOncePod))
}

// attributes returns what the driver is told when it publishes. What the node vouches for cannot be written by a pod.
func (c call) attributes() map[string]string {
	attributes := map[string]string{}
	maps.Copy(attributes, c.source().VolumeAttributes)
	for key, value := range map[string]string{
		"pod.name": c.Pod.Name, "pod.namespace": c.Pod.Namespace, "pod.uid": string(c.Pod.UID),
		"serviceAccount.name": c.Pod.Spec.ServiceAccountName, "ephemeral": strconv.FormatBool(c.Inline),
	} {
		if ptr.Deref(c.wishes.PodInfoOnMount, false) {
			attributes[keyPrefix+key] = value
		} else if c.Inline {
			delete(attributes, keyPrefix+key)
		}
	}
	return attributes
}

func (m *Manager) secret(ctx context.Context, ref *corev1.SecretReference) (map[string]string, error) {
	values := map[string]string{}
	if ref == nil {
		return values, nil
	}
	secret, err := m.Client.CoreV1().Secrets(ref.Namespace).Get(ctx, ref.Name, metav1.GetOptions{})
	if err != nil {
		return nil, fmt.Errorf("read the volume's secret: %w", err)
	}
	for key, value := range secret.Data {
		if !utf8.Valid(value) {
			return nil, fmt.Errorf("the key %s of the Secret %s/%s is not text, which CSI requires", key, ref.Namespace, ref.Name)
		}
		values[key] = string(value)
	}
	return values, nil
}

// addTokens gives the driver the pod's tokens that it has asked for.
func (m *Manager) addTokens(ctx context.Context, c call, request *spec.NodePublishVolumeRequest) error {
	if len(c.wishes.TokenRequests) == 0 {
		return nil
	}
	tokens := map[string]authenticationv1.TokenRequestStatus{}
	for _, wish := range c.wishes.TokenRequests {
		ask := podspec.TokenRequest(c.Pod, wish.Audience, wish.ExpirationSeconds)
		issued, err := m.Client.CoreV1().ServiceAccounts(c.Pod.Namespace).CreateToken(ctx, c.Pod.Spec.ServiceAccountName, ask, metav1.CreateOptions{})
		if err != nil {
			return fmt.Errorf("request a token for the driver: %w", err)
		}
		tokens[wish.Audience] = issued.Status
	}
	text, err := json.Marshal(tokens)
	if ptr.Deref(c.wishes.ServiceAccountTokenInSecrets, false) {
		request.Secrets[tokensKey] = string(text)
	} else {
		request.VolumeContext[tokensKey] = string(text)
	}
	return err
}
