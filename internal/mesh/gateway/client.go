package gateway

import (
	networking "istio.io/api/networking/v1alpha3"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"cluster.local/proa/internal/mesh/istioroute"
	"cluster.local/proa/internal/mesh/kinds"
	"cluster.local/proa/internal/mesh/route"
)

// A viewpoint is all of a client that its routes depend on. Clients with the same one share them.
type viewpoint struct {
	namespace string
	labels    string // those that a selector of the namespace asks about
}

func viewpointOf(w world, namespace, podName string) viewpoint {
	telling := labels.Set{}
	if pod := get[*corev1.Pod](w, namespace, podName); pod != nil {
		for _, object := range w.listIstio(kinds.DestinationRules) {
			if object.GetNamespace() != namespace {
				continue
			}
			for key := range istioroute.Decode[*networking.DestinationRule](object)[0].Spec.GetWorkloadSelector().GetMatchLabels() {
				if value, ok := pod.Labels[key]; ok {
					telling[key] = value
				}
			}
		}
	}
	return viewpoint{namespace, telling.String()}
}

// compileClient returns the routes of a client that applies them itself: those
// of a waypoint in its namespace with every Service behind it. It has no policy,
// which is the destination's to enforce, and nothing of any Secret.
func compileClient(w world, settings Settings, from viewpoint) *route.Config {
	c := newCompiler(w, settings, metav1.Time{})
	p := &proxy{NamespacedName: types.NamespacedName{Namespace: from.namespace, Name: "client"}, controller: waypointController}
	for _, service := range list[*corev1.Service](w) {
		if service.Spec.Type != corev1.ServiceTypeExternalName {
			f := newFront(service, p)
			c.fronts[nameOf(service)], p.fronts = f, append(p.fronts, f)
		}
	}
	c.attachRoutes()
	c.renderWaypoint(p)
	rules := c.istioWorld(p)
	rules.Authorizations, rules.Authentications = nil, nil
	rules.Secret = func(string, string) map[string][]byte { return nil }
	own, _ := labels.ConvertSelectorToLabelsMap(from.labels) // They were a pod's.
	istioroute.Extend(&p.config, istioroute.Proxy{Namespace: from.namespace, Labels: own, Waypoint: true}, rules)
	return &p.config
}
