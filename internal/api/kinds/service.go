package kinds

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"cluster.local/proa/internal/api/check"
)

func services() row {
	return kind[*corev1.Service]{
		Plural: "services", Short: []string{"svc"}, Categories: []string{"all"}, Name: apivalidation.NameIsDNSLabel,
		Status: true, CreateOnUpdate: true, ReturnDeleted: true,
		Default:        defaultService,
		OnUpdate:       dropStaleIngress,
		Validate:       validateService,
		ValidateUpdate: validateServiceUpdate,
		ValidateStatus: validateServiceStatus,
		Claims:         serviceClaims,
		Extend:         extendServices,
		Fields: func(s *corev1.Service) fields.Set {
			return fields.Set{"spec.clusterIP": s.Spec.ClusterIP, "spec.type": string(s.Spec.Type)}
		},
		Columns: columns(
			text("Type", func(s *corev1.Service) string { return string(s.Spec.Type) }),
			text("Cluster-IP", func(s *corev1.Service) string { return orNone(s.Spec.ClusterIP) }),
			text("External-IP", externalAddresses),
			text("Port(s)", func(s *corev1.Service) string { return orNone(joinEach(s.Spec.Ports, describePort)) }),
			text("Selector", func(s *corev1.Service) string { return labels.FormatLabels(s.Spec.Selector) }).wide()),
	}
}

func hasClusterIP(spec *corev1.ServiceSpec) bool { return spec.Type != corev1.ServiceTypeExternalName }

func isHeadless(spec *corev1.ServiceSpec) bool { return spec.ClusterIP == corev1.ClusterIPNone }

func isLoadBalancer(spec *corev1.ServiceSpec) bool {
	return spec.Type == corev1.ServiceTypeLoadBalancer
}

func hasNodePorts(spec *corev1.ServiceSpec) bool {
	return spec.Type == corev1.ServiceTypeNodePort || isLoadBalancer(spec)
}

func hasHealthCheck(spec *corev1.ServiceSpec) bool {
	return isLoadBalancer(spec) && spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal
}

func isExposed(spec *corev1.ServiceSpec) bool {
	return hasNodePorts(spec) || spec.Type == corev1.ServiceTypeClusterIP && len(spec.ExternalIPs) > 0
}

func defaultService(s *corev1.Service) {
	spec := &s.Spec
	spec.Type = cmp.Or(spec.Type, corev1.ServiceTypeClusterIP)
	spec.SessionAffinity = cmp.Or(spec.SessionAffinity, corev1.ServiceAffinityNone)
	switch spec.SessionAffinity {
	case corev1.ServiceAffinityNone:
		spec.SessionAffinityConfig = nil
	case corev1.ServiceAffinityClientIP:
		if c := spec.SessionAffinityConfig; c == nil || c.ClientIP == nil || c.ClientIP.TimeoutSeconds == nil {
			timeout := corev1.DefaultClientIPServiceAffinitySeconds
			spec.SessionAffinityConfig = &corev1.SessionAffinityConfig{ClientIP: &corev1.ClientIPConfig{TimeoutSeconds: &timeout}}
		}
	}
	for i := range spec.Ports {
		port := &spec.Ports[i]
		port.Protocol = cmp.Or(port.Protocol, corev1.ProtocolTCP)
		if port.TargetPort == intstr.FromInt32(0) || port.TargetPort == intstr.FromString("") {
			port.TargetPort = intstr.FromInt32(port.Port)
		}
	}
	if isExposed(spec) {
		spec.ExternalTrafficPolicy = cmp.Or(spec.ExternalTrafficPolicy, corev1.ServiceExternalTrafficPolicyCluster)
	}
	if hasClusterIP(spec) {
		spec.InternalTrafficPolicy = cmp.Or(spec.InternalTrafficPolicy, new(corev1.ServiceInternalTrafficPolicyCluster))
	}
	if isLoadBalancer(spec) {
		spec.AllocateLoadBalancerNodePorts = cmp.Or(spec.AllocateLoadBalancerNodePorts, new(true))
	}
	for i := range s.Status.LoadBalancer.Ingress {
		if ingress := &s.Status.LoadBalancer.Ingress[i]; ingress.IP != "" {
			ingress.IPMode = cmp.Or(ingress.IPMode, new(corev1.LoadBalancerIPModeVIP))
		}
	}
}

func validateService(f check.Field, s *corev1.Service) {
	f, spec := f.At("spec"), &s.Spec
	check.OneOf(f.At("type"), spec.Type, corev1.ServiceTypeClusterIP, corev1.ServiceTypeExternalName, corev1.ServiceTypeLoadBalancer, corev1.ServiceTypeNodePort)
	f.At("selector").Labels(spec.Selector)
	validateServicePorts(f.At("ports"), spec)
	validateServiceAddresses(f, spec)
	validateServiceTraffic(f, spec)
	validateLoadBalancer(f, spec)
}

