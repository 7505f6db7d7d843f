package install

import (
	"cmp"
	"net"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"

	"cluster.local/proa/internal/mesh/install/layout"
	"cluster.local/proa/internal/mesh/model"
	"cluster.local/proa/internal/mesh/reach"
	"cluster.local/proa/internal/mesh/repair"
	"cluster.local/proa/internal/mesh/route"
	"cluster.local/proa/internal/mesh/xds"
)

const (
	xdsPort   = 15012
	proxyUser = 1337
	nodeName  = "NODE_NAME"
)

// way lacks the root, which is not known until a control plane has run.
func way() reach.Way { return reach.Way{Address: net.JoinHostPort(xds.ServerName, xds.Port)} }

// template is that of a pod with one container.
func (w workload) template(labels map[string]string, account string, c corev1.Container) corev1.PodTemplateSpec {
	c.Resources = *cmp.Or(w.Resources, &c.Resources)
	return corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: labels, Annotations: words(w.PodAnnotations)},
		Spec: corev1.PodSpec{
			ServiceAccountName: account, Containers: []corev1.Container{c},
			NodeSelector: w.NodeSelector, Tolerations: w.Tolerations, Affinity: w.Affinity, PriorityClassName: w.PriorityClassName,
		},
	}
}

// own completes the template of one of the mesh's own pods, which are never in it.
func (s *spec) own(w workload, name string, selector map[string]string, c corev1.Container) corev1.PodTemplateSpec {
	c.Image, c.ImagePullPolicy, c.TerminationMessagePolicy = s.image, s.Values.Global.ImagePullPolicy, corev1.TerminationMessageFallbackToLogsOnError
	c.Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("20m"), corev1.ResourceMemory: resource.MustParse("64Mi")}
	c.SecurityContext.ReadOnlyRootFilesystem = new(true)
	c.StartupProbe = &corev1.Probe{ProbeHandler: c.ReadinessProbe.ProbeHandler, PeriodSeconds: 1, FailureThreshold: 600}
	t := w.template(joined(selector, map[string]string{model.ModeLabel: "none", "sidecar.istio.io/inject": "false"}), name, c)
	t.Spec.NodeSelector, t.Spec.EnableServiceLinks = joined(map[string]string{corev1.LabelOSStable: "linux"}, w.NodeSelector), new(false)
	for _, secret := range s.Values.Global.ImagePullSecrets {
		t.Spec.ImagePullSecrets = append(t.Spec.ImagePullSecrets, corev1.LocalObjectReference{Name: secret})
	}
	return t
}

func (s *spec) controlPlane() []runtime.Object {
	w, global := s.Components.Pilot.K8s, s.Values.Global
	selector := map[string]string{"app": layout.ControlPlane, "istio": "pilot", "istio.io/rev": "default"}
	c := corev1.Container{
		Name: "discovery", Command: []string{"/proa", "mesh", "serve"},
		Args:           []string{"--image=" + s.image, "--pull-policy=" + string(global.ImagePullPolicy), "--domain=" + global.Proxy.ClusterDomain},
		Ports:          []corev1.ContainerPort{{Name: "tls-xds", ContainerPort: xdsPort}, {Name: "https-webhooks", ContainerPort: layout.WebhookPort}},
		ReadinessProbe: &corev1.Probe{ProbeHandler: corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromInt32(xdsPort)}}},
		Lifecycle:      &corev1.Lifecycle{PreStop: &corev1.LifecycleHandler{Sleep: &corev1.SleepAction{Seconds: 2}}}, // until it has left its Service
		SecurityContext: &corev1.SecurityContext{
			RunAsUser: new(int64(proxyUser)), RunAsGroup: new(int64(proxyUser)), RunAsNonRoot: new(true), AllowPrivilegeEscalation: new(false),
			Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}}, SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
		},
	}
	if s.Components.CNI.Enabled {
		c.Args = append(c.Args, "--node-captures")
	}
	deployment := &appsv1.Deployment{ObjectMeta: inRoot(layout.ControlPlane), Spec: appsv1.DeploymentSpec{
		Replicas: w.ReplicaCount, Selector: &metav1.LabelSelector{MatchLabels: selector}, Template: s.own(w, layout.ControlPlane, selector, c),
	}}
	service := &corev1.Service{ObjectMeta: inRoot(layout.ControlPlane), Spec: corev1.ServiceSpec{Selector: selector, Ports: []corev1.ServicePort{
		servicePort("https-dns", xdsPort, xdsPort), servicePort("https-webhook", 443, layout.WebhookPort),
	}}}
	deployment.Labels, service.Labels, service.Annotations = selector, selector, words(w.ServiceAnnotations)
	return append(controlPlaneRights(), service, deployment)
}

func servicePort(name string, port, target int32) corev1.ServicePort {
	return corev1.ServicePort{Name: name, Port: port, TargetPort: intstr.FromInt32(target)}
}

