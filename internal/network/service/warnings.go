package service

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"cluster.local/proa/internal/network/endpoint"
)

// Warnings names the fields of a Service that are accepted but have no effect.
// The traffic policies and traffic distribution are not among them: on a single
// node every endpoint is local, and the client's address is kept.
func Warnings(service *corev1.Service) []string {
	spec := service.Spec
	var warnings []string
	for _, check := range []struct {
		set     bool
		message string
	}{
		{spec.SessionAffinity == corev1.ServiceAffinityClientIP, "spec.sessionAffinity: ClientIP has no effect; each connection picks an endpoint at random"},
		{len(spec.ExternalIPs) > 0, "spec.externalIPs has no effect; use a node port"},
		{spec.Type == corev1.ServiceTypeLoadBalancer, "spec.type: LoadBalancer gets no external address; its cluster IP and node ports work"},
		{len(spec.LoadBalancerSourceRanges) > 0, "spec.loadBalancerSourceRanges has no effect"},
		{spec.HealthCheckNodePort != 0, "spec.healthCheckNodePort is not served"},
	} {
		if check.set {
			warnings = append(warnings, check.message)
		}
	}
	for i, port := range spec.Ports {
		if _, ok := protocolNumber(endpoint.Protocol(port)); !ok {
			warnings = append(warnings, fmt.Sprintf("spec.ports[%d].protocol: %s is not forwarded; only TCP and UDP are", i, port.Protocol))
		}
	}
	return warnings
}
