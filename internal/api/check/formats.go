package check

import (
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"
)

// DNSLabel is the format of one part of a host name.
func DNSLabel(s string) []string { return validation.IsDNS1123Label(s) }

// DNSSubdomain is the format of a host name, and of most objects' names.
func DNSSubdomain(s string) []string { return validation.IsDNS1123Subdomain(s) }

// QualifiedName is the format of a label's key.
func QualifiedName(s string) []string { return content.IsLabelKey(s) }

// LabelValue is the format of a label's value.
func LabelValue(s string) []string { return content.IsLabelValue(s) }

// DataKey is the format of a key that may become a file name.
func DataKey(s string) []string { return validation.IsConfigMapKey(s) }

// NoBacksteps is the format of a path that never climbs.
func NoBacksteps(s string) []string {
	if slices.Contains(strings.Split(s, "/"), "..") {
		return []string{"must not contain '..'"}
	}
	return nil
}

// DescendingPath is the format of a path that stays below its starting point.
func DescendingPath(s string) []string {
	if path.IsAbs(s) {
		return append(NoBacksteps(s), "must be a relative path")
	}
	return NoBacksteps(s)
}

// VolumeFile is the format of a file's path in a volume, where names that
// start with two dots are the node's own.
func VolumeFile(s string) []string {
	problems := DescendingPath(s)
	if problems == nil && strings.HasPrefix(s, "..") {
		return []string{"must not start with '..'"}
	}
	return problems
}

// IP requires an IP address in a form that all programs read alike.
func (f Field) IP(value string) {
	f.Add(validation.IsValidIPForLegacyField(f.path, value, true, nil)...)
}

// CIDR requires an address range.
func (f Field) CIDR(value string) {
	f.Add(validation.IsValidCIDRForLegacyField(f.path, value, true, nil)...)
}

// Port requires a port number.
func (f Field) Port(number int32) { Between(f, &number, 1, 65535) }

// PortOrName requires a port number or the name of a container's port.
func (f Field) PortOrName(port intstr.IntOrString) {
	if port.Type == intstr.Int {
		f.Port(port.IntVal)
	} else {
		f.Is(port.StrVal, validation.IsValidPortName)
	}
}

// Protocol requires a transport protocol.
func (f Field) Protocol(protocol corev1.Protocol) {
	OneOf(f, protocol, corev1.ProtocolSCTP, corev1.ProtocolTCP, corev1.ProtocolUDP)
}

// Labels checks the keys and values of labels.
func (f Field) Labels(labels map[string]string) {
	f.Add(metavalidation.ValidateLabels(labels, f.path)...)
}

// Annotations checks the keys and size of annotations.
func (f Field) Annotations(annotations map[string]string) {
	f.Add(apivalidation.ValidateAnnotations(annotations, f.path)...)
}

// Selector checks a label selector, if there is one.
func (f Field) Selector(selector *metav1.LabelSelector) {
	f.Add(metavalidation.ValidateLabelSelector(selector, metavalidation.LabelSelectorValidationOptions{}, f.path)...)
}
