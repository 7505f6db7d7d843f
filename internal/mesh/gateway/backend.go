package gateway

import (
	"cmp"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/mesh/inject"
	"cluster.local/proa/internal/mesh/model"
	"cluster.local/proa/internal/mesh/route"
)

func endpointsByService(w world) map[types.NamespacedName][]*discoveryv1.EndpointSlice {
	found := map[types.NamespacedName][]*discoveryv1.EndpointSlice{}
	for _, slice := range list[*discoveryv1.EndpointSlice](w) {
		name := types.NamespacedName{Namespace: slice.Namespace, Name: slice.Labels[discoveryv1.LabelServiceName]}
		found[name] = append(found[name], slice)
	}
	return found
}

func (c *compiler) hostOf(service *corev1.Service) string {
	return service.Name + "." + service.Namespace + ".svc." + c.Domain
}

func isTCP(port corev1.ServicePort) bool {
	return cmp.Or(port.Protocol, corev1.ProtocolTCP) == corev1.ProtocolTCP
}

// protocolOf reads a port's appProtocol, or else the start of its name, as Istio does.
func protocolOf(port corev1.ServicePort) route.Protocol {
	prefix, _, _ := strings.Cut(port.Name, "-")
	if strings.HasPrefix(port.Name, "grpc-web") {
		prefix = "http"
	}
	switch strings.ToLower(ptr.Deref(port.AppProtocol, prefix)) {
	case "http", "grpc-web", "kubernetes.io/ws":
		return route.HTTP
	case "http2", "grpc", "kubernetes.io/h2c":
		return route.HTTP2
	case "tcp", "tls", "https", "mongo", "mysql", "redis", "kubernetes.io/wss":
		return route.TCP
	}
	return route.Auto
}

// useService adds a Service's port to the proxy's clusters, and returns its name there.
func (c *compiler) useService(p *proxy, namespace, name string, number int32) (string, *fault) {
	service := get[*corev1.Service](c.world, namespace, name)
	if service == nil {
		return "", faultf("BackendNotFound", "there is no Service %s/%s", namespace, name)
	} else if service.Spec.Type == corev1.ServiceTypeExternalName {
		// Its name could be the proxy's own loopback address, or another namespace's Service.
		return "", faultf("InvalidKind", "the Service %s/%s is an ExternalName, which cannot be a backend", namespace, name)
	}
	i := slices.IndexFunc(service.Spec.Ports, func(port corev1.ServicePort) bool { return port.Port == number && isTCP(port) })
	if i < 0 {
		return "", faultf("BackendNotFound", "the Service %s/%s has no TCP port %d", namespace, name, number)
	}
	key := fmt.Sprint(c.hostOf(service), ":", number)
	if _, ok := p.config.Clusters[key]; !ok {
		p.addCluster(key, c.cluster(p, service, service.Spec.Ports[i]))
	}
	return key, nil
}

func (p *proxy) addCluster(name string, cluster route.Cluster) {
	if p.config.Clusters == nil {
		p.config.Clusters = map[string]route.Cluster{}
	}
	p.config.Clusters[name] = cluster
}

func (c *compiler) cluster(p *proxy, service *corev1.Service, port corev1.ServicePort) route.Cluster {
	cluster := route.Cluster{Service: route.Service{Host: c.hostOf(service), Name: service.Name, Namespace: service.Namespace}}
	cluster.Protocol = p.upstreamProtocol(port)
	if policy := c.policyFor(p, service, port.Name); policy != nil {
		if policy.rejection != nil || p.unresolved != nil {
			return cluster // with no endpoints
		}
		cluster.TLS = new(policy.tls)
		cluster.TLS.Certificate = p.clientCertificate
	}
	// A pod with addresses of both families counts once.
	families := []discoveryv1.AddressType{discoveryv1.AddressTypeIPv4, discoveryv1.AddressTypeIPv6}
	if len(service.Spec.IPFamilies) > 0 && service.Spec.IPFamilies[0] == corev1.IPv6Protocol {
		slices.Reverse(families)
	}
	for _, family := range families {
		if cluster.Endpoints = c.readyEndpoints(p, service, port.Name, family); len(cluster.Endpoints) > 0 {
			break
		}
	}
	cluster.Endpoints = append(cluster.Endpoints, c.others.Behind(service, port)...)
	return cluster
}

func (p *proxy) upstreamProtocol(port corev1.ServicePort) route.Protocol {
	if protocol := protocolOf(port); protocol == route.HTTP2 || protocol == route.Auto && p.isWaypoint() {
		return protocol
	}
	return ""
}

func (c *compiler) readyEndpoints(p *proxy, service *corev1.Service, port string, family discoveryv1.AddressType) (found []route.Endpoint) {
	for _, slice := range c.endpoints[nameOf(service)] {
		i := slices.IndexFunc(slice.Ports, func(p discoveryv1.EndpointPort) bool { return ptr.Deref(p.Name, "") == port && p.Port != nil })
		if i < 0 || slice.AddressType != family {
			continue
		}
		for _, e := range slice.Endpoints {
			if !ptr.Deref(e.Conditions.Ready, true) || len(e.Addresses) == 0 {
				continue
			}
			endpoint := route.Endpoint{Address: net.JoinHostPort(e.Addresses[0], strconv.Itoa(int(*slice.Ports[i].Port)))}
			if pod := get[*corev1.Pod](c.world, slice.Namespace, cmp.Or(e.TargetRef, &corev1.ObjectReference{}).Name); pod != nil {
				endpoint.Labels, endpoint.Workload = pod.Labels, c.workloadOf(pod)
				p.meshed = p.meshed || endpoint.Workload.Principal != ""
			}
			found = append(found, endpoint)
		}
	}
	slices.SortFunc(found, func(a, b route.Endpoint) int { return cmp.Compare(a.Address, b.Address) })
	return slices.CompactFunc(found, func(a, b route.Endpoint) bool { return a.Address == b.Address })
}

func (w world) inMesh(pod *corev1.Pod) bool {
	if inject.Has(pod) {
		return true
	}
	ambient, said := model.PodChoice(pod)
	if namespace := get[*corev1.Namespace](w, "", pod.Namespace); !said && namespace != nil {
		return model.NamespaceChoice(namespace)
	}
	return ambient
}

func (c *compiler) workloadOf(pod *corev1.Pod) route.Workload {
	workload := route.Workload{Name: model.OwnerName(pod), Namespace: pod.Namespace, App: model.App(pod), Version: model.Version(pod)}
	if c.inMesh(pod) {
		workload.Principal = c.mesh.Identity(pod.Namespace, pod.Spec.ServiceAccountName).String()
	}
	return workload
}
