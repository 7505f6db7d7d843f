package kinds

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/api/check"
)

const ingressClassAnnotation = "kubernetes.io/ingress.class"

func ingresses() row {
	type ingress = networkingv1.Ingress
	return kind[*ingress]{
		Plural: "ingresses", Short: []string{"ing"}, Status: true,
		Generation: specOf[*ingress],
		Validate:   validateIngress,
		ValidateCreate: func(f check.Field, i *ingress) {
			if class, ok := i.Annotations[ingressClassAnnotation]; ok && class != ptr.Deref(i.Spec.IngressClassName, class) {
				f.At("annotations", ingressClassAnnotation).Invalid(class, "must match `ingressClassName` when both are specified")
			}
		},
		ValidateStatus: func(f check.Field, i, _ *ingress) {
			for at, point := range check.Each(f.At("status", "loadBalancer", "ingress"), i.Status.LoadBalancer.Ingress) {
				if point.IP != "" {
					at.At("ip").IP(point.IP)
				}
				at.At("hostname").May(point.Hostname, hostName)
			}
		},
		Warn: func(i *ingress) []string {
			if _, ok := i.Annotations[ingressClassAnnotation]; ok && i.Spec.IngressClassName == nil {
				return []string{`annotation "kubernetes.io/ingress.class" is deprecated, please use 'spec.ingressClassName' instead`}
			}
			return nil
		},
		Columns: columns(
			text("Class", func(i *ingress) string { return orNone(ptr.Deref(i.Spec.IngressClassName, "")) }),
			text("Hosts", ingressHosts),
			text("Address", func(i *ingress) string {
				var addresses []string
				for _, point := range i.Status.LoadBalancer.Ingress {
					addresses = append(addresses, cmp.Or(point.IP, point.Hostname))
				}
				slices.Sort(addresses)
				return strings.Join(slices.Compact(addresses), ",")
			}),
			text("Ports", func(i *ingress) string {
				if len(i.Spec.TLS) > 0 {
					return "80, 443"
				}
				return "80"
			})),
	}
}

func ingressHosts(i *networkingv1.Ingress) string {
	var hosts []string
	for _, rule := range i.Spec.Rules {
		if rule.Host != "" {
			hosts = append(hosts, rule.Host)
		}
	}
	return cmp.Or(abridge(hosts), "*")
}

func hostName(name string) []string {
	if _, err := netip.ParseAddr(name); err == nil {
		return []string{"must be a DNS name, not an IP address"}
	}
	return check.DNSSubdomain(name)
}

// orWildcard lets a name start with "*.".
func orWildcard(plain check.Format) check.Format {
	return func(name string) []string {
		if strings.Contains(name, "*") {
			return validation.IsWildcardDNS1123Subdomain(name)
		}
		return plain(name)
	}
}

func validateIngress(f check.Field, i *networkingv1.Ingress) {
	f, spec := f.At("spec"), &i.Spec
	if spec.DefaultBackend != nil {
		validateBackend(f.At("defaultBackend"), spec.DefaultBackend)
	} else if len(spec.Rules) == 0 {
		f.Invalid(spec.Rules, "either `defaultBackend` or `rules` must be specified")
	}
	f.At("ingressClassName").NilOr(spec.IngressClassName, check.DNSSubdomain)
	for at, tls := range check.Each(f.At("tls"), spec.TLS) {
		check.All(at.At("hosts"), tls.Hosts, orWildcard(check.DNSSubdomain))
		at.At("secretName").May(tls.SecretName, check.DNSSubdomain)
	}
	for at, rule := range check.Each(f.At("rules"), spec.Rules) {
		at.At("host").May(rule.Host, orWildcard(hostName))
		if rule.HTTP != nil && check.NotEmpty(at.At("http", "paths"), rule.HTTP.Paths) {
			for at, path := range check.Each(at.At("http", "paths"), rule.HTTP.Paths) {
				validateIngressPath(at, path)
			}
		}
	}
}

func validateIngressPath(f check.Field, p *networkingv1.HTTPIngressPath) {
	check.SetAndOneOf(f.At("pathType"), p.PathType, networkingv1.PathTypeExact, networkingv1.PathTypeImplementationSpecific, networkingv1.PathTypePrefix)
	if p.PathType == nil {
		return
	}
	literal := *p.PathType == networkingv1.PathTypeExact || *p.PathType == networkingv1.PathTypePrefix
	if (literal || *p.PathType == networkingv1.PathTypeImplementationSpecific && p.Path != "") && !strings.HasPrefix(p.Path, "/") {
		f.At("path").Invalid(p.Path, "must be an absolute path")
	}
	for _, ambiguous := range []string{"//", "/./", "/../", "%2f", "%2F"} {
		if literal && strings.Contains(strings.TrimSuffix(p.Path, "/")+"/", ambiguous) {
			f.At("path").Invalid(p.Path, fmt.Sprintf("must not contain '%s'", ambiguous))
		}
	}
	validateBackend(f.At("backend"), &p.Backend)
}

func validateBackend(f check.Field, b *networkingv1.IngressBackend) {
	switch service := b.Service; {
	case (service == nil) == (b.Resource == nil):
		f.Invalid("", "must specify exactly one of service and resource")
	case service == nil:
		validateTypedReference(f.At("resource"), b.Resource.APIGroup, b.Resource.Kind, b.Resource.Name)
	default:
		f.At("service", "name").Must(service.Name, check.DNSLabel)
		switch port := service.Port; {
		case (port.Name == "") == (port.Number == 0):
			f.Invalid("", "must specify exactly one of port name and port number")
		case port.Name != "":
			f.At("service", "port", "name").Is(port.Name, validation.IsValidPortName)
		default:
			f.At("service", "port", "number").Port(port.Number)
		}
	}
}

func validateTypedReference(f check.Field, group *string, kind, name string) {
	f.At("apiGroup").NilOr(group, check.DNSSubdomain)
	f.At("kind").Must(kind, check.PathSegment)
	f.At("name").Must(name, check.PathSegment)
}
