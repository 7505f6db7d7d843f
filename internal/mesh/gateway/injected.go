package gateway

import (
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"cluster.local/proa/internal/mesh/inject"
	"cluster.local/proa/internal/mesh/istioroute"
	"cluster.local/proa/internal/mesh/model"
	"cluster.local/proa/internal/mesh/route"
)

// injectedPods returns those with a sidecar, in no order, and the gateways, oldest first.
func injectedPods(w world) (sidecars, gateways []*corev1.Pod) {
	store := w.typed[reflect.TypeFor[*corev1.Pod]()]
	if store == nil {
		return nil, nil
	}
	for _, object := range store.List() {
		switch pod := object.(*corev1.Pod); {
		case !model.IsWorkload(pod):
		case inject.Has(pod):
			sidecars = append(sidecars, pod)
		case inject.IsGateway(pod):
			gateways = append(gateways, pod)
		}
	}
	slices.SortFunc(gateways, func(a, b *corev1.Pod) int { return byAge(a, b) })
	return sidecars, gateways
}

// injectedKey is that of a pod's configuration, which no ServiceAccount can have.
func injectedKey(namespace, pod string) types.NamespacedName {
	return types.NamespacedName{Namespace: namespace, Name: "pod/" + pod}
}

// compileInjected configures the gateways that users deploy themselves, from the Istio Gateways that select them.
func (c *compiler) compileInjected(pods []*corev1.Pod) {
	replicas := map[[3]string]*route.Config{}
	for _, pod := range pods {
		key := [3]string{pod.Namespace, pod.Spec.ServiceAccountName, labels.Set(pod.Labels).String()}
		if replicas[key] == nil {
			self := c.workloadOf(pod)
			self.Principal = c.mesh.Identity(pod.Namespace, pod.Spec.ServiceAccountName).String()
			p := &proxy{NamespacedName: types.NamespacedName{Namespace: pod.Namespace, Name: self.Name}, controller: gatewayController}
			p.config.Telemetry = route.Telemetry{Reporter: "source", Self: self}
			usage := istioroute.Extend(&p.config, istioroute.Proxy{Namespace: pod.Namespace, Labels: pod.Labels, Published: c.publishedPorts(pod)}, c.istioWorld(p))
			c.noteUsage(p.name(), usage)
			for ref := range usage {
				c.selfServed[ref] = true
			}
			replicas[key] = &p.config
		}
		c.configs[injectedKey(pod.Namespace, pod.Name)] = new(*replicas[key])
	}
}

// publishedPorts returns the pod's port for each port of the Services that select it. The oldest Service decides.
func (c *compiler) publishedPorts(pod *corev1.Pod) map[uint16]uint16 {
	published := map[uint16]uint16{}
	for _, service := range slices.Backward(list[*corev1.Service](c.world)) {
		if service.Namespace != pod.Namespace || len(service.Spec.Selector) == 0 || !labels.ValidatedSetSelector(service.Spec.Selector).Matches(labels.Set(pod.Labels)) {
			continue
		}
		for _, port := range service.Spec.Ports {
			if target := targetPort(pod, port.TargetPort); isTCP(port) && target != 0 {
				published[uint16(port.Port)] = target
			}
		}
	}
	return published
}

func targetPort(pod *corev1.Pod, target intstr.IntOrString) uint16 {
	for _, container := range pod.Spec.Containers {
		for _, port := range container.Ports {
			if target.Type == intstr.String && port.Name == target.StrVal {
				return uint16(port.ContainerPort)
			}
		}
	}
	return uint16(target.IntVal)
}
