// Package gateway is the control plane of gateways and waypoints. It compiles
// Gateway API and Ingress into each proxy's configuration, deploys the proxies,
// and reports in status what it did.
//
// All of that is one pure function of the cluster's objects, which every server
// computes; only the leader writes. A proxy is sent its own configuration and no
// other. A reference that does not resolve gives errors to its share of the
// traffic, and never sends it elsewhere or without the TLS that was asked for.
package gateway

import (
	"cmp"
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/mesh/istioroute"
	"cluster.local/proa/internal/mesh/kinds"
	"cluster.local/proa/internal/mesh/model"
	"cluster.local/proa/internal/mesh/route"
	"cluster.local/proa/internal/semantic"
)

// A proxy is one Deployment of the L7 proxy.
type proxy struct {
	types.NamespacedName                    // of its Deployment and Service
	account              string             // its ServiceAccount, if that has another name
	gateway              *gatewayv1.Gateway // nil for the ingress gateway
	controller           gatewayv1.GatewayController
	listeners            []*listener
	sets                 []*listenerSet
	fronts               []*front          // a waypoint's Services
	parameters           map[string]string // patches for what is deployed
	clientCertificate    *route.KeyPair

	rejection  *fault // nothing is deployed
	unresolved *fault
	undeployed *fault

	config route.Config
	meshed bool // a backend is in the mesh
	client bool // it is no Deployment, but the pods that apply routes themselves
}

func (p *proxy) isWaypoint() bool { return p.controller == waypointController }

func (p *proxy) accountName() string { return cmp.Or(p.account, p.Name) }

// An outcome is what should be true of the cluster.
type outcome struct {
	configs map[types.NamespacedName]*route.Config // by ServiceAccount
	// actions are in groups that succeed or fail apart.
	actions map[loop.Key][]loop.Action
	clients *clients
}

// A compiler holds the work of one call of compile.
type compiler struct {
	world
	Settings
	outcome
	now metav1.Time

	proxies   []*proxy
	parents   map[parentKey]*parent
	fronts    map[types.NamespacedName]*front
	endpoints map[types.NamespacedName][]*discoveryv1.EndpointSlice // by Service
	policies  []*tlsPolicy

	mesh        istioroute.MeshConfig
	hosts       []*model.Host
	others      model.WorkloadEntries
	entryFronts map[types.NamespacedName][]*front
	uses        map[istioroute.Ref]*use
	selfServed  map[istioroute.Ref]bool // what injected gateways apply
	sidecars    []*corev1.Pod

	// These are worked out on first use.
	podsByNamespace  func() map[string][]*corev1.Pod
	clusterAddresses func() map[netip.Addr]bool
	peers            func() map[netip.Addr]route.Workload
	security         func() *model.Policies
	istioObjects     func() istioroute.World
}

func newCompiler(w world, settings Settings, now metav1.Time) *compiler {
	c := &compiler{
		world: w, Settings: settings, now: now,
		outcome: outcome{configs: map[types.NamespacedName]*route.Config{}, actions: map[loop.Key][]loop.Action{}},
		parents: map[parentKey]*parent{}, fronts: map[types.NamespacedName]*front{}, endpoints: endpointsByService(w), policies: tlsPolicies(w),
	}
	c.readIstio()
	return c
}

func compile(w world, settings Settings, now metav1.Time) outcome {
	c := newCompiler(w, settings, now)
	sidecars, injected := injectedPods(w)
	c.sidecars, c.clients, c.selfServed = sidecars, newClients(w, settings), map[istioroute.Ref]bool{}
	for _, class := range list[*gatewayv1.GatewayClass](w) {
		if ours(class.Spec.ControllerName) {
			report(c, kinds.GatewayClasses, class, func(class *gatewayv1.GatewayClass) { class.Status = classStatus(class, now) })
		}
	}
	c.readGateways()
	c.readListenerSets()
	c.readFronts()
	c.attachRoutes()
	for _, p := range c.proxies {
		if p.isWaypoint() {
			c.renderWaypoint(p)
		} else {
			p.renderGateway()
		}
		c.finish(p)
		c.reportGateway(p)
	}
	c.compileInjected(injected)
	c.compileIngress()
	c.noteSidecars()
	c.reportPolicies()
	c.reportRouting()
	c.reportSecurity()
	c.reportBindings()
	return c.outcome
}

// finish takes a proxy whose Gateway API routes are compiled, and deploys it.
func (c *compiler) finish(p *proxy) {
	p.config.Telemetry.Reporter = "source"
	if p.isWaypoint() {
		p.config.Telemetry.Reporter = "waypoint"
	}
	p.config.Telemetry.Self = route.Workload{Name: p.Name, Namespace: p.Namespace, App: p.Name, Principal: c.mesh.Identity(p.Namespace, p.accountName()).String()}
	c.decorate(p)
	c.deploy(p)
	// An account that someone else made is not the proxy's, whatever its name.
	if account := get[*corev1.ServiceAccount](c.world, p.Namespace, p.accountName()); account != nil && p.owns(account) {
		c.configs[nameOf(account)] = &p.config
	}
}

// report has an object's status written, if set changes it.
func report[T loop.Object](c *compiler, resource schema.GroupVersionResource, object T, set func(T)) {
	changed := object.DeepCopyObject().(T)
	if set(changed); !semantic.Equal(object, changed) {
		key := loop.Key{Namespace: object.GetNamespace(), Name: resource.Resource + "/" + object.GetName()}
		c.actions[key] = []loop.Action{loop.UpdateStatus(changed).In(resource)}
	}
}
