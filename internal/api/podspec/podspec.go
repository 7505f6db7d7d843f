// Package podspec defaults and validates the pod spec that pods and the
// templates of workloads share.
//
// The node relies on what is checked here: every name, key and path that
// becomes a file stays inside the folder meant for it, every mount names a
// volume, and every port, probe and quantity is in range.
package podspec

import (
	"iter"
	"math"
	"strings"
	"unicode"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/api/check"
)

// Containers yields the init containers, then the others.
func Containers(spec *corev1.PodSpec) iter.Seq[*corev1.Container] {
	return func(yield func(*corev1.Container) bool) {
		for _, list := range [][]corev1.Container{spec.InitContainers, spec.Containers} {
			for i := range list {
				if !yield(&list[i]) {
					return
				}
			}
		}
	}
}

// EveryContainer is Containers, followed by the ephemeral containers.
func EveryContainer(spec *corev1.PodSpec) iter.Seq[*corev1.Container] {
	return func(yield func(*corev1.Container) bool) {
		for c := range Containers(spec) {
			if !yield(c) {
				return
			}
		}
		for i := range spec.EphemeralContainers {
			if !yield((*corev1.Container)(&spec.EphemeralContainers[i].EphemeralContainerCommon)) {
				return
			}
		}
	}
}

// Places is EveryContainer, with the place of each below the spec's field.
func Places(f check.Field, spec *corev1.PodSpec) iter.Seq2[check.Field, *corev1.Container] {
	return func(yield func(check.Field, *corev1.Container) bool) {
		n, inits, regular := 0, len(spec.InitContainers), len(spec.Containers)
		for c := range EveryContainer(spec) {
			list, i := "initContainers", n
			if n >= inits+regular {
				list, i = "ephemeralContainers", n-inits-regular
			} else if n >= inits {
				list, i = "containers", n-inits
			}
			if n++; !yield(f.At(list).Index(i), c) {
				return
			}
		}
	}
}

// IsSidecar reports whether an init container keeps running beside the others.
func IsSidecar(c *corev1.Container) bool {
	return c.RestartPolicy != nil && *c.RestartPolicy == corev1.ContainerRestartPolicyAlways
}

// ValidateTemplate checks a defaulted pod template.
func ValidateTemplate(f check.Field, template *corev1.PodTemplateSpec) {
	f.At("labels").Labels(template.Labels)
	f.At("annotations").Annotations(template.Annotations)
	ValidateAnnotations(f.At("annotations"), template.Annotations, &template.Spec)
	Validate(f.At("spec"), &template.Spec)
	if len(template.Spec.EphemeralContainers) > 0 {
		f.At("spec", "ephemeralContainers").Forbidden("ephemeral containers not allowed in pod template")
	}
}

// Validate checks a defaulted pod spec.
func Validate(f check.Field, spec *corev1.PodSpec) {
	validateContainers(f, spec, validateVolumes(f.At("volumes"), spec.Volumes))
	validateDNS(f, spec)
	validateScheduling(f, spec)
	validatePodSecurity(f, spec)

	check.OneOf(f.At("restartPolicy"), spec.RestartPolicy, corev1.RestartPolicyAlways, corev1.RestartPolicyOnFailure, corev1.RestartPolicyNever)
	check.Between(f.At("activeDeadlineSeconds"), spec.ActiveDeadlineSeconds, 1, math.MaxInt32)
	f.At("serviceAccountName").May(spec.ServiceAccountName, check.DNSSubdomain)
	if spec.RuntimeClassName != nil {
		f.At("runtimeClassName").Is(*spec.RuntimeClassName, check.DNSSubdomain)
	}
	for i, gate := range spec.ReadinessGates {
		f.At("readinessGates").Index(i).At("conditionType").Is(string(gate.ConditionType), check.QualifiedName)
	}
	validateOS(f, spec)
	validateHostProcess(f, spec)
	ValidateOverhead(f.At("overhead"), spec.Overhead)
	if spec.Resources != nil {
		validatePodResources(f.At("resources"), spec)
	}
	claims := check.Seen[string]{}
	for i, claim := range spec.ResourceClaims {
		at := f.At("resourceClaims").Index(i)
		at.At("name").Must(claim.Name, check.DNSLabel)
		claims.Once(at.At("name"), claim.Name)
		at.At("resourceClaimName").NilOr(claim.ResourceClaimName, check.DNSSubdomain)
		at.At("resourceClaimTemplateName").NilOr(claim.ResourceClaimTemplateName, check.DNSSubdomain)
		if len(check.Chosen(&claim)) != 1 {
			at.Invalid(claim, "must specify one of: `resourceClaimName`, `resourceClaimTemplateName`")
		}
	}
}

// validateDNS covers what ends up in a pod's hostname, hosts and resolv.conf.
func validateDNS(f check.Field, spec *corev1.PodSpec) {
	f.At("hostname").May(spec.Hostname, check.DNSLabel)
	f.At("subdomain").May(spec.Subdomain, check.DNSLabel)
	if spec.HostnameOverride != nil {
		f.At("hostnameOverride").Is(*spec.HostnameOverride, check.DNSSubdomain)
		f.At("hostnameOverride").MaxLength(*spec.HostnameOverride, 64)
		f.At("hostnameOverride").SetIf(true, !spec.HostNetwork && !ptr.Deref(spec.SetHostnameAsFQDN, false), "hostNetwork and setHostnameAsFQDN are false")
	}
	for i, alias := range spec.HostAliases {
		f.At("hostAliases").Index(i).At("ip").IP(alias.IP)
		for j, name := range alias.Hostnames {
			f.At("hostAliases").Index(i).At("hostnames").Index(j).Is(name, check.DNSSubdomain)
		}
	}
	check.OneOf(f.At("dnsPolicy"), spec.DNSPolicy, corev1.DNSClusterFirstWithHostNet, corev1.DNSClusterFirst, corev1.DNSDefault, corev1.DNSNone)
	switch none := spec.DNSPolicy == corev1.DNSNone; {
	case none && spec.DNSConfig == nil:
		f.At("dnsConfig").Required("must provide `dnsConfig` when `dnsPolicy` is None")
	case none && len(spec.DNSConfig.Nameservers) == 0:
		f.At("dnsConfig", "nameservers").Required("must provide at least one DNS nameserver when `dnsPolicy` is None")
	case spec.DNSConfig != nil:
		validateResolver(f.At("dnsConfig"), spec.DNSConfig)
	}
}

func validateResolver(f check.Field, config *corev1.PodDNSConfig) {
	if len(config.Nameservers) > 3 {
		f.At("nameservers").Invalid(config.Nameservers, "must not have more than 3 nameservers")
	}
	for i, server := range config.Nameservers {
		f.At("nameservers").Index(i).IP(server)
	}
	if len(config.Searches) > 32 || len(strings.Join(config.Searches, " ")) > 2048 {
		f.At("searches").Invalid(config.Searches, "must not have more than 32 search paths or 2048 characters")
	}
	for i, domain := range config.Searches {
		if domain != "." {
			f.At("searches").Index(i).Is(strings.TrimSuffix(domain, "."), validation.IsDNS1123SubdomainWithUnderscore)
		}
	}
	for i, option := range config.Options {
		f.At("options").Index(i).Present(option.Name)
		if text := option.Name + ptr.Deref(option.Value, ""); strings.ContainsFunc(text, unicode.IsControl) {
			f.At("options").Index(i).Invalid(text, "must not contain control characters")
		}
	}
}
