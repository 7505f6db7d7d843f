package podspec

import (
	"cmp"
	"net"
	"path"
	"regexp"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/api/check"
)

// DefaultPersistentSource fills in what a PersistentVolume's source leaves out.
func DefaultPersistentSource(p *corev1.PersistentVolumeSource) {
	defaultStorage(&corev1.VolumeSource{HostPath: p.HostPath, AzureDisk: p.AzureDisk})
	if s := p.RBD; s != nil {
		defaultRBD(&s.RBDPool, &s.RadosUser, &s.Keyring)
	}
	if s := p.ISCSI; s != nil {
		s.ISCSIInterface = cmp.Or(s.ISCSIInterface, "default")
	}
	if s := p.ScaleIO; s != nil {
		s.StorageMode, s.FSType = cmp.Or(s.StorageMode, "ThinProvisioned"), cmp.Or(s.FSType, "xfs")
	}
}

func defaultStorage(v *corev1.VolumeSource) {
	if s := v.HostPath; s != nil {
		s.Type = cmp.Or(s.Type, new(corev1.HostPathUnset))
	}
	if s := v.RBD; s != nil {
		defaultRBD(&s.RBDPool, &s.RadosUser, &s.Keyring)
	}
	if s := v.ISCSI; s != nil {
		s.ISCSIInterface = cmp.Or(s.ISCSIInterface, "default")
	}
	if s := v.ScaleIO; s != nil {
		s.StorageMode, s.FSType = cmp.Or(s.StorageMode, "ThinProvisioned"), cmp.Or(s.FSType, "xfs")
	}
	if s := v.AzureDisk; s != nil {
		s.CachingMode, s.Kind = cmp.Or(s.CachingMode, new(corev1.AzureDataDiskCachingReadWrite)), cmp.Or(s.Kind, new(corev1.AzureSharedBlobDisk))
		s.FSType, s.ReadOnly = cmp.Or(s.FSType, new("ext4")), cmp.Or(s.ReadOnly, new(false))
	}
}

func defaultRBD(pool, user, keyring *string) {
	*pool, *user, *keyring = cmp.Or(*pool, "rbd"), cmp.Or(*user, "admin"), cmp.Or(*keyring, "/etc/ceph/keyring")
}

// ValidatePersistentSource checks the defaulted source of a PersistentVolume.
func ValidatePersistentSource(f check.Field, p *corev1.PersistentVolumeSource) {
	check.ExactlyOne(f, p, "volume type")
	validateStorage(f, inlineForm(p))
	if s := p.Local; s != nil {
		f.At("local", "path").Must(s.Path, check.NoBacksteps)
	}
	if s := p.Glusterfs; s != nil {
		f.At("glusterfs", "endpointsNamespace").NilOr(s.EndpointsNamespace, check.DNSLabel)
	}
	if s := p.AzureFile; s != nil && s.SecretNamespace != nil {
		f.At("azureFile", "secretNamespace").Present(*s.SecretNamespace)
	}
	if s := p.Cinder; s != nil && s.SecretRef != nil {
		f.At("cinder", "secretRef", "namespace").Present(s.SecretRef.Namespace)
	}
	if s := p.StorageOS; s != nil && s.SecretRef != nil {
		f.At("storageos", "secretRef", "namespace").Present(s.SecretRef.Namespace)
	}
	if s := p.ISCSI; s != nil && s.SecretRef != nil {
		f.At("iscsi", "secretRef", "name").Present(s.SecretRef.Name)
	}
	if s := p.CSI; s != nil {
		f.At("csi", "driver").Must(s.Driver, check.DriverName)
		f.At("csi", "volumeHandle").Present(s.VolumeHandle)
		for name, ref := range map[string]*corev1.SecretReference{
			"controllerPublishSecretRef": s.ControllerPublishSecretRef, "controllerExpandSecretRef": s.ControllerExpandSecretRef,
			"nodePublishSecretRef": s.NodePublishSecretRef, "nodeExpandSecretRef": s.NodeExpandSecretRef,
		} {
			if ref != nil {
				f.At("csi", name, "name").Must(ref.Name, check.DNSSubdomain)
				f.At("csi", name, "namespace").Must(ref.Namespace, check.DNSLabel)
			}
		}
	}
}

