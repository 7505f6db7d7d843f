package podspec

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// safeSysctls affect nothing outside the pod.
var safeSysctls = []string{
	"kernel.shm_rmid_forced", "net.ipv4.ip_local_port_range", "net.ipv4.ip_local_reserved_ports",
	"net.ipv4.ip_unprivileged_port_start", "net.ipv4.ping_group_range", "net.ipv4.tcp_fin_timeout",
	"net.ipv4.tcp_keepalive_intvl", "net.ipv4.tcp_keepalive_probes", "net.ipv4.tcp_keepalive_time",
	"net.ipv4.tcp_rmem", "net.ipv4.tcp_syncookies", "net.ipv4.tcp_wmem",
}

// Warnings names the fields of a pod that a node accepts but does not act on.
func Warnings(template *corev1.PodTemplateSpec) (warnings []string) {
	found := survey(template)
	for _, field := range found.refused {
		warnings = append(warnings, field+": not supported by proa, so the pod will not start")
	}
	for _, field := range found.ignored {
		warnings = append(warnings, field+": not supported by proa, and ignored")
	}
	return warnings
}

// Refusal returns an error if the pod must not run without something that a
// node cannot give it.
func Refusal(pod *corev1.Pod) error {
	if found := survey(&corev1.PodTemplateSpec{ObjectMeta: pod.ObjectMeta, Spec: pod.Spec}); len(found.refused) > 0 {
		return fmt.Errorf("proa does not support %s", strings.Join(found.refused, ", "))
	}
	return nil
}

type findings struct{ refused, ignored []string }

func (f *findings) refuse(field string, set bool) {
	if set && !slices.Contains(f.refused, field) {
		f.refused = append(f.refused, field)
	}
}

func (f *findings) ignore(field string, set bool) {
	if set && !slices.Contains(f.ignored, field) {
		f.ignored = append(f.ignored, field)
	}
}

func survey(template *corev1.PodTemplateSpec) (f findings) {
	spec := &template.Spec
	f.refuse("hostUsers: false", !ptr.Deref(spec.HostUsers, true))
	f.refuse("runtimeClassName", ptr.Deref(spec.RuntimeClassName, "") != "")
	f.refuse("os.name: windows", spec.OS != nil && spec.OS.Name != corev1.Linux)
	f.ignore("resources.limits (of the whole pod)", spec.Resources != nil && len(spec.Resources.Limits) > 0)
	for key, profile := range template.Annotations {
		f.refuse("the AppArmor annotations", strings.HasPrefix(key, corev1.DeprecatedAppArmorBetaContainerAnnotationKeyPrefix) &&
			profile != corev1.DeprecatedAppArmorBetaProfileNameUnconfined)
	}
	if security := spec.SecurityContext; security != nil {
		f.profiles(security.AppArmorProfile, security.SeccompProfile, security.SELinuxOptions)
		for _, sysctl := range security.Sysctls {
			f.refuse("the sysctl "+sysctl.Name, !slices.Contains(safeSysctls, strings.ReplaceAll(sysctl.Name, "/", ".")))
		}
	}
	for _, volume := range spec.Volumes {
		f.volume(volume)
	}
	for c := range Containers(spec) {
		f.container(c, spec.HostNetwork)
	}
	return f
}

func (f *findings) profiles(apparmor *corev1.AppArmorProfile, seccomp *corev1.SeccompProfile, selinux *corev1.SELinuxOptions) {
	f.refuse("securityContext.appArmorProfile", apparmor != nil && apparmor.Type != corev1.AppArmorProfileTypeUnconfined)
	f.refuse("securityContext.seccompProfile.localhostProfile", seccomp != nil && seccomp.Type == corev1.SeccompProfileTypeLocalhost)
	f.refuse("securityContext.seLinuxOptions", selinux != nil && *selinux != corev1.SELinuxOptions{})
}

func (f *findings) volume(v corev1.Volume) {
	switch {
	case v.EmptyDir != nil:
		inMemory := v.EmptyDir.Medium == corev1.StorageMediumMemory
		f.refuse("emptyDir.medium: "+string(v.EmptyDir.Medium), !inMemory && v.EmptyDir.Medium != "")
		f.ignore("emptyDir.sizeLimit (on disk)", !inMemory && v.EmptyDir.SizeLimit != nil)
	case v.Projected != nil:
		for _, source := range v.Projected.Sources {
			f.refuse("projected clusterTrustBundle", source.ClusterTrustBundle != nil)
			f.refuse("projected podCertificate", source.PodCertificate != nil)
		}
	case v.ConfigMap == nil && v.Secret == nil && v.DownwardAPI == nil && v.HostPath == nil:
		f.refuse(fmt.Sprintf("the type of volume %q", v.Name), true)
	}
}

func (f *findings) container(c *corev1.Container, hostNetwork bool) {
	f.refuse("volumeDevices", len(c.VolumeDevices) > 0)
	f.ignore("restartPolicyRules", len(c.RestartPolicyRules) > 0)
	for name := range c.Resources.Limits {
		f.ignore("resources.limits."+string(name), name != corev1.ResourceCPU && name != corev1.ResourceMemory && !strings.Contains(string(name), "/"))
	}
	if security := c.SecurityContext; security != nil {
		f.profiles(security.AppArmorProfile, security.SeccompProfile, security.SELinuxOptions)
		f.ignore("securityContext.procMount", ptr.Deref(security.ProcMount, corev1.DefaultProcMount) != corev1.DefaultProcMount)
	}
	for _, port := range c.Ports {
		f.ignore("ports.hostPort", port.HostPort != 0 && !hostNetwork)
	}
	for _, variable := range c.Env {
		f.refuse("env.valueFrom.fileKeyRef", variable.ValueFrom != nil && variable.ValueFrom.FileKeyRef != nil)
	}
	for _, mount := range c.VolumeMounts {
		f.refuse("volumeMounts.recursiveReadOnly: Enabled", ptr.Deref(mount.RecursiveReadOnly, "") == corev1.RecursiveReadOnlyEnabled)
		f.ignore("volumeMounts.mountPropagation", ptr.Deref(mount.MountPropagation, corev1.MountPropagationNone) != corev1.MountPropagationNone)
	}
}
