package check

import (
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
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

// Anything is the format of free text.
func Anything(string) []string { return nil }

// PathSegment is the format of a name that fits in a URL.
func PathSegment(s string) []string { return content.IsPathSegmentName(s) }

// DriverName is the format of a storage or device driver's name.
func DriverName(s string) []string {
	if len(s) > 63 {
		return []string{content.MaxLenError(63)}
	}
	return DNSSubdomain(strings.ToLower(s))
}

// SignerName is the format of the name of a signer of certificates.
func SignerName(s string) []string {
	domain, name, _ := strings.Cut(s, "/")
	if !strings.Contains(domain, ".") || name == "" || len(s) > 571 {
		return []string{"must be a fully qualified domain and path of the form 'example.com/signer-name'"}
	}
	problems := DNSSubdomain(domain)
	for part := range strings.SplitSeq(name, ".") {
		problems = append(problems, DNSSubdomain(part)...)
	}
	return problems
}

// Problem turns a parser's error into the result of a Format.
func Problem(err error) []string {
	if err == nil {
		return nil
	}
	return []string{err.Error()}
}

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

// Conditions checks the conditions of a status.
func (f Field) Conditions(conditions []metav1.Condition) {
	f.Add(metavalidation.ValidateConditions(conditions, f.path)...)
}

// Quantity refuses a negative amount, if there is an amount.
func (f Field) Quantity(q *resource.Quantity) {
	if q != nil && q.Sign() < 0 {
		f.Invalid(q.String(), "must be greater than or equal to 0")
	}
}

// Positive is Quantity that also refuses zero.
func (f Field) Positive(q *resource.Quantity) {
	if q != nil && q.Sign() <= 0 {
		f.Invalid(q.String(), "must be greater than zero")
	}
}

// Quantities refuses negative amounts of resources.
func (f Field) Quantities(list corev1.ResourceList) {
	for name, quantity := range list {
		f.Key(string(name)).Quantity(&quantity)
	}
}
