package podspec

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// Field returns a field of the pod by its downward API path.
func Field(pod *corev1.Pod, path string) (string, error) {
	for prefix, values := range map[string]map[string]string{"metadata.labels": pod.Labels, "metadata.annotations": pod.Annotations} {
		if key, ok := strings.CutPrefix(path, prefix+"['"); ok {
			return values[strings.TrimSuffix(key, "']")], nil
		}
		if path == prefix {
			var lines []string
			for _, key := range slices.Sorted(maps.Keys(values)) {
				lines = append(lines, fmt.Sprintf("%s=%q", key, values[key]))
			}
			return strings.Join(lines, "\n"), nil
		}
	}
	switch path {
	case "metadata.name":
		return pod.Name, nil
	case "metadata.namespace":
		return pod.Namespace, nil
	case "metadata.uid":
		return string(pod.UID), nil
	case "spec.nodeName":
		return pod.Spec.NodeName, nil
	case "spec.serviceAccountName":
		return pod.Spec.ServiceAccountName, nil
	case "status.hostIP":
		return pod.Status.HostIP, nil
	case "status.podIP":
		return pod.Status.PodIP, nil
	case "status.hostIPs":
		return commas(pod.Status.HostIPs, func(a corev1.HostIP) string { return a.IP }), nil
	case "status.podIPs":
		return commas(pod.Status.PodIPs, func(a corev1.PodIP) string { return a.IP }), nil
	}
	return "", fmt.Errorf("unsupported fieldPath: %s", path)
}

func commas[T any](items []T, text func(T) string) string {
	var words []string
	for _, item := range items {
		words = append(words, text(item))
	}
	return strings.Join(words, ",")
}

// ResourceField returns a container's request or limit, rounded up to whole
// divisors. A limit that is not set reads as the pod's, or all that the node has.
func ResourceField(pod *corev1.Pod, ref *corev1.ResourceFieldSelector, node Node) (string, error) {
	for c := range Containers(&pod.Spec) {
		if c.Name != ref.ContainerName {
			continue
		}
		side, resource, _ := strings.Cut(ref.Resource, ".")
		name := corev1.ResourceName(resource)
		amount := c.Resources.Requests[name]
		if side == "limits" {
			if amount = Size(pod, c).Limits[name]; amount.IsZero() {
				amount = node.Allocatable[name]
			}
		}
		value, divisor := amount.Value(), ref.Divisor.Value()
		if name == corev1.ResourceCPU {
			if value, divisor = amount.MilliValue(), ref.Divisor.MilliValue(); divisor == 0 {
				divisor = 1000
			}
		}
		divisor = max(divisor, 1)
		return strconv.FormatInt((value+divisor-1)/divisor, 10), nil
	}
	return "", fmt.Errorf("resourceFieldRef: the pod has no container %q", ref.ContainerName)
}