func validateServicePorts(f check.Field, spec *corev1.ServiceSpec) {
	if len(spec.Ports) == 0 && hasClusterIP(spec) && !isHeadless(spec) {
		f.Required("")
	}
	names, ports, nodePorts := check.Seen[string]{}, check.Seen[string]{}, check.Seen[string]{}
	for i, port := range spec.Ports {
		at := f.Index(i)
		if port.Name != "" {
			at.At("name").Is(port.Name, check.DNSLabel)
			names.Once(at.At("name"), port.Name)
		} else if len(spec.Ports) > 1 {
			at.At("name").Required("")
		}
		at.At("port").Port(port.Port)
		at.At("protocol").Protocol(port.Protocol)
		at.At("targetPort").PortOrName(port.TargetPort)
		if port.AppProtocol != nil {
			at.At("appProtocol").Is(*port.AppProtocol, check.QualifiedName)
		}
		ports.Once(at, fmt.Sprintf("%d/%s", port.Port, port.Protocol))
		if port.NodePort == 0 {
			continue
		}
		nodePorts.Once(at.At("nodePort"), fmt.Sprintf("%d/%s", port.NodePort, port.Protocol))
		if spec.Type == corev1.ServiceTypeClusterIP {
			at.At("nodePort").Forbidden("may not be used when `type` is 'ClusterIP'")
		}
	}
}

func validateServiceAddresses(f check.Field, spec *corev1.ServiceSpec) {
	for i, address := range spec.ExternalIPs {
		validateRoutable(f.At("externalIPs").Index(i), address)
	}
	if !hasClusterIP(spec) {
		f.At("externalName").Must(strings.TrimSuffix(spec.ExternalName, "."), check.DNSSubdomain)
		f.Forbid("may not be set for ExternalName services", map[string]bool{
			"clusterIPs": len(spec.ClusterIPs) > 0, "ipFamilies": len(spec.IPFamilies) > 0, "ipFamilyPolicy": spec.IPFamilyPolicy != nil,
		})
		return
	}
	if isHeadless(spec) && hasNodePorts(spec) {
		f.At("clusterIPs").Index(0).Invalid(spec.ClusterIP, fmt.Sprintf("may not be set to 'None' for %s services", spec.Type))
	}
	switch ips := spec.ClusterIPs; {
	case len(ips) > 0 && ips[0] != spec.ClusterIP:
		f.At("clusterIPs").Invalid(ips, "first value must match `clusterIP`")
	case len(ips) > 1 && (isHeadless(spec) || len(ips) > len(spec.IPFamilies)):
		f.At("clusterIPs").Invalid(ips, "must hold one address for each of `ipFamilies`, or 'None' alone")
	}
	validateFamilies(f, spec)
}

func validateFamilies(f check.Field, spec *corev1.ServiceSpec) {
	before := f.Count()
	check.NilOrOneOf(f.At("ipFamilyPolicy"), spec.IPFamilyPolicy,
		corev1.IPFamilyPolicyPreferDualStack, corev1.IPFamilyPolicyRequireDualStack, corev1.IPFamilyPolicySingleStack)
	check.SetOf(f.At("ipFamilies"), spec.IPFamilies, corev1.IPv4Protocol, corev1.IPv6Protocol)
	if policy := spec.IPFamilyPolicy; f.Count() == before && len(spec.IPFamilies) > 1 && policy != nil && *policy == corev1.IPFamilyPolicySingleStack {
		f.At("ipFamilyPolicy").Invalid(*policy, "must be 'RequireDualStack' or 'PreferDualStack' when multiple IP families are specified")
	}
}

// validateRoutable refuses addresses that would lead traffic into a node itself.
func validateRoutable(f check.Field, address string) {
	f.IP(address)
	if ip, err := netip.ParseAddr(address); err == nil && (ip.IsUnspecified() || ip.IsLoopback() || ip.IsLinkLocalUnicast() || ip.IsLinkLocalMulticast()) {
		f.Invalid(address, "may not be unspecified, loopback or link-local")
	}
}