// inlineForm returns those fields of a source that are checked just as in a pod.
func inlineForm(p *corev1.PersistentVolumeSource) *corev1.VolumeSource {
	local := func(ref *corev1.SecretReference) *corev1.LocalObjectReference {
		if ref == nil {
			return nil
		}
		return &corev1.LocalObjectReference{Name: ref.Name}
	}
	v := &corev1.VolumeSource{
		HostPath: p.HostPath, NFS: p.NFS, FC: p.FC, Flocker: p.Flocker, Quobyte: p.Quobyte, GCEPersistentDisk: p.GCEPersistentDisk, AzureDisk: p.AzureDisk,
		AWSElasticBlockStore: p.AWSElasticBlockStore, VsphereVolume: p.VsphereVolume, PhotonPersistentDisk: p.PhotonPersistentDisk, PortworxVolume: p.PortworxVolume,
	}
	if s := p.Glusterfs; s != nil {
		v.Glusterfs = &corev1.GlusterfsVolumeSource{EndpointsName: s.EndpointsName, Path: s.Path}
	}
	if s := p.RBD; s != nil {
		v.RBD = &corev1.RBDVolumeSource{CephMonitors: s.CephMonitors, RBDImage: s.RBDImage}
	}
	if s := p.CephFS; s != nil {
		v.CephFS = &corev1.CephFSVolumeSource{Monitors: s.Monitors}
	}
	if s := p.ISCSI; s != nil {
		v.ISCSI = &corev1.ISCSIVolumeSource{
			TargetPortal: s.TargetPortal, IQN: s.IQN, Lun: s.Lun, InitiatorName: s.InitiatorName,
			DiscoveryCHAPAuth: s.DiscoveryCHAPAuth, SessionCHAPAuth: s.SessionCHAPAuth, SecretRef: local(s.SecretRef),
		}
	}
	if s := p.Cinder; s != nil {
		v.Cinder = &corev1.CinderVolumeSource{VolumeID: s.VolumeID, SecretRef: local(s.SecretRef)}
	}
	if s := p.FlexVolume; s != nil {
		v.FlexVolume = &corev1.FlexVolumeSource{Driver: s.Driver, Options: s.Options}
	}
	if s := p.AzureFile; s != nil {
		v.AzureFile = &corev1.AzureFileVolumeSource{SecretName: s.SecretName, ShareName: s.ShareName}
	}
	if s := p.ScaleIO; s != nil {
		v.ScaleIO = &corev1.ScaleIOVolumeSource{Gateway: s.Gateway, System: s.System, VolumeName: s.VolumeName}
	}
	if s := p.StorageOS; s != nil {
		v.StorageOS = &corev1.StorageOSVolumeSource{VolumeName: s.VolumeName, VolumeNamespace: s.VolumeNamespace}
		if s.SecretRef != nil {
			v.StorageOS.SecretRef = &corev1.LocalObjectReference{Name: s.SecretRef.Name}
		}
	}
	return v
}

// validateStorage covers the sources that pods and PersistentVolumes share.
func validateStorage(f check.Field, v *corev1.VolumeSource) {
	validateFileServers(f, v)
	validateNetworkDisks(f, v)
	validateCloudDisks(f, v)
	if s := v.HostPath; s != nil {
		f.At("hostPath", "path").Must(s.Path, check.NoBacksteps)
		check.NilOrOneOf(f.At("hostPath", "type"), s.Type, corev1.HostPathUnset, corev1.HostPathBlockDev, corev1.HostPathCharDev,
			corev1.HostPathDirectory, corev1.HostPathDirectoryOrCreate, corev1.HostPathFile, corev1.HostPathFileOrCreate, corev1.HostPathSocket)
	}
	if s := v.FlexVolume; s != nil {
		f.At("flexVolume", "driver").Present(s.Driver)
		for key := range s.Options {
			domain, _, _ := strings.Cut(strings.ToLower(key), "/")
			if strings.HasSuffix("."+domain, ".kubernetes.io") || strings.HasSuffix("."+domain, ".k8s.io") {
				f.At("flexVolume", "options").Key(key).Invalid(key, "kubernetes.io and k8s.io namespaces are reserved")
			}
		}
	}
	if s := v.Flocker; s != nil {
		if (s.DatasetName == "") == (s.DatasetUUID == "") {
			f.At("flocker").Invalid(s, "exactly one of datasetName and datasetUUID is required")
		}
		if strings.Contains(s.DatasetName, "/") {
			f.At("flocker", "datasetName").Invalid(s.DatasetName, "must not contain '/'")
		}
	}
}

func validateFileServers(f check.Field, v *corev1.VolumeSource) {
	if s := v.NFS; s != nil {
		f.At("nfs", "server").Present(s.Server)
		if f.At("nfs", "path").Present(s.Path) && !path.IsAbs(s.Path) {
			f.At("nfs", "path").Invalid(s.Path, "must be an absolute path")
		}
	}
	if s := v.Glusterfs; s != nil {
		f.At("glusterfs").Require(map[string]string{"endpoints": s.EndpointsName, "path": s.Path})
	}
	if s := v.CephFS; s != nil {
		check.NotEmpty(f.At("cephfs", "monitors"), s.Monitors)
	}
	if s := v.AzureFile; s != nil {
		f.At("azureFile").Require(map[string]string{"secretName": s.SecretName, "shareName": s.ShareName})
	}
	if s := v.Quobyte; s != nil {
		f.At("quobyte", "volume").Present(s.Volume)
		f.At("quobyte", "tenant").MaxLength(s.Tenant, 64)
		for server := range strings.SplitSeq(s.Registry, ",") {
			if _, _, err := net.SplitHostPort(server); err != nil {
				f.At("quobyte", "registry").Invalid(s.Registry, "must be host:port pairs separated by commas")
			}
		}
	}
}

