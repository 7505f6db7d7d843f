// Package inject adds proa's proxy to pods, by Istio's labels and annotations.
//
// Injection is a pure function of a pod and the configuration. It first takes out
// what an earlier one put in, so a second changes nothing. A pod that is to have
// a sidecar and cannot is refused, and one that has it starts no container of its
// own until its traffic is captured and its policies are in force.
package inject

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"cluster.local/proa/internal/mesh/capture"
	"cluster.local/proa/internal/mesh/reach"
)

// The containers that are added: the proxy, and before it one of the other two.
const (
	ProxyContainer = "istio-proxy"
	// InitContainer writes the capture rules.
	InitContainer = "istio-init"
	// ValidationContainer exits with ValidationFailed unless the node has written them.
	ValidationContainer = "istio-validation"
	ValidationFailed    = capture.Missing
)

const (
	program   = "/proa"
	autoImage = "auto"
	noDNS     = "--dns=false"

	statusAnnotation    = "sidecar.istio.io/status"
	overridesAnnotation = "proxy.istio.io/overrides"
	appArmorPrefix      = "container.apparmor.security.beta.kubernetes.io/"
)

// Settings are what injection must know of its cluster, beside the ConfigMaps.
type Settings struct {
	Image string    `json:"image"` // in which /proa is this program
	Way   reach.Way `json:"way,omitzero"`
	// NodeCaptures says that nodes call Capture, so that pods need no privilege.
	NodeCaptures bool   `json:"nodeCaptures,omitempty"`
	Revision     string `json:"revision,omitempty"`
	// PullPolicy, if set, is the image's whatever the values say.
	PullPolicy corev1.PullPolicy `json:"pullPolicy,omitempty"`
}

func runs(containers []corev1.Container, name, role string) *corev1.Container {
	for i := range containers {
		if c := &containers[i]; c.Name == name && slices.Equal(c.Command, []string{program, role}) {
			return c
		}
	}
	return nil
}

// Has reports whether a pod has a sidecar. It goes by what cannot change while the pod exists.
func Has(pod *corev1.Pod) bool {
	return !pod.Spec.HostNetwork && runs(pod.Spec.InitContainers, ProxyContainer, "sidecar") != nil
}

// IsGateway reports whether a pod was made a gateway by injection. Nothing of it is captured.
func IsGateway(pod *corev1.Pod) bool {
	return runs(pod.Spec.Containers, ProxyContainer, "sidecar") != nil
}

// AwaitsCapture reports whether a pod has a sidecar, and leaves its rules to the node.
func AwaitsCapture(pod *corev1.Pod) bool {
	return Has(pod) && runs(pod.Spec.InitContainers, ValidationContainer, "capture") != nil
}

// Capture writes the rules of a pod that awaits them into its network namespace,
// and does nothing for any other. It may be repeated. dns is the cluster's, if known.
func Capture(namespace string, pod *corev1.Pod, dns netip.Addr) error {
	if !AwaitsCapture(pod) {
		return nil
	}
	args := runs(pod.Spec.InitContainers, ValidationContainer, "capture").Args
	if slices.Contains(args, noDNS) {
		dns = netip.Addr{}
	}
	selection, err := capture.Select(slices.DeleteFunc(slices.Clone(args), func(arg string) bool { return strings.HasPrefix(arg, "--") }))
	if err != nil {
		return fmt.Errorf("the arguments of %s: %w", ValidationContainer, err)
	}
	return capture.Sidecar(namespace, selection, dns)
}

// A record is the annotation that lists what was added.
type record struct {
	InitContainers []string `json:"initContainers"`
	Containers     []string `json:"containers"`
	Volumes        []string `json:"volumes"`
	Revision       string   `json:"revision"`
}

// Pod injects, whatever the labels say. On an error the pod is to be thrown away.
func Pod(pod *corev1.Pod, settings Settings, config *Config) error {
	if config.Invalid != nil {
		return config.Invalid
	}
	if pod.Labels == nil {
		pod.Labels = map[string]string{}
	}
	if pod.Annotations == nil {
		pod.Annotations = map[string]string{}
	}
	if err := undo(pod); err != nil {
		return err
	}
	for key, value := range config.annotations {
		if !strings.HasPrefix(key, appArmorPrefix) {
			pod.Annotations[key] = value
		}
	}
	o, err := readOptions(pod, config)
	if err != nil {
		return err
	}
	in := &injection{Settings: settings, options: o, pod: pod, config: config}
	if err := in.add(); err != nil {
		return err
	}
	in.confine()
	in.mark()
	return nil
}