func validateServiceTraffic(f check.Field, spec *corev1.ServiceSpec) {
	check.OneOf(f.At("sessionAffinity"), spec.SessionAffinity, corev1.ServiceAffinityClientIP, corev1.ServiceAffinityNone)
	if c := spec.SessionAffinityConfig; c != nil && c.ClientIP != nil {
		check.Between(f.At("sessionAffinityConfig", "clientIP", "timeoutSeconds"), c.ClientIP.TimeoutSeconds, 1, 86400)
	}
	if isExposed(spec) {
		check.OneOf(f.At("externalTrafficPolicy"), spec.ExternalTrafficPolicy, corev1.ServiceExternalTrafficPolicyCluster, corev1.ServiceExternalTrafficPolicyLocal)
	} else if spec.ExternalTrafficPolicy != "" {
		f.At("externalTrafficPolicy").Invalid(spec.ExternalTrafficPolicy, "may only be set for externally-accessible services")
	}
	check.NilOrOneOf(f.At("internalTrafficPolicy"), spec.InternalTrafficPolicy, corev1.ServiceInternalTrafficPolicyCluster, corev1.ServiceInternalTrafficPolicyLocal)
	check.NilOrOneOf(f.At("trafficDistribution"), spec.TrafficDistribution, "PreferClose", "PreferSameNode", "PreferSameZone")
	if spec.HealthCheckNodePort != 0 && !hasHealthCheck(spec) {
		f.At("healthCheckNodePort").Invalid(spec.HealthCheckNodePort, "may only be set when `type` is 'LoadBalancer' and `externalTrafficPolicy` is 'Local'")
	}
}

func validateLoadBalancer(f check.Field, spec *corev1.ServiceSpec) {
	for i, cidr := range spec.LoadBalancerSourceRanges {
		f.At("LoadBalancerSourceRanges").Index(i).CIDR(strings.TrimSpace(cidr))
	}
	if spec.LoadBalancerClass != nil {
		f.At("loadBalancerClass").Is(*spec.LoadBalancerClass, check.QualifiedName)
	}
	if isLoadBalancer(spec) {
		return
	}
	f.Forbid("may only be used when `type` is 'LoadBalancer'", map[string]bool{
		"LoadBalancerSourceRanges":      len(spec.LoadBalancerSourceRanges) > 0,
		"allocateLoadBalancerNodePorts": spec.AllocateLoadBalancerNodePorts != nil,
		"loadBalancerClass":             spec.LoadBalancerClass != nil,
	})
}

func validateServiceUpdate(f check.Field, s, old *corev1.Service) {
	if hasClusterIP(&s.Spec) && hasClusterIP(&old.Spec) && s.Spec.ClusterIP != old.Spec.ClusterIP {
		f.At("spec", "clusterIPs").Index(0).Invalid(s.Spec.ClusterIPs, "may not change once set")
	}
	if ips, was := s.Spec.ClusterIPs, old.Spec.ClusterIPs; len(ips) > 1 && len(was) > 1 && ips[1] != was[1] {
		f.At("spec", "clusterIPs").Index(1).Invalid(ips, "may not change once set")
	}
	if isLoadBalancer(&s.Spec) && isLoadBalancer(&old.Spec) {
		check.Immutable(f.At("spec", "loadBalancerClass"), s.Spec.LoadBalancerClass, old.Spec.LoadBalancerClass)
	}
	if hasHealthCheck(&s.Spec) && hasHealthCheck(&old.Spec) {
		check.Immutable(f.At("spec", "healthCheckNodePort"), s.Spec.HealthCheckNodePort, old.Spec.HealthCheckNodePort)
	}
}

func validateServiceStatus(f check.Field, s, _ *corev1.Service) {
	f = f.At("status", "loadBalancer", "ingress")
	if len(s.Status.LoadBalancer.Ingress) > 0 && !isLoadBalancer(&s.Spec) {
		f.Forbidden("may only be used when `spec.type` is 'LoadBalancer'")
	}
	for i, ingress := range s.Status.LoadBalancer.Ingress {
		if ingress.IP != "" {
			f.Index(i).At("ip").IP(ingress.IP)
		}
		f.Index(i).At("hostname").May(ingress.Hostname, check.DNSSubdomain)
	}
}

func externalAddresses(s *corev1.Service) string {
	if !hasClusterIP(&s.Spec) {
		return s.Spec.ExternalName
	}
	var assigned []string
	for _, ingress := range s.Status.LoadBalancer.Ingress {
		assigned = append(assigned, cmp.Or(ingress.IP, ingress.Hostname))
	}
	all := strings.Join(slices.Concat(assigned, s.Spec.ExternalIPs), ",")
	if isLoadBalancer(&s.Spec) {
		return cmp.Or(all, "<pending>")
	}
	return orNone(all)
}

func describePort(port corev1.ServicePort) string {
	if port.NodePort != 0 {
		return fmt.Sprintf("%d:%d/%s", port.Port, port.NodePort, port.Protocol)
	}
	return fmt.Sprintf("%d/%s", port.Port, port.Protocol)
}
