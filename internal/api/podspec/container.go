package podspec

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/api/check"
)

func validateContainers(f check.Field, spec *corev1.PodSpec, volumes check.Seen[string]) {
	if len(spec.Containers) == 0 {
		f.At("containers").Required("")
	}
	names := check.Seen[string]{}
	for i := range spec.Containers {
		at, c := f.At("containers").Index(i), &spec.Containers[i]
		names.Once(at.At("name"), c.Name)
		validateContainer(at, c, spec, volumes)
		validateProbes(at, c, spec)
	}
	for i := range spec.InitContainers {
		at, c := f.At("initContainers").Index(i), &spec.InitContainers[i]
		names.Once(at.At("name"), c.Name)
		validateContainer(at, c, spec, volumes)
		if IsSidecar(c) {
			validateProbes(at, c, spec)
		} else {
			forbidProbes(at, c)
		}
	}
}

func validateContainer(f check.Field, c *corev1.Container, spec *corev1.PodSpec, volumes check.Seen[string]) {
	f.At("name").Must(c.Name, check.DNSLabel)
	f.At("image").Present(c.Image)
	check.OneOf(f.At("imagePullPolicy"), c.ImagePullPolicy, corev1.PullAlways, corev1.PullIfNotPresent, corev1.PullNever)
	check.OneOf(f.At("terminationMessagePolicy"), c.TerminationMessagePolicy, corev1.TerminationMessageReadFile, corev1.TerminationMessageFallbackToLogsOnError)
	check.NilOrOneOf(f.At("restartPolicy"), c.RestartPolicy, corev1.ContainerRestartPolicyAlways, corev1.ContainerRestartPolicyNever, corev1.ContainerRestartPolicyOnFailure)
	if len(c.RestartPolicyRules) > 0 && c.RestartPolicy == nil {
		f.At("restartPolicy").Required("must specify restartPolicy when restart rules are used")
	}
	resized := check.Seen[corev1.ResourceName]{}
	for i, policy := range c.ResizePolicy {
		resized.Once(f.At("resizePolicy").Index(i), policy.ResourceName)
		check.OneOf(f.At("resizePolicy"), policy.ResourceName, corev1.ResourceCPU, corev1.ResourceMemory)
		check.OneOf(f.At("resizePolicy"), policy.RestartPolicy, corev1.NotRequired, corev1.RestartContainer)
	}
	validatePorts(f.At("ports"), c.Ports)
	validateEnv(f, c)
	validateMounts(f.At("volumeMounts"), c, volumes)
	devices, devicePaths := check.Seen[string]{}, check.Seen[string]{}
	for i, device := range c.VolumeDevices {
		at := f.At("volumeDevices").Index(i)
		requireVolume(at.At("name"), device.Name, volumes)
		at.At("devicePath").Must(device.DevicePath, check.NoBacksteps)
		devices.Once(at.At("name"), device.Name)
		devicePaths.Once(at.At("devicePath"), device.DevicePath)
	}
	validateResources(f.At("resources"), &c.Resources, spec)
	if c.SecurityContext != nil {
		validateContainerSecurity(f.At("securityContext"), c.SecurityContext)
	}
}

func validatePorts(f check.Field, ports []corev1.ContainerPort) {
	names := check.Seen[string]{}
	for i, port := range ports {
		at := f.Index(i)
		if port.Name != "" {
			at.At("name").Is(port.Name, validation.IsValidPortName)
			names.Once(at.At("name"), port.Name)
		}
		if port.ContainerPort == 0 {
			at.At("containerPort").Required("")
		} else {
			at.At("containerPort").Port(port.ContainerPort)
		}
		if port.HostPort != 0 {
			at.At("hostPort").Port(port.HostPort)
		}
		at.At("protocol").Protocol(port.Protocol)
	}
}

func validateHostPorts(f check.Field, spec *corev1.PodSpec) {
	taken := check.Seen[string]{}
	for i, c := range spec.Containers {
		for j, port := range c.Ports {
			if port.HostPort == 0 {
				continue
			}
			at := f.At("containers").Index(i).At("ports").Index(j).At("hostPort")
			taken.Once(at, fmt.Sprintf("%s/%s/%d", port.Protocol, port.HostIP, port.HostPort))
			if spec.HostNetwork && port.HostPort != port.ContainerPort {
				at.Invalid(port.HostPort, "must match `containerPort` when `hostNetwork` is true")
			}
		}
	}
}

func requireVolume(f check.Field, name string, volumes check.Seen[string]) {
	f.Present(name)
	if !volumes[name] {
		f.Add(field.NotFound(f.Path(), name))
	}
}

func validateMounts(f check.Field, c *corev1.Container, volumes check.Seen[string]) {
	paths := map[string]bool{}
	for i, mount := range c.VolumeMounts {
		at := f.Index(i)
		requireVolume(at.At("name"), mount.Name, volumes)
		at.At("mountPath").Present(mount.MountPath)
		if paths[mount.MountPath] {
			at.At("mountPath").Invalid(mount.MountPath, "must be unique")
		}
		paths[mount.MountPath] = true

		// Kubernetes blames the following on the list, without an index.
		f.At("subPath").May(mount.SubPath, check.DescendingPath)
		f.At("subPathExpr").May(mount.SubPathExpr, check.DescendingPath)
		if mount.SubPath != "" && mount.SubPathExpr != "" {
			at.At("subPathExpr").Invalid(mount.SubPathExpr, "subPathExpr and subPath are mutually exclusive")
		}
		check.NilOrOneOf(f.At("mountPropagation"), mount.MountPropagation,
			corev1.MountPropagationBidirectional, corev1.MountPropagationHostToContainer, corev1.MountPropagationNone)
		if ptr.Deref(mount.MountPropagation, "") == corev1.MountPropagationBidirectional && !isPrivileged(c.SecurityContext) {
			f.At("mountPropagation").Forbidden("Bidirectional mount propagation is available only to privileged containers")
		}
		check.NilOrOneOf(f.At("recursiveReadOnly"), mount.RecursiveReadOnly,
			corev1.RecursiveReadOnlyDisabled, corev1.RecursiveReadOnlyIfPossible, corev1.RecursiveReadOnlyEnabled)
		if ptr.Deref(mount.RecursiveReadOnly, corev1.RecursiveReadOnlyDisabled) != corev1.RecursiveReadOnlyDisabled && !mount.ReadOnly {
			f.At("recursiveReadOnly").Forbidden("may only be specified when readOnly is true")
		}
	}
}