var iscsiPattern = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^(iqn\.\d{4}-\d{2}\.[[:alnum:].-]+:[^,;*&$|\s]+|eui.[[:alnum:]]{16}|naa.[[:alnum:]]{32})$`)
})

func iscsiName(name string) []string {
	if !iscsiPattern().MatchString(name) {
		return []string{"must be an iSCSI name of the iqn, eui or naa format"}
	}
	return nil
}

func validateNetworkDisks(f check.Field, v *corev1.VolumeSource) {
	if s := v.ISCSI; s != nil {
		at := f.At("iscsi")
		at.At("targetPortal").Present(s.TargetPortal)
		at.At("iqn").Must(s.IQN, iscsiName)
		at.At("initiatorname").NilOr(s.InitiatorName, iscsiName)
		check.Between(at.At("lun"), &s.Lun, 0, 255)
		if (s.DiscoveryCHAPAuth || s.SessionCHAPAuth) && s.SecretRef == nil {
			at.At("secretRef").Required("CHAP needs a secret")
		}
	}
	if s := v.FC; s != nil {
		if (len(s.TargetWWNs) == 0) == (len(s.WWIDs) == 0) {
			f.At("fc", "targetWWNs").Invalid(s.TargetWWNs, "must specify either targetWWNs or wwids, but not both")
		}
		if len(s.TargetWWNs) > 0 {
			check.Between(f.At("fc", "lun"), new(ptr.Deref(s.Lun, -1)), 0, 255)
		}
	}
	if s := v.RBD; s != nil {
		check.NotEmpty(f.At("rbd", "monitors"), s.CephMonitors)
		f.At("rbd", "image").Present(s.RBDImage)
	}
	if s := v.ScaleIO; s != nil {
		f.At("scaleIO").Require(map[string]string{"gateway": s.Gateway, "system": s.System, "volumeName": s.VolumeName})
	}
	if s := v.PortworxVolume; s != nil {
		f.At("portworxVolume", "volumeID").Present(s.VolumeID)
	}
	if s := v.StorageOS; s != nil {
		f.At("storageos", "volumeName").Must(s.VolumeName, check.DNSLabel)
		f.At("storageos", "volumeNamespace").May(s.VolumeNamespace, check.DNSLabel)
		validateSecretRef(f.At("storageos", "secretRef"), s.SecretRef)
	}
}

func validateCloudDisks(f check.Field, v *corev1.VolumeSource) {
	if s := v.GCEPersistentDisk; s != nil {
		f.At("persistentDisk", "pdName").Present(s.PDName)
		check.Between(f.At("persistentDisk", "partition"), &s.Partition, 0, 255)
	}
	if s := v.AWSElasticBlockStore; s != nil {
		f.At("awsElasticBlockStore", "volumeID").Present(s.VolumeID)
		check.Between(f.At("awsElasticBlockStore", "partition"), &s.Partition, 0, 255)
	}
	if s := v.Cinder; s != nil {
		f.At("cinder", "volumeID").Present(s.VolumeID)
		validateSecretRef(f.At("cinder", "secretRef"), s.SecretRef)
	}
	if s := v.VsphereVolume; s != nil {
		f.At("vsphereVolume", "volumePath").Present(s.VolumePath)
	}
	if s := v.PhotonPersistentDisk; s != nil {
		f.At("photonPersistentDisk", "pdID").Present(s.PdID)
	}
	if s := v.AzureDisk; s != nil {
		at, prefix := f.At("azureDisk"), "https://"
		at.At("diskName").Present(s.DiskName)
		check.NilOrOneOf(at.At("cachingMode"), s.CachingMode, corev1.AzureDataDiskCachingNone, corev1.AzureDataDiskCachingReadOnly, corev1.AzureDataDiskCachingReadWrite)
		check.NilOrOneOf(at.At("kind"), s.Kind, corev1.AzureDedicatedBlobDisk, corev1.AzureManagedDisk, corev1.AzureSharedBlobDisk)
		if *s.Kind == corev1.AzureManagedDisk {
			prefix = "/subscriptions/"
		}
		if !strings.HasPrefix(s.DataDiskURI, prefix) {
			at.At("diskURI").Invalid(s.DataDiskURI, "must start with "+prefix+" for this kind of disk")
		}
	}
}

func validateSecretRef(f check.Field, ref *corev1.LocalObjectReference) {
	if ref != nil {
		f.At("name").Present(ref.Name)
	}
}
