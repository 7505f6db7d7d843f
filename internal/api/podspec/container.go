package podspec

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/api/check"
)

func validateContainers(f check.Field, spec *corev1.PodSpec, volumes volumeSet) {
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
			forbidProbes(at, c, "may not be set for init containers without restartPolicy=Always")
		}
		validateHostPorts(f.At("initContainers"), spec.InitContainers[i:i+1], false)
	}
	validateHostPorts(f.At("containers"), spec.Containers, spec.HostNetwork)
	validateEphemeralContainers(f.At("ephemeralContainers"), spec, names, volumes)
}

func validateContainer(f check.Field, c *corev1.Container, spec *corev1.PodSpec, volumes volumeSet) {
	f.At("name").Must(c.Name, check.DNSLabel)
	f.At("image").Present(c.Image)
	check.OneOf(f.At("imagePullPolicy"), c.ImagePullPolicy, corev1.PullAlways, corev1.PullIfNotPresent, corev1.PullNever)
	check.OneOf(f.At("terminationMessagePolicy"), c.TerminationMessagePolicy, corev1.TerminationMessageReadFile, corev1.TerminationMessageFallbackToLogsOnError)
	check.NilOrOneOf(f.At("restartPolicy"), c.RestartPolicy, corev1.ContainerRestartPolicyAlways, corev1.ContainerRestartPolicyNever, corev1.ContainerRestartPolicyOnFailure)
	if len(c.RestartPolicyRules) > 0 && c.RestartPolicy == nil {
		f.At("restartPolicy").Required("must specify restartPolicy when restart rules are used")
	}
	for at, rule := range check.AtMost(f.At("restartPolicyRules"), c.RestartPolicyRules, 20) {
		check.OneOf(at.At("action"), rule.Action, corev1.ContainerRestartRuleActionRestart, corev1.ContainerRestartRuleActionRestartAllContainers)
		if codes := rule.ExitCodes; at.At("exitCodes").SetIf(codes != nil, true, "there is a rule") {
			check.OneOf(at.At("exitCodes", "operator"), codes.Operator, corev1.ContainerRestartRuleOnExitCodesOpIn, corev1.ContainerRestartRuleOnExitCodesOpNotIn)
			at.At("exitCodes", "values").MaxItems(len(codes.Values), 255)
		}
	}
	resized := check.Seen[corev1.ResourceName]{}
	for i, policy := range c.ResizePolicy {
		resized.Once(f.At("resizePolicy").Index(i), policy.ResourceName)
		check.OneOf(f.At("resizePolicy"), policy.ResourceName, corev1.ResourceCPU, corev1.ResourceMemory)
		check.OneOf(f.At("resizePolicy"), policy.RestartPolicy, corev1.NotRequired, corev1.RestartContainer)
		if spec.RestartPolicy == corev1.RestartPolicyNever && policy.RestartPolicy != corev1.NotRequired {
			f.At("resizePolicy").Invalid(policy.RestartPolicy, "must be 'NotRequired' when `restartPolicy` is 'Never'")
		}
	}
	validatePorts(f.At("ports"), c.Ports)
	validateEnv(f, c, volumes)
	validateMounts(f.At("volumeMounts"), c, volumes)
	validateDevices(f, c, volumes)
	validateResources(f.At("resources"), &c.Resources, spec)
	if c.SecurityContext != nil {
		validateContainerSecurity(f.At("securityContext"), c.SecurityContext, ptr.Deref(spec.HostUsers, true))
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

// validateHostPorts checks containers that run at the same time.
func validateHostPorts(f check.Field, containers []corev1.Container, hostNetwork bool) {
	taken := check.Seen[string]{}
	for i, c := range containers {
		for j, port := range c.Ports {
			if port.HostPort == 0 {
				continue
			}
			at := f.Index(i).At("ports").Index(j).At("hostPort")
			taken.Once(at, fmt.Sprintf("%s/%s/%d", port.Protocol, port.HostIP, port.HostPort))
			if hostNetwork && port.HostPort != port.ContainerPort {
				at.Invalid(port.HostPort, "must match `containerPort` when `hostNetwork` is true")
			}
		}
	}
}

func requireVolume(f check.Field, name string, volumes volumeSet) {
	f.Present(name)
	if volumes[name] == nil {
		f.NotFound(name)
	}
}

func validateMounts(f check.Field, c *corev1.Container, volumes volumeSet) {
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
		if ptr.Deref(mount.RecursiveReadOnly, corev1.RecursiveReadOnlyDisabled) != corev1.RecursiveReadOnlyDisabled {
			private := ptr.Deref(mount.MountPropagation, corev1.MountPropagationNone) == corev1.MountPropagationNone
			f.At("recursiveReadOnly").SetIf(true, mount.ReadOnly && private, "readOnly is true and mountPropagation is None")
		}
	}
}

// validateDevices checks the volumes that a container gets as block devices.
func validateDevices(f check.Field, c *corev1.Container, volumes volumeSet) {
	names, paths := check.Seen[string]{}, check.Seen[string]{}
	for at, device := range check.Each(f.At("volumeDevices"), c.VolumeDevices) {
		requireVolume(at.At("name"), device.Name, volumes)
		if v := volumes[device.Name]; v != nil && v.PersistentVolumeClaim == nil && v.Ephemeral == nil {
			at.At("name").Invalid(device.Name, "can only use volume source type of PersistentVolumeClaim or Ephemeral for block mode")
		}
		at.At("devicePath").Must(device.DevicePath, check.NoBacksteps)
		names.Once(at.At("name"), device.Name)
		paths.Once(at.At("devicePath"), device.DevicePath)
		for mountAt, mount := range check.Each(f.At("volumeMounts"), c.VolumeMounts) {
			const reason = "cannot be in both volumeMounts and volumeDevices"
			at.Forbid(reason, map[string]bool{"name": mount.Name == device.Name, "devicePath": mount.MountPath == device.DevicePath})
			mountAt.Forbid(reason, map[string]bool{"name": mount.Name == device.Name, "mountPath": mount.MountPath == device.DevicePath})
		}
	}
}
