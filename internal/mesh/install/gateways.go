package install

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"

	"cluster.local/proa/internal/mesh/gateway"
	"cluster.local/proa/internal/mesh/route"
	"cluster.local/proa/internal/mesh/wire"
)

const ingressGateway = "istio-ingressgateway"

func (s *spec) renderGateways(m *Manifest) {
	for _, g := range s.Components.IngressGateways {
		if g.Name == ingressGateway && cmp.Or(g.Namespace, wire.RootNamespace) == wire.RootNamespace {
			s.renderIngressOptions(m, g)
		} else {
			g.render(m, "ingressgateway", corev1.ServiceTypeLoadBalancer)
		}
	}
	for _, g := range s.Components.EgressGateways {
		g.render(m, "egressgateway", corev1.ServiceTypeClusterIP)
	}
}

// render leaves the proxy to injection, as Istio's gateway chart does.
func (g gatewaySpec) render(m *Manifest, role string, exposure corev1.ServiceType) {
	if g.Enabled == nil || !*g.Enabled {
		return
	}
	labels := joined(map[string]string{"app": g.Name, "istio": role}, g.Label)
	meta := metav1.ObjectMeta{Namespace: cmp.Or(g.Namespace, wire.RootNamespace), Name: g.Name, Labels: labels}
	pod := g.K8s.template(joined(labels, map[string]string{"sidecar.istio.io/inject": "true"}), g.Name, corev1.Container{Name: "istio-proxy", Image: "auto"})
	pod.Annotations["inject.istio.io/templates"] = "gateway"
	service := &corev1.Service{ObjectMeta: meta, Spec: g.K8s.Service}
	service.Annotations, service.Spec.Selector, service.Spec.Type = words(g.K8s.ServiceAnnotations), labels, cmp.Or(service.Spec.Type, exposure)
	if service.Spec.Ports == nil {
		service.Spec.Ports = []corev1.ServicePort{servicePort("status-port", route.HealthPort, route.HealthPort), servicePort("http2", 80, 8080), servicePort("https", 443, 8443)}
	}
	if meta.Namespace != wire.RootNamespace {
		m.add(namespace(meta.Namespace))
	}
	m.add(&corev1.ServiceAccount{ObjectMeta: meta}, service, &appsv1.Deployment{ObjectMeta: meta, Spec: appsv1.DeploymentSpec{
		Replicas: g.K8s.ReplicaCount, Selector: &metav1.LabelSelector{MatchLabels: labels}, Template: pod,
	}})
}

// renderIngressOptions patches the gateway that the control plane deploys when it is needed.
func (s *spec) renderIngressOptions(m *Manifest, g gatewaySpec) {
	path := fmt.Sprintf("components.ingressGateways[%s].", g.Name)
	if g.Enabled != nil && !*g.Enabled {
		s.omit(path+"enabled", "has no effect: this gateway runs while an Ingress of the class istio, or a Gateway that selects it, exists")
	}
	for key, value := range g.Label {
		if own := map[string]string{"app": ingressGateway, "istio": "ingressgateway"}; own[key] != value {
			s.omit(path+"label."+key, unsupported+" for this gateway; give it another name")
		}
	}
	if g.K8s.Service.Ports != nil {
		s.omit(path+"k8s.service.ports", unsupported+" for this gateway, whose ports are those of its listeners")
		g.K8s.Service.Ports = nil
	}
	if reflect.ValueOf(g.K8s).IsZero() {
		return
	}
	options := &corev1.ConfigMap{ObjectMeta: inRoot(gateway.IngressOptions), Data: map[string]string{}}
	for key, changes := range map[string]runtime.Object{
		"service":    &corev1.Service{ObjectMeta: metav1.ObjectMeta{Annotations: words(g.K8s.ServiceAnnotations)}, Spec: g.K8s.Service},
		"deployment": &appsv1.Deployment{Spec: appsv1.DeploymentSpec{Replicas: g.K8s.ReplicaCount, Template: g.K8s.template(nil, "", corev1.Container{Name: "istio-proxy"})}},
	} {
		fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(changes)
		text, encodeErr := yaml.Marshal(merged(nil, fields)) // without the nulls, which would delete
		options.Data[key], m.failure = string(text), errors.Join(m.failure, err, encodeErr)
	}
	m.add(options)
}