// An injection is the work on one pod.
type injection struct {
	Settings
	options
	pod    *corev1.Pod
	config *Config
	added  record
}

func (in *injection) add() error {
	spec := &in.pod.Spec
	written := in.takeWritten()
	if err := in.checkRoom(); err != nil {
		return err
	}
	proxy := in.proxyContainer()
	volumes := append([]corev1.Volume{in.Way.Give(&proxy)}, in.userVolumes...)
	if in.relay {
		volumes = append(volumes, giveRelay(spec, &proxy))
	}
	if !in.gateway {
		if err := in.moveProbes(&proxy); err != nil {
			return err
		}
	}
	in.moveScrape(&proxy)
	for _, volume := range volumes {
		if slices.ContainsFunc(spec.Volumes, func(v corev1.Volume) bool { return v.Name == volume.Name }) {
			return fmt.Errorf("the sidecar needs a volume named %s, and the pod has one; rename it", volume.Name)
		}
		spec.Volumes, in.added.Volumes = append(spec.Volumes, volume), append(in.added.Volumes, volume.Name)
	}
	for _, name := range in.config.values.Global.ImagePullSecrets {
		if secret := (corev1.LocalObjectReference{Name: name}); !slices.Contains(spec.ImagePullSecrets, secret) {
			spec.ImagePullSecrets = append(spec.ImagePullSecrets, secret)
		}
	}
	if err := override(&proxy, written); err != nil {
		return err
	}
	if in.gateway {
		spec.Containers, in.added.Containers = slices.Insert(spec.Containers, 0, proxy), []string{proxy.Name}
		allowLowPorts(spec)
		return nil
	}
	first := in.captureContainer(&proxy)
	if err := override(&first, written); err != nil {
		return err
	}
	spec.InitContainers, in.added.InitContainers = slices.Insert(spec.InitContainers, 0, first, proxy), []string{first.Name, proxy.Name}
	if len(spec.Containers) == 0 {
		return errors.New("the pod has no container but istio-proxy; a gateway needs the annotation inject.istio.io/templates: gateway")
	}
	return nil
}

// checkRoom refuses a pod that would get in the proxy's way, or pass it by.
func (in *injection) checkRoom() error {
	spec := &in.pod.Spec
	for _, c := range slices.Concat(spec.InitContainers, spec.Containers) {
		for _, port := range c.Ports {
			if port.Protocol != corev1.ProtocolUDP && slices.Contains(in.ports(), port.ContainerPort) {
				return fmt.Errorf("the container %s has the port %d, which the sidecar needs", c.Name, port.ContainerPort)
			}
		}
		var group *int64
		if spec.SecurityContext != nil {
			group = spec.SecurityContext.RunAsGroup
		}
		if c.SecurityContext != nil && c.SecurityContext.RunAsGroup != nil {
			group = c.SecurityContext.RunAsGroup
		}
		if group != nil && *group == capture.SidecarGroup {
			return fmt.Errorf("the container %s runs in the group %d, which is the sidecar's and is not captured; choose another", c.Name, *group)
		}
	}
	return nil
}

// confine gives the added containers their AppArmor profiles. The two that
// capture stand for each other, and a profile for an absent container would fail the pod.
func (in *injection) confine() {
	profiles := maps.Clone(in.pod.Annotations)
	maps.Copy(profiles, in.config.annotations)
	other := map[string]string{InitContainer: ValidationContainer, ValidationContainer: InitContainer}
	for name := range other {
		delete(in.pod.Annotations, appArmorPrefix+name)
	}
	for _, c := range slices.Concat(in.pod.Spec.InitContainers, in.pod.Spec.Containers) {
		for _, name := range []string{other[c.Name], c.Name} {
			if profile, ok := profiles[appArmorPrefix+name]; ok {
				in.pod.Annotations[appArmorPrefix+c.Name] = profile
			}
		}
	}
}

func (in *injection) mark() {
	if in.added.Revision = in.Revision; in.Revision == "" {
		in.added.Revision = defaultRevision
	}
	in.pod.Annotations[statusAnnotation], in.pod.Annotations[RevisionLabel] = encode(in.added), in.added.Revision
	if in.gateway {
		return
	}
	in.pod.Labels[tlsModeLabel] = "istio"
	if key := "kubectl.kubernetes.io/default-container"; in.pod.Annotations[key] == "" {
		in.pod.Annotations[key] = in.pod.Spec.Containers[0].Name
	}
}

func encode[T any](value T) string {
	text, _ := json.Marshal(value) // plain data
	return string(text)
}
