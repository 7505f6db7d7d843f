package podstate

import corev1 "k8s.io/api/core/v1"

// Outline drops from a pod what only its own node needs, which is most of its size.
// What the network and the mesh ask of a peer stays.
func Outline(pod *corev1.Pod) {
	pod.Spec.Volumes, pod.Spec.Tolerations, pod.Spec.Affinity, pod.Status.ContainerStatuses = nil, nil, nil, nil
	for i, c := range pod.Spec.Containers { // A proxy is known by a command of exactly two words.
		pod.Spec.Containers[i] = corev1.Container{Name: c.Name, Image: c.Image, Command: c.Command[:min(3, len(c.Command))], Ports: c.Ports}
	}
}
