package podspec

import (
	"strings"
	"unicode"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/api/check"
)

// validateOS refuses the settings that the pod's operating system lacks.
func validateOS(f check.Field, spec *corev1.PodSpec) {
	if spec.OS == nil || !f.At("os", "name").Present(string(spec.OS.Name)) || !check.OneOf(f.At("os"), spec.OS.Name, corev1.Linux, corev1.Windows) {
		return
	}
	reason, linux := "cannot be set for a "+string(spec.OS.Name)+" pod", spec.OS.Name == corev1.Linux
	if pod := ptr.Deref(spec.SecurityContext, corev1.PodSecurityContext{}); linux {
		f.At("securityContext").Forbid(reason, map[string]bool{"windowsOptions": pod.WindowsOptions != nil})
	} else {
		f.Forbid(reason, map[string]bool{
			"hostUsers": spec.HostUsers != nil, "hostPID": spec.HostPID, "hostIPC": spec.HostIPC,
			"shareProcessNamespace": spec.ShareProcessNamespace != nil, "resources": spec.Resources != nil,
		})
		forbidLinuxOnly(f.At("securityContext"), reason, &pod)
		f.At("securityContext").Forbid(reason, map[string]bool{"sysctls": len(pod.Sysctls) > 0, "supplementalGroups": len(pod.SupplementalGroups) > 0})
	}
	for at, c := range Places(f, spec) {
		if own := ptr.Deref(c.SecurityContext, corev1.SecurityContext{}); linux {
			at.At("securityContext").Forbid(reason, map[string]bool{"windowsOptions": own.WindowsOptions != nil})
		} else {
			forbidLinuxOnly(at.At("securityContext"), reason, &own)
		}
	}
}

// forbidLinuxOnly refuses the members of a security context that only Linux has.
func forbidLinuxOnly[T corev1.SecurityContext | corev1.PodSecurityContext](f check.Field, reason string, context *T) {
	for _, name := range check.Chosen(context) {
		if name != "windowsOptions" && name != "runAsNonRoot" {
			f.At(name).Forbidden(reason)
		}
	}
}

func validateWindowsOptions(f check.Field, options *corev1.WindowsSecurityContextOptions) {
	if options == nil {
		return
	}
	f.At("gmsaCredentialSpecName").NilOr(options.GMSACredentialSpecName, check.DNSSubdomain)
	if spec := options.GMSACredentialSpec; spec != nil && f.At("gmsaCredentialSpec").Present(*spec) {
		f.At("gmsaCredentialSpec").MaxLength(*spec, 64<<10)
	}
	f.At("runAsUserName").NilOr(options.RunAsUserName, windowsUser)
}

func windowsUser(name string) []string {
	domain, user, qualified := strings.Cut(name, `\`)
	if !qualified {
		domain, user = "", name
	}
	if len(domain) > 255 || len(user) > 104 || strings.Trim(user, ". ") == "" ||
		strings.ContainsAny(user, `"/\:;|=,+*?<>@[]`) || strings.ContainsFunc(name, unicode.IsControl) {
		return []string{`must be a Windows user name of the form [DOMAIN\]USER`}
	}
	return nil
}

// validateHostProcess requires all containers or none to be Windows host processes.
func validateHostProcess(f check.Field, spec *corev1.PodSpec) {
	asked := func(options *corev1.WindowsSecurityContextOptions, otherwise bool) bool {
		return ptr.Deref(ptr.Deref(options, corev1.WindowsSecurityContextOptions{}).HostProcess, otherwise)
	}
	inherited := spec.SecurityContext != nil && asked(spec.SecurityContext.WindowsOptions, false)
	some, all := false, true
	for c := range EveryContainer(spec) {
		is := inherited
		if c.SecurityContext != nil {
			is = asked(c.SecurityContext.WindowsOptions, inherited)
		}
		some, all = some || is, all && is
	}
	if some && !all {
		f.Invalid("", "If pod contains any hostProcess containers then all containers must be HostProcess containers")
	}
	if some && !spec.HostNetwork {
		f.At("hostNetwork").Invalid(false, "hostNetwork must be true if pod contains any hostProcess containers")
	}
}
