package podspec

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	corev1 "k8s.io/api/core/v1"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/utils/ptr"
)

// The parts of /proc and /sys that tell of the host, or steer it.
var (
	maskedPaths = []string{
		"/proc/acpi", "/proc/asound", "/proc/interrupts", "/proc/kcore", "/proc/keys", "/proc/latency_stats", "/proc/sched_debug",
		"/proc/scsi", "/proc/timer_list", "/proc/timer_stats", "/sys/devices/virtual/powercap", "/sys/firmware",
	}
	readOnlyPaths = []string{"/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"}
)

func podSecurity(pod *corev1.Pod) corev1.PodSecurityContext {
	return ptr.Deref(pod.Spec.SecurityContext, corev1.PodSecurityContext{})
}

func containerSecurity(pod *corev1.Pod, c *corev1.Container, image *cri.Image, node Node, users Users) (*cri.LinuxContainerSecurityContext, error) {
	shared, own := podSecurity(pod), ptr.Deref(c.SecurityContext, corev1.SecurityContext{})
	security := &cri.LinuxContainerSecurityContext{
		NamespaceOptions:   namespaces(pod, users),
		Privileged:         ptr.Deref(own.Privileged, false),
		ReadonlyRootfs:     ptr.Deref(own.ReadOnlyRootFilesystem, false),
		NoNewPrivs:         !ptr.Deref(own.AllowPrivilegeEscalation, true),
		RunAsUser:          number(cmp.Or(own.RunAsUser, shared.RunAsUser)),
		RunAsGroup:         number(cmp.Or(own.RunAsGroup, shared.RunAsGroup)),
		SupplementalGroups: slices.Clone(shared.SupplementalGroups),
		Seccomp:            seccomp(cmp.Or(own.SeccompProfile, shared.SeccompProfile), node.SeccompDir),
		Apparmor:           appArmor(cmp.Or(own.AppArmorProfile, shared.AppArmorProfile)),
		SelinuxOptions:     seLinux(cmp.Or(own.SELinuxOptions, shared.SELinuxOptions)),
		MaskedPaths:        maskedPaths,
		ReadonlyPaths:      readOnlyPaths,
	}
	if ptr.Deref(own.ProcMount, "") == corev1.UnmaskedProcMount {
		security.MaskedPaths, security.ReadonlyPaths = nil, nil
	}
	if shared.FSGroup != nil {
		security.SupplementalGroups = append(security.SupplementalGroups, *shared.FSGroup)
	}
	if ptr.Deref(shared.SupplementalGroupsPolicy, "") == corev1.SupplementalGroupsPolicyStrict {
		security.SupplementalGroupsPolicy = cri.SupplementalGroupsPolicy_Strict
	}
	if caps := own.Capabilities; caps != nil {
		security.Capabilities = &cri.Capability{AddCapabilities: names(caps.Add), DropCapabilities: names(caps.Drop)}
	}
	if ptr.Deref(cmp.Or(own.RunAsNonRoot, shared.RunAsNonRoot), false) {
		if err := checkNonRoot(security.RunAsUser, image); err != nil {
			return nil, err
		}
	}
	if security.RunAsGroup != nil && security.RunAsUser == nil { // CRI takes no group without a user
		if security.RunAsUsername = image.Username; image.Username == "" {
			security.RunAsUser = &cri.Int64Value{Value: image.GetUid().GetValue()}
		}
	}
	return security, nil
}

func checkNonRoot(user *cri.Int64Value, image *cri.Image) error {
	switch {
	case user != nil && user.Value == 0:
		return errors.New("container's runAsUser breaks non-root policy")
	case user != nil:
		return nil
	case image.Username != "":
		return fmt.Errorf("container has runAsNonRoot and image has non-numeric user (%s), cannot verify user is non-root", image.Username)
	case image.GetUid().GetValue() == 0:
		return errors.New("container has runAsNonRoot and image will run as root")
	}
	return nil
}

func seccomp(profile *corev1.SeccompProfile, dir string) *cri.SecurityProfile {
	switch {
	case profile == nil || profile.Type == corev1.SeccompProfileTypeUnconfined:
		return &cri.SecurityProfile{ProfileType: cri.SecurityProfile_Unconfined}
	case profile.Type == corev1.SeccompProfileTypeRuntimeDefault:
		return &cri.SecurityProfile{ProfileType: cri.SecurityProfile_RuntimeDefault}
	}
	return &cri.SecurityProfile{ProfileType: cri.SecurityProfile_Localhost, LocalhostRef: filepath.Join(dir, filepath.Join("/", ptr.Deref(profile.LocalhostProfile, "")))}
}

// appArmor leaves the choice to the runtime if the pod makes none.
func appArmor(profile *corev1.AppArmorProfile) *cri.SecurityProfile {
	switch {
	case profile == nil:
		return nil
	case profile.Type == corev1.AppArmorProfileTypeUnconfined:
		return &cri.SecurityProfile{ProfileType: cri.SecurityProfile_Unconfined}
	case profile.Type == corev1.AppArmorProfileTypeRuntimeDefault:
		return &cri.SecurityProfile{ProfileType: cri.SecurityProfile_RuntimeDefault}
	}
	return &cri.SecurityProfile{ProfileType: cri.SecurityProfile_Localhost, LocalhostRef: ptr.Deref(profile.LocalhostProfile, "")}
}

func seLinux(options *corev1.SELinuxOptions) *cri.SELinuxOption {
	if options == nil {
		return nil
	}
	return &cri.SELinuxOption{User: options.User, Role: options.Role, Type: options.Type, Level: options.Level}
}

// Features are what a runtime may lack, and would then pass over in silence.
type Features struct{ UserNamespaces, RecursiveReadOnly, StrictGroups bool }

// Needs returns the features that a pod cannot do without, and whether it would use any.
func Needs(pod *corev1.Pod) (needs Features, wants bool) {
	needs.UserNamespaces = !ptr.Deref(pod.Spec.HostUsers, true)
	needs.StrictGroups = ptr.Deref(podSecurity(pod).SupplementalGroupsPolicy, "") == corev1.SupplementalGroupsPolicyStrict
	for c := range Containers(&pod.Spec) {
		for _, mount := range c.VolumeMounts {
			mode := ptr.Deref(mount.RecursiveReadOnly, corev1.RecursiveReadOnlyDisabled)
			needs.RecursiveReadOnly = needs.RecursiveReadOnly || mode == corev1.RecursiveReadOnlyEnabled
			wants = wants || mode == corev1.RecursiveReadOnlyIfPossible
		}
	}
	return needs, wants || needs != Features{}
}

// Cover returns an error that names a need which these features do not meet.
func (f Features) Cover(needs Features) error {
	switch {
	case needs.UserNamespaces && !f.UserNamespaces:
		return errors.New("the pod's runtime does not support hostUsers: false")
	case needs.RecursiveReadOnly && !f.RecursiveReadOnly:
		return errors.New("the pod's runtime does not support recursiveReadOnly: Enabled")
	case needs.StrictGroups && !f.StrictGroups:
		return errors.New("the pod's runtime does not support supplementalGroupsPolicy: Strict")
	}
	return nil
}

func number(n *int64) *cri.Int64Value {
	if n == nil {
		return nil
	}
	return &cri.Int64Value{Value: *n}
}

func names(capabilities []corev1.Capability) (list []string) {
	for _, capability := range capabilities {
		list = append(list, string(capability))
	}
	return list
}
