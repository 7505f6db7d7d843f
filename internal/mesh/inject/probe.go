package inject

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"cluster.local/proa/internal/mesh/statusport"
)

// eachHandler shows visit the probes and HTTP hooks of the application, each with its path on the status port.
func eachHandler(spec *corev1.PodSpec, visit func(c *corev1.Container, path string, handler *corev1.ProbeHandler)) {
	for _, containers := range [][]corev1.Container{spec.InitContainers, spec.Containers} {
		for i := range containers {
			c := &containers[i]
			for name, probe := range map[string]*corev1.Probe{"readyz": c.ReadinessProbe, "livez": c.LivenessProbe, "startupz": c.StartupProbe} {
				if probe != nil {
					visit(c, "/app-health/"+c.Name+"/"+name, &probe.ProbeHandler)
				}
			}
			if c.Lifecycle == nil {
				continue
			}
			for name, hook := range map[string]*corev1.LifecycleHandler{"poststartz": c.Lifecycle.PostStart, "prestopz": c.Lifecycle.PreStop} {
				if hook != nil && hook.HTTPGet != nil {
					handler := corev1.ProbeHandler{HTTPGet: hook.HTTPGet}
					visit(c, "/app-lifecycle/"+c.Name+"/"+name, &handler)
					hook.HTTPGet = handler.HTTPGet
				}
			}
		}
	}
}

// moveProbes has the sidecar probe for the node. The node has no identity for a
// policy to admit, and its TCP probes would find the proxy always listening.
func (in *injection) moveProbes(proxy *corev1.Container) (err error) {
	if !in.rewrite || in.statusPort == 0 {
		return nil
	}
	probes := map[string]statusport.Probe{}
	eachHandler(&in.pod.Spec, func(c *corev1.Container, path string, h *corev1.ProbeHandler) {
		action := func(port intstr.IntOrString) *statusport.Action {
			i := slices.IndexFunc(c.Ports, func(p corev1.ContainerPort) bool { return p.Name == port.StrVal })
			if port.Type == intstr.String && i >= 0 {
				return &statusport.Action{Port: c.Ports[i].ContainerPort}
			} else if port.IntValue() < 1 || port.IntValue() > 65535 {
				err = fmt.Errorf("a probe or hook of the container %s names the port %q, which it does not have", c.Name, port.String())
			}
			return &statusport.Action{Port: int32(port.IntValue())}
		}
		var probe statusport.Probe
		switch {
		case h.HTTPGet != nil && h.HTTPGet.Host == "":
			probe.HTTP = action(h.HTTPGet.Port)
			probe.HTTP.Path, probe.HTTP.Scheme = h.HTTPGet.Path, string(h.HTTPGet.Scheme)
			for _, header := range h.HTTPGet.HTTPHeaders {
				probe.HTTP.Headers = append(probe.HTTP.Headers, statusport.Header(header))
			}
		case h.TCPSocket != nil && h.TCPSocket.Host == "":
			probe.TCP = action(h.TCPSocket.Port)
		case h.GRPC != nil:
			probe.GRPC = action(intstr.FromInt32(h.GRPC.Port))
			probe.GRPC.Service = h.GRPC.Service
		default:
			return
		}
		probes[path], *h = probe, corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: path, Port: intstr.FromInt32(in.statusPort)}}
	})
	if len(probes) > 0 {
		proxy.Env = append(proxy.Env, verbatim(statusport.ProbesVariable, encode(probes)))
	}
	return err
}

// verbatim keeps the node from expanding $(NAME) in JSON.
func verbatim(name, text string) corev1.EnvVar {
	return corev1.EnvVar{Name: name, Value: strings.ReplaceAll(text, "$", `\u0024`)}
}

func restoreProbes(spec *corev1.PodSpec, proxy *corev1.Container) error {
	var probes map[string]statusport.Probe
	if text := variable(proxy, statusport.ProbesVariable); text != "" {
		if err := json.Unmarshal([]byte(text), &probes); err != nil {
			return fmt.Errorf("the variable %s of %s: %w", statusport.ProbesVariable, ProxyContainer, err)
		}
	}
	eachHandler(spec, func(_ *corev1.Container, _ string, h *corev1.ProbeHandler) {
		if h.HTTPGet == nil {
			return
		}
		switch probe := probes[h.HTTPGet.Path]; {
		case probe.HTTP != nil:
			h.HTTPGet = &corev1.HTTPGetAction{Port: intstr.FromInt32(probe.HTTP.Port), Path: probe.HTTP.Path, Scheme: corev1.URIScheme(probe.HTTP.Scheme)}
			for _, header := range probe.HTTP.Headers {
				h.HTTPGet.HTTPHeaders = append(h.HTTPGet.HTTPHeaders, corev1.HTTPHeader(header))
			}
		case probe.TCP != nil:
			*h = corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromInt32(probe.TCP.Port)}}
		case probe.GRPC != nil:
			*h = corev1.ProbeHandler{GRPC: &corev1.GRPCAction{Port: probe.GRPC.Port, Service: probe.GRPC.Service}}
		}
	})
	return nil
}