// onEveryNode returns a DaemonSet that shares the node's sockets.
func (s *spec) onEveryNode(w workload, name string, selector map[string]string, c corev1.Container) *appsv1.DaemonSet {
	c.Env = append(c.Env, corev1.EnvVar{Name: nodeName, ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "spec.nodeName"}}})
	c.Args = append(c.Args, "--node=$("+nodeName+")")
	c.SecurityContext.RunAsUser, c.SecurityContext.RunAsGroup = new(int64(0)), new(int64(0))
	if w.PriorityClassName = cmp.Or(w.PriorityClassName, "system-node-critical"); w.Tolerations == nil {
		w.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	}
	set := &appsv1.DaemonSet{ObjectMeta: inRoot(name), Spec: appsv1.DaemonSetSpec{Selector: &metav1.LabelSelector{MatchLabels: selector}, Template: s.own(w, name, selector, c)}}
	set.Labels = selector
	mount(&set.Spec.Template.Spec, "sockets", layout.RunDir, corev1.VolumeMount{MountPath: layout.RunDir})
	return set
}

func mount(pod *corev1.PodSpec, name, onNode string, at corev1.VolumeMount) {
	at.Name = name
	pod.Containers[0].VolumeMounts = append(pod.Containers[0].VolumeMounts, at)
	source := &corev1.HostPathVolumeSource{Path: onNode, Type: new(corev1.HostPathDirectoryOrCreate)}
	pod.Volumes = append(pod.Volumes, corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{HostPath: source}})
}

func httpProbe(port int32, path string) *corev1.Probe {
	return &corev1.Probe{ProbeHandler: corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Port: intstr.FromInt32(port), Path: path}}}
}

func (v cniValues) remedy() repair.Remedy {
	switch r := v.Repair; {
	case r.Enabled && r.DeletePods:
		return repair.Delete
	case r.Enabled && r.LabelPods:
		return repair.Label
	case r.Enabled && r.RepairPods:
		return repair.InPlace
	}
	return repair.None
}

func (s *spec) agent() []runtime.Object {
	values := s.Values.CNI
	c := corev1.Container{
		Name: "install-cni", Command: []string{"/proa", "mesh", "node"},
		Args: []string{
			"--conf-file=" + values.ConfFileName, "--exclude-namespaces=" + strings.Join(values.ExcludeNamespaces, ","),
			"--remedy=" + string(values.remedy()), "--label-key=" + values.Repair.LabelKey, "--label-value=" + string(values.Repair.LabelValue),
		},
		ReadinessProbe: httpProbe(layout.AgentPort, layout.AgentReadyPath), Ports: []corev1.ContainerPort{{Name: "metrics", ContainerPort: layout.AgentPort}},
		SecurityContext: &corev1.SecurityContext{Privileged: new(true)}, // It sets pods' sysctls.
	}
	if !values.Chained {
		c.Args = append(c.Args, "--standalone")
	}
	set := s.onEveryNode(s.Components.CNI.K8s, layout.Agent, map[string]string{"k8s-app": layout.Agent}, c)
	pod := &set.Spec.Template.Spec
	pod.HostNetwork, pod.DNSPolicy = true, corev1.DNSClusterFirstWithHostNet
	mount(pod, "cni-bin", values.BinDir, corev1.VolumeMount{MountPath: layout.BinDir})
	mount(pod, "cni-conf", values.ConfDir, corev1.VolumeMount{MountPath: layout.ConfDir})
	mount(pod, "proc", "/proc", corev1.VolumeMount{MountPath: layout.Proc, ReadOnly: true})
	mount(pod, "netns", values.NetnsDir, corev1.VolumeMount{MountPath: layout.NetNSDir, MountPropagation: new(corev1.MountPropagationHostToContainer)})
	return append(agentRights(values.remedy()), set)
}

func (s *spec) proxy() []runtime.Object {
	c := corev1.Container{
		Name: "istio-proxy", Command: []string{"/proa", "proxy", "--in-pod"}, Args: []string{"--run-dir=" + layout.RunDir},
		ReadinessProbe: httpProbe(route.HealthPort, route.HealthPath), Ports: []corev1.ContainerPort{{Name: "ztunnel-stats", ContainerPort: route.MetricsPort}},
		SecurityContext: &corev1.SecurityContext{Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}, Add: []corev1.Capability{"NET_ADMIN", "SYS_ADMIN"}}},
	}
	credentials := way().Give(&c)
	for i := range c.Env {
		if c.Env[i].Name == xds.RootVariable {
			c.Env[i].ValueFrom = &corev1.EnvVarSource{ConfigMapKeyRef: &corev1.ConfigMapKeySelector{
				LocalObjectReference: corev1.LocalObjectReference{Name: layout.RootConfigMap}, Key: layout.RootKey,
			}}
		}
	}
	set := s.onEveryNode(s.Components.Ztunnel.K8s, layout.Proxy, map[string]string{"app": layout.Proxy}, c)
	// The new pod takes the listening sockets over from the old one.
	set.Spec.UpdateStrategy.RollingUpdate = &appsv1.RollingUpdateDaemonSet{MaxSurge: new(intstr.FromInt32(1)), MaxUnavailable: new(intstr.FromInt32(0))}
	t := &set.Spec.Template
	t.Spec.Volumes, t.Spec.AutomountServiceAccountToken = append(t.Spec.Volumes, credentials), new(false)
	t.Annotations = joined(map[string]string{"prometheus.io/scrape": "true", "prometheus.io/port": "15020", "prometheus.io/path": route.MetricsPath}, t.Annotations)
	return []runtime.Object{&corev1.ServiceAccount{ObjectMeta: inRoot(layout.Proxy)}, set}
}
