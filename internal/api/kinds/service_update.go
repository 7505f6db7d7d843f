package kinds

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/semantic"
)

// inherit gives an updated Service what the server allocated to the old one, so
// that a manifest which never named those values can be applied again.
func inherit(spec, old *corev1.ServiceSpec) {
	if hasClusterIP(spec) && hasClusterIP(old) {
		spec.ClusterIP = cmp.Or(spec.ClusterIP, old.ClusterIP)
		spec.IPFamilyPolicy = cmp.Or(spec.IPFamilyPolicy, old.IPFamilyPolicy)
		inheritFamilies(spec, old)
	}
	if spec.ClusterIP != old.ClusterIP && slices.Equal(spec.ClusterIPs, old.ClusterIPs) {
		spec.ClusterIPs = nil // The client knows only clusterIP.
	}
	if hasHealthCheck(spec) && hasHealthCheck(old) {
		spec.HealthCheckNodePort = cmp.Or(spec.HealthCheckNodePort, old.HealthCheckNodePort)
	}
	if !hasNodePorts(spec) || !hasNodePorts(old) {
		return
	}
	asked := nodePortsOf(spec)
	for i := range spec.Ports {
		port := &spec.Ports[i]
		was := slices.IndexFunc(old.Ports, func(p corev1.ServicePort) bool { return p.Name == port.Name })
		if port.NodePort == 0 && was >= 0 && !slices.Contains(asked, old.Ports[was].NodePort) {
			port.NodePort = old.Ports[was].NodePort
		}
	}
}

// inheritFamilies keeps the second family, unless the update asks for one alone.
func inheritFamilies(spec, old *corev1.ServiceSpec) {
	single := ptr.Deref(spec.IPFamilyPolicy, "") == corev1.IPFamilyPolicySingleStack
	if len(spec.IPFamilies) == 0 || slices.Equal(spec.IPFamilies, old.IPFamilies) {
		if spec.IPFamilies = slices.Clone(old.IPFamilies); single && len(old.IPFamilies) > 1 {
			spec.IPFamilies = spec.IPFamilies[:1]
		}
	}
	if len(old.ClusterIPs) > 1 && spec.ClusterIP == old.ClusterIP && (len(spec.ClusterIPs) < 2 || slices.Equal(spec.ClusterIPs, old.ClusterIPs)) {
		if spec.ClusterIPs = slices.Clone(old.ClusterIPs); single {
			spec.ClusterIPs = spec.ClusterIPs[:1]
		}
	}
}

// shed clears the fields that a Service's new type has no use for, unless the
// update itself changed them, in which case validation says what is wrong.
func shed(spec, old *corev1.ServiceSpec) {
	if hasClusterIP(old) && !hasClusterIP(spec) {
		clearIfSame(&spec.ClusterIP, old.ClusterIP)
		clearIfSame(&spec.ClusterIPs, old.ClusterIPs)
		clearIfSame(&spec.IPFamilies, old.IPFamilies)
		clearIfSame(&spec.IPFamilyPolicy, old.IPFamilyPolicy)
		clearIfSame(&spec.InternalTrafficPolicy, old.InternalTrafficPolicy)
	}
	if hasNodePorts(old) && !hasNodePorts(spec) {
		for i := range spec.Ports {
			if slices.Contains(nodePortsOf(old), spec.Ports[i].NodePort) {
				spec.Ports[i].NodePort = 0
			}
		}
	}
	if isExposed(old) && !isExposed(spec) {
		clearIfSame(&spec.ExternalTrafficPolicy, old.ExternalTrafficPolicy)
	}
	if hasHealthCheck(old) && !hasHealthCheck(spec) {
		clearIfSame(&spec.HealthCheckNodePort, old.HealthCheckNodePort)
	}
	if isLoadBalancer(old) && !isLoadBalancer(spec) {
		clearIfSame(&spec.AllocateLoadBalancerNodePorts, old.AllocateLoadBalancerNodePorts)
		clearIfSame(&spec.LoadBalancerClass, old.LoadBalancerClass)
	}
}

func clearIfSame[T any](value *T, old T) {
	if semantic.Equal(*value, old) {
		var zero T
		*value = zero
	}
}

func dropStaleIngress(s, _ *corev1.Service) {
	if !isLoadBalancer(&s.Spec) {
		s.Status.LoadBalancer = corev1.LoadBalancerStatus{}
	}
}
