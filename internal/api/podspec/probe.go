package podspec

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/api/check"
)

// validateProbes checks a container's probes and lifecycle hooks.
func validateProbes(f check.Field, c *corev1.Container, spec *corev1.PodSpec) {
	validateKillingProbe(f.At("livenessProbe"), c.LivenessProbe)
	validateKillingProbe(f.At("startupProbe"), c.StartupProbe)
	if probe := c.ReadinessProbe; probe != nil {
		validateProbe(f.At("readinessProbe"), probe)
		if probe.TerminationGracePeriodSeconds != nil {
			f.At("readinessProbe", "terminationGracePeriodSeconds").Invalid(*probe.TerminationGracePeriodSeconds, "must not be set for readinessProbes")
		}
	}
	if c.Lifecycle != nil {
		grace := ptr.Deref(spec.TerminationGracePeriodSeconds, 0)
		validateHook(f.At("lifecycle", "postStart"), c.Lifecycle.PostStart, grace)
		validateHook(f.At("lifecycle", "preStop"), c.Lifecycle.PreStop, grace)
	}
}

func forbidProbes(f check.Field, c *corev1.Container, reason string) {
	f.Forbid(reason, map[string]bool{
		"lifecycle": c.Lifecycle != nil, "livenessProbe": c.LivenessProbe != nil, "readinessProbe": c.ReadinessProbe != nil, "startupProbe": c.StartupProbe != nil,
	})
}

func validateKillingProbe(f check.Field, probe *corev1.Probe) {
	if probe == nil {
		return
	}
	validateProbe(f, probe)
	if probe.SuccessThreshold != 1 {
		f.At("successThreshold").Invalid(probe.SuccessThreshold, "must be 1")
	}
}

func validateProbe(f check.Field, probe *corev1.Probe) {
	check.ExactlyOne(f, &probe.ProbeHandler, "handler type")
	validateActions(f, probe.Exec, probe.HTTPGet, probe.TCPSocket)
	if probe.GRPC != nil {
		f.At("grpc", "port").Port(probe.GRPC.Port)
	}
	check.AtLeast(f.At("initialDelaySeconds"), &probe.InitialDelaySeconds, 0)
	check.AtLeast(f.At("timeoutSeconds"), &probe.TimeoutSeconds, 0)
	check.AtLeast(f.At("periodSeconds"), &probe.PeriodSeconds, 0)
	check.AtLeast(f.At("successThreshold"), &probe.SuccessThreshold, 0)
	check.AtLeast(f.At("failureThreshold"), &probe.FailureThreshold, 0)
	check.AtLeast(f.At("terminationGracePeriodSeconds"), probe.TerminationGracePeriodSeconds, 1)
}

func validateHook(f check.Field, hook *corev1.LifecycleHandler, grace int64) {
	if hook == nil {
		return
	}
	check.ExactlyOne(f, hook, "handler type")
	validateActions(f, hook.Exec, hook.HTTPGet, hook.TCPSocket)
	if hook.Sleep != nil {
		check.Between(f.At("sleep"), &hook.Sleep.Seconds, 0, grace)
	}
}

func validateActions(f check.Field, exec *corev1.ExecAction, get *corev1.HTTPGetAction, socket *corev1.TCPSocketAction) {
	if exec != nil && len(exec.Command) == 0 {
		f.At("exec", "command").Required("")
	}
	if get != nil {
		f.At("httpGet", "port").PortOrName(get.Port)
		check.OneOf(f.At("httpGet", "scheme"), get.Scheme, corev1.URISchemeHTTP, corev1.URISchemeHTTPS)
		for _, header := range get.HTTPHeaders {
			f.At("httpGet", "httpHeaders").Is(header.Name, validation.IsHTTPHeaderName)
		}
	}
	if socket != nil {
		f.At("tcpSocket", "port").PortOrName(socket.Port)
	}
}
