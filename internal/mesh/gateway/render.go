package gateway

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/apimachinery/pkg/util/validation"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"
	"sigs.k8s.io/yaml"

	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/mesh/kinds"
	"cluster.local/proa/internal/mesh/model"
	"cluster.local/proa/internal/mesh/route"
	"cluster.local/proa/internal/mesh/waypoint"
)

// objects are what runs a proxy.
type objects struct {
	account    *corev1.ServiceAccount
	service    *corev1.Service
	deployment *appsv1.Deployment
}

// asLabel shortens a name, if it must, to one that a Service can have.
func asLabel(name string) string {
	if len(validation.IsDNS1035Label(name)) == 0 {
		return name
	}
	sum := sha256.Sum256([]byte(name))
	if name = strings.ReplaceAll(name, ".", "-"); name[0] <= '9' {
		name = "g" + name
	}
	return fmt.Sprintf("%.54s-%x", name, sum[:4])
}

func (p *proxy) selector() map[string]string {
	if p.gateway == nil {
		return maps.Clone(ingressLabels)
	}
	if len(p.gateway.Name) > validation.LabelValueMaxLength {
		return map[string]string{waypoint.NameLabel: asLabel(p.gateway.Name)}
	}
	return map[string]string{waypoint.NameLabel: p.gateway.Name}
}

// meta is that of each of the proxy's objects, and the basis of its pods'.
func (p *proxy) meta() metav1.ObjectMeta {
	meta := metav1.ObjectMeta{Namespace: p.Namespace, Name: p.Name, Labels: map[string]string{}, Annotations: map[string]string{}}
	if g := p.gateway; g != nil {
		meta.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(g, kinds.APIGateways.GroupVersion().WithKind("Gateway"))}
		infrastructure := cmp.Or(g.Spec.Infrastructure, &gatewayv1.GatewayInfrastructure{})
		for key, value := range infrastructure.Labels {
			meta.Labels[string(key)] = string(value)
		}
		for key, value := range infrastructure.Annotations {
			meta.Annotations[string(key)] = string(value)
		}
		meta.Labels["gateway.networking.k8s.io/gateway-class-name"] = asLabel(string(g.Spec.GatewayClassName))
	}
	maps.Copy(meta.Labels, p.selector())
	meta.Labels[waypoint.ManagedLabel] = waypoint.ManagedGateway
	if p.isWaypoint() {
		meta.Labels[waypoint.ManagedLabel], meta.Labels[waypoint.ForLabel] = waypoint.ManagedWaypoint, cmp.Or(p.gateway.Labels[waypoint.ForLabel], string(waypoint.Service))
	}
	return meta
}

func (c *compiler) renderObjects(p *proxy) (objects, *fault) {
	o := objects{&corev1.ServiceAccount{ObjectMeta: p.meta()}, c.renderService(p), c.renderDeployment(p)}
	o.account.Name = p.accountName()
	patched := map[string]loop.Object{"serviceAccount": o.account, "service": o.service, "deployment": o.deployment}
	for _, key := range slices.Sorted(maps.Keys(p.parameters)) {
		object, known := patched[key]
		if !known {
			return o, faultf("InvalidParameters", "the key %s is none of deployment, service and serviceAccount", key)
		}
		name, owner := nameOf(object), metav1.GetControllerOf(object)
		if err := patch(object, p.parameters[key]); err != nil {
			return o, faultf("InvalidParameters", "the patch under %s: %v", key, err)
		}
		if nameOf(object) != name || !reflect.DeepEqual(metav1.GetControllerOf(object), owner) {
			return o, faultf("InvalidParameters", "the patch under %s changes a name, a namespace or an owner", key)
		}
	}
	return o, nil
}

// patch applies a strategic merge patch, written in YAML.
func patch(object loop.Object, text string) error {
	changes, err := yaml.YAMLToJSON([]byte(text))
	if err != nil {
		return err
	}
	data, err := json.Marshal(object)
	if err == nil {
		data, err = strategicpatch.StrategicMergePatch(data, changes, object)
	}
	if err != nil {
		return err
	}
	reflect.ValueOf(object).Elem().SetZero()
	return yaml.UnmarshalStrict(data, object)
}

