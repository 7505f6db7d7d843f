package why

import (
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"cluster.local/proa/internal/mesh/inject"
	"cluster.local/proa/internal/mesh/waypoint"
)

func endpointsOf(service *corev1.Service) metav1.ListOptions {
	return metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName + "=" + service.Name}
}

func (q *inquiry) service(service *corev1.Service) error {
	selector := labels.Set(service.Spec.Selector)
	switch {
	case service.Spec.Type == corev1.ServiceTypeExternalName:
		return q.well("it is another name for " + service.Spec.ExternalName)
	case service.Namespace == metav1.NamespaceSystem && service.Name == "kube-dns" && len(selector) == 0:
		return q.well("every node answers it")
	case len(selector) == 0:
		return q.selectorless(service)
	}
	list, err := q.client.CoreV1().Pods(service.Namespace).List(q.ctx, metav1.ListOptions{FieldSelector: "status.phase!=Succeeded,status.phase!=Failed"})
	if err != nil {
		return err
	}
	pods := slices.DeleteFunc(slices.Clone(list.Items), func(pod corev1.Pod) bool { return !selector.AsSelector().Matches(labels.Set(pod.Labels)) })
	ready := slices.DeleteFunc(slices.Clone(pods), func(pod corev1.Pod) bool {
		_, healthy := State(&pod)
		return !healthy && !service.Spec.PublishNotReadyAddresses
	})
	q.step("service", service.Name, fmt.Sprintf("selects %s: %s, %d ready", selector, counted(len(pods), "pod"), len(ready)))
	switch {
	case len(pods) == 0:
		return q.conclude(fmt.Sprintf("the selector %s matches no pod%s", selector, nearMiss(selector, list.Items)), "Make the Service's selector and the pods' labels agree, or start the pods.")
	case len(ready) == 0:
		return q.pod(worst(pods))
	}
	for _, port := range service.Spec.Ports {
		if cause := wrongPort(port, ready); cause != "" {
			return q.conclude(cause, "Set the Service's targetPort to the port that the program listens on. If it is right already, declare it in the container's ports.")
		}
	}
	if service.Spec.Type == corev1.ServiceTypeLoadBalancer && len(service.Status.LoadBalancer.Ingress) == 0 {
		return q.conclude("the load balancer has no address. "+q.events(service).warning(), "Give the cluster a pool with a free address, or run the controller for its loadBalancerClass.")
	}
	for _, c := range service.Status.Conditions {
		if c.Status == metav1.ConditionFalse {
			return q.conclude(fmt.Sprintf("%s is false (%s): %s", c.Type, c.Reason, c.Message), conditionAdvice)
		}
	}
	return q.well("it leads to " + counted(len(ready), "ready pod"))
}

func (q *inquiry) selectorless(service *corev1.Service) error {
	q.step("service", service.Name, "has no selector")
	list, err := q.client.DiscoveryV1().EndpointSlices(service.Namespace).List(q.ctx, endpointsOf(service))
	if err != nil {
		return err
	}
	for _, port := range service.Spec.Ports {
		if len(serving(list.Items, port, "")) == 0 {
			return q.conclude(fmt.Sprintf("the Service has no selector, and no EndpointSlice gives it a ready endpoint for port %d", port.Port), "Add a selector, or write an EndpointSlice whose port has the same name.")
		}
	}
	return q.well("its EndpointSlices have ready endpoints")
}

// nearMiss describes the pod whose labels come closest to a selector, if any has one of its keys.
func nearMiss(selector labels.Set, pods []corev1.Pod) (text string) {
	best := 0
	for _, pod := range pods {
		score, has := 0, labels.Set{}
		for _, key := range slices.Sorted(maps.Keys(selector)) {
			if value, ok := pod.Labels[key]; ok {
				has[key], score = value, score+1+likeness(value, selector[key])
			}
		}
		if score > best {
			best, text = score, fmt.Sprintf("; the closest is %s, with %s", pod.Name, has)
		}
	}
	return text
}

// likeness counts the characters that two words share at their start.
func likeness(a, b string) (n int) {
	for n < min(len(a), len(b)) && a[n] == b[n] {
		n++
	}
	return n
}

// wrongPort says how a target port misses the pods. A number cannot miss pods that declare no port.
func wrongPort(port corev1.ServicePort, pods []corev1.Pod) string {
	var declared []string
	for _, pod := range pods {
		for _, c := range slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers) {
			for _, p := range c.Ports {
				if p.Protocol == port.Protocol && (port.TargetPort == intstr.FromInt32(p.ContainerPort) || port.TargetPort == intstr.FromString(p.Name)) {
					return ""
				}
				text := fmt.Sprintf("%d/%s", p.ContainerPort, p.Protocol)
				if p.Name != "" {
					text += " (" + p.Name + ")"
				}
				if c.Name != inject.ProxyContainer && !slices.Contains(declared, text) {
					declared = append(declared, text)
				}
			}
		}
		if pod.Labels[waypoint.ManagedLabel] != "" { // A gateway opens the ports that it is told to.
			return ""
		}
	}
	if len(declared) == 0 && port.TargetPort.Type == intstr.Int {
		return ""
	}
	return fmt.Sprintf("port %d leads to the targetPort %s/%s, which no pod declares; they declare %s", port.Port, &port.TargetPort, port.Protocol, some(declared))
}

func (q *inquiry) ingress(ingress *networkingv1.Ingress) error {
	q.step("ingress", ingress.Name, counted(len(ingress.Spec.Rules), "rule"))
	backends := []*networkingv1.IngressBackend{ingress.Spec.DefaultBackend}
	for _, rule := range ingress.Spec.Rules {
		if rule.HTTP != nil {
			for _, path := range rule.HTTP.Paths {
				backends = append(backends, &path.Backend)
			}
		}
	}
	for _, backend := range backends {
		if backend == nil || backend.Service == nil {
			continue
		}
		to := backend.Service
		service, err := q.client.CoreV1().Services(ingress.Namespace).Get(q.ctx, to.Name, metav1.GetOptions{})
		switch {
		case apierrors.IsNotFound(err):
			return q.conclude(fmt.Sprintf("the Service %q does not exist", to.Name), "Create it in the Ingress's namespace, or correct the backend's name.")
		case err != nil:
			return err
		case !slices.ContainsFunc(service.Spec.Ports, func(p corev1.ServicePort) bool {
			return p.Port == to.Port.Number || p.Name != "" && p.Name == to.Port.Name
		}):
			return q.conclude(fmt.Sprintf("the backend's port is not one of the Service %s, which has %s", to.Name, portsOf(service)), "Name one of the Service's own ports, not the pod's.")
		}
		aside := *q
		if err := aside.service(service); err != nil || !aside.Healthy {
			*q = aside
			return err
		}
	}
	if len(ingress.Status.LoadBalancer.Ingress) == 0 {
		return q.conclude("no controller has given the Ingress an address", "Check that its ingressClassName is one of `kubectl get ingressclasses`.")
	}
	return q.well("it has an address, and its Services have ready pods")
}

func portsOf(service *corev1.Service) string {
	var ports []string
	for _, p := range service.Spec.Ports {
		ports = append(ports, fmt.Sprintf("%d/%s", p.Port, p.Protocol))
	}
	return some(ports)
}
