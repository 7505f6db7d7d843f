package podspec

import (
	"math"
	"regexp"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/api/check"
)

// sysctlName matches words joined by dots or slashes, so no name can climb out
// of /proc/sys.
var sysctlName = sync.OnceValue(func() *regexp.Regexp {
	const word = `[a-z0-9]([-_a-z0-9]*[a-z0-9])?`
	return regexp.MustCompile(`^(` + word + `[./])*` + word + `$`)
})

func validatePodSecurity(f check.Field, spec *corev1.PodSpec) {
	if spec.HostPID && ptr.Deref(spec.ShareProcessNamespace, false) {
		f.At("shareProcessNamespace").Invalid(true, "ShareProcessNamespace and HostPID cannot both be enabled")
	}
	if !ptr.Deref(spec.HostUsers, true) {
		f.Forbid("when `hostUsers` is false", map[string]bool{"hostNetwork": spec.HostNetwork, "hostPID": spec.HostPID, "hostIPC": spec.HostIPC})
	}
	sc := spec.SecurityContext
	if sc == nil {
		return
	}
	f = f.At("securityContext")
	validateID(f.At("runAsUser"), sc.RunAsUser)
	validateID(f.At("runAsGroup"), sc.RunAsGroup)
	validateID(f.At("fsGroup"), sc.FSGroup)
	for i, group := range sc.SupplementalGroups {
		validateID(f.At("supplementalGroups").Index(i), &group)
	}
	check.NilOrOneOf(f.At("fsGroupChangePolicy"), sc.FSGroupChangePolicy, corev1.FSGroupChangeAlways, corev1.FSGroupChangeOnRootMismatch)
	check.NilOrOneOf(f.At("supplementalGroupsPolicy"), sc.SupplementalGroupsPolicy, corev1.SupplementalGroupsPolicyMerge, corev1.SupplementalGroupsPolicyStrict)
	check.NilOrOneOf(f.At("seLinuxChangePolicy"), sc.SELinuxChangePolicy, corev1.SELinuxChangePolicyMountOption, corev1.SELinuxChangePolicyRecursive)
	validateProfiles(f, sc.SeccompProfile, sc.AppArmorProfile)
	validateWindowsOptions(f.At("windowsOptions"), sc.WindowsOptions)
	names := check.Seen[string]{}
	for i, sysctl := range sc.Sysctls {
		at := f.At("sysctls").Index(i).At("name")
		if at.Present(sysctl.Name) && (len(sysctl.Name) > 253 || !sysctlName().MatchString(sysctl.Name)) {
			at.Invalid(sysctl.Name, "must have at most 253 characters, in lower-case words joined by '.' or '/'")
		}
		names.Once(at, sysctl.Name)
		if name := strings.ReplaceAll(sysctl.Name, "/", "."); spec.HostNetwork && strings.HasPrefix(name, "net.") || spec.HostIPC && isIPCSysctl(name) {
			at.Invalid(sysctl.Name, "may not be specified when the pod shares its namespace with the host")
		}
	}
}

func isIPCSysctl(name string) bool {
	return name == "kernel.sem" || strings.HasPrefix(name, "kernel.shm") || strings.HasPrefix(name, "kernel.msg") || strings.HasPrefix(name, "fs.mqueue.")
}

func validateContainerSecurity(f check.Field, sc *corev1.SecurityContext, hostUsers bool) {
	validateWindowsOptions(f.At("windowsOptions"), sc.WindowsOptions)
	validateID(f.At("runAsUser"), sc.RunAsUser)
	validateID(f.At("runAsGroup"), sc.RunAsGroup)
	check.NilOrOneOf(f.At("procMount"), sc.ProcMount, corev1.DefaultProcMount, corev1.UnmaskedProcMount)
	if hostUsers && ptr.Deref(sc.ProcMount, "") == corev1.UnmaskedProcMount {
		f.At("procMount").Invalid(*sc.ProcMount, "`hostUsers` must be false to use `Unmasked`")
	}
	validateProfiles(f, sc.SeccompProfile, sc.AppArmorProfile)
	if ptr.Deref(sc.AllowPrivilegeEscalation, true) {
		return
	}
	if isPrivileged(sc) {
		f.Invalid(sc, "cannot set `allowPrivilegeEscalation` to false and `privileged` to true")
	}
	if sc.Capabilities != nil && slices.Contains(sc.Capabilities.Add, "CAP_SYS_ADMIN") {
		f.Invalid(sc, "cannot set `allowPrivilegeEscalation` to false and `capabilities.Add` CAP_SYS_ADMIN")
	}
}

func isPrivileged(sc *corev1.SecurityContext) bool {
	return sc != nil && ptr.Deref(sc.Privileged, false)
}

func validateID(f check.Field, id *int64) { check.Between(f, id, 0, math.MaxInt32) }

func validateProfiles(f check.Field, seccomp *corev1.SeccompProfile, appArmor *corev1.AppArmorProfile) {
	if seccomp != nil {
		validateProfile(f.At("seccompProfile"), string(seccomp.Type), seccomp.LocalhostProfile)
		f.At("seccompProfile", "localhostProfile").May(ptr.Deref(seccomp.LocalhostProfile, ""), check.DescendingPath)
	}
	if appArmor != nil {
		validateProfile(f.At("appArmorProfile"), string(appArmor.Type), appArmor.LocalhostProfile)
		if name := appArmor.LocalhostProfile; name != nil && (*name == "" || len(*name) > 4095 || strings.TrimSpace(*name) != *name) {
			f.At("appArmorProfile", "localhostProfile").Invalid(*name, "must be 1 to 4095 characters, not padded with whitespace")
		}
	}
}

func validateProfile(f check.Field, profileType string, file *string) {
	if check.OneOf(f.At("type"), profileType, "Localhost", "RuntimeDefault", "Unconfined") {
		f.At("localhostProfile").SetIf(file != nil, profileType == "Localhost", "the type is Localhost")
	}
}
