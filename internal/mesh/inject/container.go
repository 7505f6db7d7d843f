package inject

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"cluster.local/proa/internal/mesh/capture"
	"cluster.local/proa/internal/mesh/reach"
	"cluster.local/proa/internal/mesh/route"
	"cluster.local/proa/internal/mesh/xds"
)

const (
	proxyUser = 1337

	// Istio's places for proxyless gRPC.
	relayVolume       = "istio-xds"
	relayDir          = "/etc/istio/proxy"
	bootstrapVariable = "GRPC_XDS_BOOTSTRAP"
	bootstrapFile     = relayDir + "/grpc-bootstrap.json"
)

var credentialsVolume = reach.Way{}.Give(&corev1.Container{}).Name

// ports returns the TCP ports on which the proxy listens.
func (o options) ports() []int32 {
	own := []int32{route.HealthPort, xds.TapPort, o.statusPort}
	if o.gateway {
		return own
	}
	return append(own, capture.OutboundPort, capture.PlaintextPort, capture.HBONEPort)
}

func fromField(name, path string) corev1.EnvVar {
	return corev1.EnvVar{Name: name, ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{APIVersion: "v1", FieldPath: path}}}
}

func unprivileged() *corev1.SecurityContext {
	return &corev1.SecurityContext{
		RunAsUser: new(int64(proxyUser)), RunAsGroup: new(int64(capture.SidecarGroup)), RunAsNonRoot: new(true),
		AllowPrivilegeEscalation: new(false), ReadOnlyRootFilesystem: new(true),
		Capabilities:   &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
		SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
	}
}

func (in *injection) proxyContainer() corev1.Container {
	health := func() corev1.ProbeHandler {
		return corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: route.HealthPath, Port: intstr.FromInt32(route.HealthPort)}}
	}
	readiness := in.readiness
	readiness.ProbeHandler = health()
	c := corev1.Container{
		Name: ProxyContainer, Image: cmp.Or(in.image, in.Image), ImagePullPolicy: cmp.Or(in.PullPolicy, in.config.values.Global.ImagePullPolicy),
		Command: []string{program, "sidecar"}, Args: slices.Clone(in.flags),
		Env: slices.Concat([]corev1.EnvVar{
			fromField("POD_NAME", "metadata.name"), fromField("POD_NAMESPACE", "metadata.namespace"), fromField("POD_UID", "metadata.uid"),
			fromField("SERVICE_ACCOUNT", "spec.serviceAccountName"),
		}, in.env),
		Resources: *in.resources.DeepCopy(), VolumeMounts: slices.Clone(in.userMounts), SecurityContext: unprivileged(),
		StartupProbe:   &corev1.Probe{ProbeHandler: health(), PeriodSeconds: 1, TimeoutSeconds: 3, FailureThreshold: 600},
		ReadinessProbe: &readiness, TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
	}
	if in.statusPort != route.MetricsPort {
		c.Args = append(c.Args, fmt.Sprint("--status-port=", in.statusPort))
	}
	if in.gateway {
		c.Args = append(c.Args, "--gateway")
	} else {
		c.RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
	}
	return c
}

func (in *injection) captureContainer(proxy *corev1.Container) corev1.Container {
	c := corev1.Container{
		Name: ValidationContainer, Image: proxy.Image, ImagePullPolicy: proxy.ImagePullPolicy, Command: []string{program, "capture"},
		Resources: *proxy.Resources.DeepCopy(), SecurityContext: unprivileged(), TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
	}
	if in.NodeCaptures {
		c.Args = []string{"--check"}
	} else {
		c.Name = InitContainer
		c.SecurityContext.RunAsUser, c.SecurityContext.RunAsGroup, c.SecurityContext.RunAsNonRoot = new(int64(0)), new(int64(0)), new(false)
		c.SecurityContext.Capabilities.Add = []corev1.Capability{"NET_ADMIN"}
	}
	if !in.dns {
		c.Args = append(c.Args, noDNS)
	}
	c.Args = append(c.Args, in.selection...)
	if in.statusPort != 0 {
		c.Args = append(c.Args, fmt.Sprint("excludeInboundPorts=", in.statusPort))
	}
	return c
}

// allowLowPorts lets a gateway listen on 80 and 443.
func allowLowPorts(spec *corev1.PodSpec) {
	const name = "net.ipv4.ip_unprivileged_port_start"
	spec.SecurityContext = cmp.Or(spec.SecurityContext, &corev1.PodSecurityContext{})
	if !slices.ContainsFunc(spec.SecurityContext.Sysctls, func(s corev1.Sysctl) bool { return s.Name == name }) {
		spec.SecurityContext.Sysctls = append(spec.SecurityContext.Sysctls, corev1.Sysctl{Name: name, Value: "0"})
	}
}

// giveRelay shares a folder in which the proxy puts a socket for xDS, and gRPC's file that names it.
func giveRelay(spec *corev1.PodSpec, proxy *corev1.Container) corev1.Volume {
	mount := corev1.VolumeMount{Name: relayVolume, MountPath: relayDir}
	proxy.Args, proxy.VolumeMounts = append(proxy.Args, "--bootstrap="+bootstrapFile), append(proxy.VolumeMounts, mount)
	for i := range spec.Containers {
		c := &spec.Containers[i]
		if c.VolumeMounts = append(c.VolumeMounts, mount); variable(c, bootstrapVariable) == "" {
			c.Env = append(c.Env, corev1.EnvVar{Name: bootstrapVariable, Value: bootstrapFile})
		}
	}
	return corev1.Volume{Name: relayVolume, VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{Medium: corev1.StorageMediumMemory}}}
}

func takeRelay(spec *corev1.PodSpec) {
	for i := range spec.Containers {
		c := &spec.Containers[i]
		c.VolumeMounts = slices.DeleteFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return m.Name == relayVolume })
		c.Env = slices.DeleteFunc(c.Env, func(e corev1.EnvVar) bool { return e.Name == bootstrapVariable && e.Value == bootstrapFile })
	}
}

func variable(c *corev1.Container, name string) (value string) {
	for _, e := range c.Env {
		if e.Name == name {
			value = e.Value
		}
	}
	return value
}
