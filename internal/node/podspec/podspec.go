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
	"k8s.io/apimachinery/pkg/labels"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/utils/ptr"
)

// PodUIDLabel marks a pod's sandboxes and containers in the runtime, as the
// kubelet does and as crictl expects.
const PodUIDLabel = "io.kubernetes.pod.uid"

// A Node is what a pod takes from the node that it runs on.
type Node struct {
	ClusterDNS            []netip.Addr
	ClusterDomain         string
	Resolver              *cri.DNSConfig // the node's own
	Hosts                 string         // the text of its own /etc/hosts
	Capacity, Allocatable corev1.ResourceList
	SeccompDir            string
	LogDir                string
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
func Sandbox(pod *corev1.Pod, node Node, users Users) *cri.PodSandboxConfig {
	config := &cri.PodSandboxConfig{
		Metadata:     &cri.PodSandboxMetadata{Namespace: pod.Namespace, Name: pod.Name, Uid: string(pod.UID)},
		Labels:       labels.Merge(pod.Labels, podLabels(pod)),
		Annotations:  labels.Merge(pod.Annotations, labels.Set{SourceAnnotation: "api"}),
		LogDirectory: LogDir(node.LogDir, pod),
		DnsConfig:    resolver(pod, node),
		Linux: &cri.LinuxPodSandboxConfig{
			SecurityContext: &cri.LinuxSandboxSecurityContext{
				NamespaceOptions: namespaces(pod, users), SelinuxOptions: seLinux(podSecurity(pod).SELinuxOptions),
				Seccomp: &cri.SecurityProfile{ProfileType: cri.SecurityProfile_RuntimeDefault},
			},
			Resources: PodCgroup(pod),
			Sysctls:   map[string]string{},
		},
	}
	if Static(pod) {
		config.Annotations[SourceAnnotation] = "file"
	}
	if len(pod.Spec.Overhead) > 0 {
		config.Linux.Overhead = Cgroup(corev1.ResourceRequirements{Requests: pod.Spec.Overhead, Limits: pod.Spec.Overhead})
	}
	if !pod.Spec.HostNetwork {
		for _, port := range HostPorts(pod) {
			config.PortMappings = append(config.PortMappings, &cri.PortMapping{
				Protocol: cri.Protocol(cri.Protocol_value[string(port.Protocol)]), ContainerPort: port.ContainerPort, HostPort: port.HostPort, HostIp: port.HostIP,
			})
		}
		short, full := hostnames(pod, node)
		config.Hostname = short
		if ptr.Deref(pod.Spec.SetHostnameAsFQDN, false) {
			config.Hostname = cmp.Or(full, short)
		}
	}
	for _, sysctl := range podSecurity(pod).Sysctls {
		config.Linux.Sysctls[dotted(sysctl.Name)] = sysctl.Value
	}
	for c := range Containers(&pod.Spec) {
		if c.SecurityContext != nil && ptr.Deref(c.SecurityContext.Privileged, false) {
			config.Linux.SecurityContext.Privileged = true
		}
	}
	return config
}

// HostPorts returns the ports that a pod holds on its node.
func HostPorts(pod *corev1.Pod) (ports []corev1.ContainerPort) {
	for c := range Containers(&pod.Spec) {
		for _, port := range c.Ports {
			if port.HostPort != 0 {
				ports = append(ports, port)
			}
		}
	}
	return ports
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
func Container(pod *corev1.Pod, c *corev1.Container, attempt int32, image *cri.Image, env Env, node Node, users Users) (*cri.ContainerConfig, error) {
	security, err := containerSecurity(pod, c, image, node, users)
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
		Linux:      &cri.LinuxContainerConfig{Resources: containerResources(pod, c, node), SecurityContext: security},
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

// UserCount is how many users a pod has that does not share the node's.
const UserCount = 1 << 16

// Users is the first of the IDs that a pod's users have on the node, or zero if they are the node's own.
type Users uint32

// Mapping returns it as CRI takes it, for users and for groups.
func (u Users) Mapping() []*cri.IDMapping {
	if u == 0 {
		return nil
	}
	return []*cri.IDMapping{{HostId: uint32(u), Length: UserCount}}
}

func namespaces(pod *corev1.Pod, users Users) *cri.NamespaceOption {
	option := &cri.NamespaceOption{Network: cri.NamespaceMode_POD, Ipc: cri.NamespaceMode_POD, Pid: cri.NamespaceMode_CONTAINER}
	if !ptr.Deref(pod.Spec.HostUsers, true) {
		option.UsernsOptions = &cri.UserNamespace{Mode: cri.NamespaceMode_POD, Uids: users.Mapping(), Gids: users.Mapping()}
	}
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

// hostnames returns the pod's short name, and its full one if it has a subdomain.
func hostnames(pod *corev1.Pod, node Node) (short, full string) {
	short = cmp.Or(pod.Spec.Hostname, pod.Name)
	short = strings.TrimRight(short[:min(len(short), 63)], "-.")
	if pod.Spec.Subdomain != "" {
		full = fmt.Sprintf("%s.%s.%s.svc.%s", short, pod.Spec.Subdomain, pod.Namespace, node.ClusterDomain)
	}
	return ptr.Deref(pod.Spec.HostnameOverride, short), full
}

// SourceAnnotation is on static pods and their mirrors.
const SourceAnnotation = "kubernetes.io/config.source"

// Static tells whether a pod comes from a file on the node. Only those have no
// creation time, so no pod from the API can pass for one.
func Static(pod *corev1.Pod) bool {
	return pod.CreationTimestamp.IsZero() && pod.Annotations[SourceAnnotation] == "file"
}

// Critical tells whether a pod is never to be evicted.
func Critical(pod *corev1.Pod) bool {
	const systemCritical = 2_000_000_000
	return Static(pod) || ptr.Deref(pod.Spec.Priority, 0) >= systemCritical
}

// StaticUID tells a static pod by its UID alone, which is a hash where the API gives a UUID.
func StaticUID(uid string) bool { return len(uid) == 32 && !strings.Contains(uid, "-") }
