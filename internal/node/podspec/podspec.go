// Package podspec translates a pod into what a container runtime is asked for.
//
// Everything here is a pure function. What cannot be translated is named by
// Warnings, and if leaving it out would be unsafe or wrong, refused by Refusal.
package podspec

import (
	"cmp"
	"fmt"
	"iter"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/utils/ptr"
)

// PodUIDLabel marks a pod's sandboxes and containers in the runtime, as the
// kubelet does and as crictl expects.
const PodUIDLabel = "io.kubernetes.pod.uid"

// A Node is what a pod takes from the node that it runs on.
type Node struct {
	ClusterDNS    []netip.Addr
	ClusterDomain string
	Resolver      *cri.DNSConfig // the node's own
	Allocatable   corev1.ResourceList
	LogDir        string
}

// LogDir is the folder of a pod's logs, in the standard layout.
func LogDir(root string, pod *corev1.Pod) string {
	return filepath.Join(root, fmt.Sprintf("%s_%s_%s", pod.Namespace, pod.Name, pod.UID))
}

// LogFile is the log of one run of a container, relative to LogDir.
func LogFile(container string, attempt int32) string {
	return fmt.Sprintf("%s/%d.log", container, attempt)
}

// Sandbox returns the configuration of a pod's sandbox.
func Sandbox(pod *corev1.Pod, node Node) *cri.PodSandboxConfig {
	config := &cri.PodSandboxConfig{
		Metadata:     &cri.PodSandboxMetadata{Namespace: pod.Namespace, Name: pod.Name, Uid: string(pod.UID)},
		Labels:       podLabels(pod),
		LogDirectory: LogDir(node.LogDir, pod),
		DnsConfig:    resolver(pod, node),
		Linux: &cri.LinuxPodSandboxConfig{
			SecurityContext: &cri.LinuxSandboxSecurityContext{NamespaceOptions: namespaces(pod)},
			Sysctls:         map[string]string{},
		},
	}
	if !pod.Spec.HostNetwork {
		short, full := hostnames(pod, node)
		config.Hostname = short
		if ptr.Deref(pod.Spec.SetHostnameAsFQDN, false) {
			config.Hostname = cmp.Or(full, short)
		}
	}
	for _, sysctl := range podSecurity(pod).Sysctls {
		config.Linux.Sysctls[sysctl.Name] = sysctl.Value
	}
	for c := range Containers(&pod.Spec) {
		if c.SecurityContext != nil && ptr.Deref(c.SecurityContext.Privileged, false) {
			config.Linux.SecurityContext.Privileged = true
		}
	}
	return config
}

// Containers yields the init containers, the regular ones and the ephemeral ones.
func Containers(spec *corev1.PodSpec) iter.Seq[*corev1.Container] {
	return func(yield func(*corev1.Container) bool) {
		for _, list := range [][]corev1.Container{spec.InitContainers, spec.Containers} {
			for i := range list {
				if !yield(&list[i]) {
					return
				}
			}
		}
		for i := range spec.EphemeralContainers {
			if !yield((*corev1.Container)(&spec.EphemeralContainers[i].EphemeralContainerCommon)) {
				return
			}
		}
	}
}

// Statuses returns those of all the pod's containers.
func Statuses(pod *corev1.Pod) []corev1.ContainerStatus {
	return slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses, pod.Status.EphemeralContainerStatuses)
}

// Container returns the configuration of one run of a container, but for its
// mounts. env is the result of Environment.
func Container(pod *corev1.Pod, c *corev1.Container, attempt int32, image *cri.Image, env Env) (*cri.ContainerConfig, error) {
	security, err := containerSecurity(pod, c, image)
	if err != nil {
		return nil, err
	}
	config := &cri.ContainerConfig{
		Metadata:   &cri.ContainerMetadata{Name: c.Name, Attempt: uint32(attempt)},
		Image:      &cri.ImageSpec{Image: image.Id, UserSpecifiedImage: c.Image},
		Command:    env.expandAll(c.Command),
		Args:       env.expandAll(c.Args),
		WorkingDir: c.WorkingDir,
		Labels:     podLabels(pod),
		LogPath:    LogFile(c.Name, attempt),
		Stdin:      c.Stdin,
		StdinOnce:  c.StdinOnce,
		Tty:        c.TTY,
		Linux:      &cri.LinuxContainerConfig{Resources: limits(pod, c), SecurityContext: security},
	}
	config.Labels["io.kubernetes.container.name"] = c.Name
	for _, variable := range env {
		config.Envs = append(config.Envs, &cri.KeyValue{Key: variable.Name, Value: []byte(variable.Value)})
	}
	return config, nil
}

func podLabels(pod *corev1.Pod) map[string]string {
	return map[string]string{
		PodUIDLabel: string(pod.UID), "io.kubernetes.pod.namespace": pod.Namespace, "io.kubernetes.pod.name": pod.Name,
	}
}

func namespaces(pod *corev1.Pod) *cri.NamespaceOption {
	option := &cri.NamespaceOption{Network: cri.NamespaceMode_POD, Ipc: cri.NamespaceMode_POD, Pid: cri.NamespaceMode_CONTAINER}
	if pod.Spec.HostNetwork {
		option.Network = cri.NamespaceMode_NODE
	}
	if pod.Spec.HostIPC {
		option.Ipc = cri.NamespaceMode_NODE
	}
	if pod.Spec.HostPID {
		option.Pid = cri.NamespaceMode_NODE
	} else if ptr.Deref(pod.Spec.ShareProcessNamespace, false) {
		option.Pid = cri.NamespaceMode_POD
	}
	return option
}

// limits turns requests and limits into cgroup settings.
func limits(pod *corev1.Pod, c *corev1.Container) *cri.LinuxContainerResources {
	resources := Cgroup(c.Resources)
	// When memory runs out, the kernel takes those who were promised least.
	switch pod.Status.QOSClass {
	case corev1.PodQOSBestEffort:
		resources.OomScoreAdj = 1000
	case corev1.PodQOSBurstable:
		resources.OomScoreAdj = 900
	}
	return resources
}

// hostnames returns the pod's short name, and its full one if it has a subdomain.
func hostnames(pod *corev1.Pod, node Node) (short, full string) {
	short = cmp.Or(pod.Spec.Hostname, pod.Name)
	short = strings.TrimRight(short[:min(len(short), 63)], "-.")
	if pod.Spec.Subdomain != "" {
		full = fmt.Sprintf("%s.%s.%s.svc.%s", short, pod.Spec.Subdomain, pod.Namespace, node.ClusterDomain)
	}
	return ptr.Deref(pod.Spec.HostnameOverride, short), full
}