func (c *compiler) renderService(p *proxy) *corev1.Service {
	service := &corev1.Service{ObjectMeta: p.meta(), Spec: corev1.ServiceSpec{Type: corev1.ServiceTypeLoadBalancer, Selector: p.selector()}}
	add := func(name string, port uint16) {
		service.Spec.Ports = append(service.Spec.Ports, corev1.ServicePort{Name: name, Port: int32(port), Protocol: corev1.ProtocolTCP, TargetPort: intstr.FromInt32(int32(port))})
	}
	add("status-port", route.HealthPort)
	if p.isWaypoint() {
		add("mesh", waypoint.Port)
		service.Spec.Type, service.Annotations[waypoint.NamespacesAnnotation] = corev1.ServiceTypeClusterIP, c.waypointNamespaces(p)
		if p.account != "" {
			service.Annotations[waypoint.AccountAnnotation] = p.account
		}
		return service
	}
	for _, socket := range p.config.Listeners {
		add(fmt.Sprint("tcp-", socket.Port), socket.Port)
	}
	if p.gateway != nil {
		service.Spec.Type = cmp.Or(corev1.ServiceType(p.gateway.Annotations["networking.istio.io/service-type"]), service.Spec.Type)
		var asked []string
		for _, address := range p.gateway.Spec.Addresses {
			asked = append(asked, strings.Fields(address.Value)...)
		}
		if len(asked) > 0 {
			service.Annotations["metallb.io/loadBalancerIPs"] = strings.Join(asked, ",")
		}
	}
	return service
}

func (c *compiler) renderDeployment(p *proxy) *appsv1.Deployment {
	meta := p.meta()
	pod := metav1.ObjectMeta{Labels: meta.Labels, Annotations: meta.Annotations}
	pod.Annotations["prometheus.io/scrape"], pod.Annotations["prometheus.io/port"], pod.Annotations["prometheus.io/path"] = "true", fmt.Sprint(route.MetricsPort), route.MetricsPath
	// A gateway joins the mesh for its first backend there, by a rollout, and then stays.
	running := cmp.Or(get[*appsv1.Deployment](c.world, p.Namespace, p.Name), &appsv1.Deployment{})
	if p.isWaypoint() || p.meshed || running.Spec.Template.Labels[model.ModeLabel] == "ambient" {
		pod.Labels[model.ModeLabel] = "ambient"
	} else {
		pod.Labels[model.ModeLabel] = cmp.Or(pod.Labels[model.ModeLabel], "none")
	}
	pod.Labels["sidecar.istio.io/inject"] = "false"
	if !p.isWaypoint() {
		pod.Annotations["ambient.istio.io/bypass-inbound-capture"] = "true"
	}
	health := corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: route.HealthPath, Port: intstr.FromInt32(route.HealthPort)}}
	deployment := &appsv1.Deployment{ObjectMeta: p.meta(), Spec: appsv1.DeploymentSpec{
		Selector: &metav1.LabelSelector{MatchLabels: p.selector()},
		Template: corev1.PodTemplateSpec{ObjectMeta: pod, Spec: corev1.PodSpec{
			ServiceAccountName: p.accountName(), EnableServiceLinks: new(false), AutomountServiceAccountToken: new(false),
			SecurityContext: &corev1.PodSecurityContext{
				RunAsNonRoot:   new(true),
				SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
				Sysctls:        []corev1.Sysctl{{Name: "net.ipv4.ip_unprivileged_port_start", Value: "0"}},
			},
			Containers: []corev1.Container{{
				Name: "istio-proxy", Image: c.Image, ImagePullPolicy: cmp.Or(c.PullPolicy, corev1.PullAlways),
				Command:        []string{"/proa", "gateway"},
				Ports:          []corev1.ContainerPort{{Name: "metrics", ContainerPort: route.MetricsPort}, {Name: "status-port", ContainerPort: route.HealthPort}},
				Resources:      corev1.ResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("10m"), corev1.ResourceMemory: resource.MustParse("16Mi")}},
				StartupProbe:   &corev1.Probe{ProbeHandler: health, PeriodSeconds: 1, FailureThreshold: 300},
				ReadinessProbe: &corev1.Probe{ProbeHandler: health, PeriodSeconds: 15, FailureThreshold: 4},
				SecurityContext: &corev1.SecurityContext{
					RunAsUser: new(int64(1337)), RunAsGroup: new(int64(1337)), // On the pod, istioctl analyze takes them for an application's.
					AllowPrivilegeEscalation: new(false), ReadOnlyRootFilesystem: new(true), Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
				},
			}},
		}},
	}}
	spec := &deployment.Spec.Template.Spec
	spec.Volumes = append(spec.Volumes, c.Way.Give(&spec.Containers[0]))
	return deployment
}
