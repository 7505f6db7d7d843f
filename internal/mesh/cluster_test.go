package mesh_test

import (
	"context"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	"sigs.k8s.io/yaml"

	"cluster.local/proa/internal/daemon"
	"cluster.local/proa/internal/mesh/capture"
	"cluster.local/proa/internal/mesh/controlplane"
	"cluster.local/proa/internal/mesh/enroll"
	"cluster.local/proa/internal/mesh/kinds"
	"cluster.local/proa/internal/mesh/model"
	"cluster.local/proa/internal/network/nettest"
	"cluster.local/proa/internal/network/peers"
	"cluster.local/proa/internal/network/podnet"
	"cluster.local/proa/internal/network/policy"
	"cluster.local/proa/internal/network/policy/verdict"
	"cluster.local/proa/internal/network/service"
	"cluster.local/proa/internal/nstest"
	"cluster.local/proa/internal/pki"
	_ "cluster.local/proa/internal/role/proxy"
)

func TestMain(m *testing.M) { nstest.Main(m) }

const (
	reset   = "connection reset by peer"
	refused = "connection refused"
	webIP   = "10.96.1.1"
)

// cluster is one node with the namespaces "mesh", which is labelled, and "plain".
type cluster struct {
	*nettest.Node
	t     testing.TB
	dir   string
	api   *fake.Clientset
	istio *dynamicfake.FakeDynamicClient
	mesh  *enroll.Node
	stop  func()
	// policies is nil on a node whose NetworkPolicies are left to another pod network.
	policies *policy.Enforcer
	enforces bool
}

// newCluster tunnels between all pods, as between nodes.
func newCluster(t testing.TB) *cluster { return startCluster(t, false) }

func startCluster(t testing.TB, enforces bool) *cluster {
	dir, err := os.MkdirTemp("", "mesh") // short enough for a socket's path
	nettest.Must(t, err)
	c := &cluster{
		Node: nettest.NewNode(t), t: t, dir: dir, enforces: enforces,
		api: fake.NewSimpleClientset(
			&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "mesh", Labels: map[string]string{model.ModeLabel: "ambient"}}},
			&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "plain"}}),
		istio: dynamicfake.NewSimpleDynamicClientWithCustomListKinds(runtime.NewScheme(), map[schema.GroupVersionResource]string{
			kinds.AuthorizationPolicies: "AuthorizationPolicyList", kinds.PeerAuthentications: "PeerAuthenticationList",
			kinds.RequestAuthentications: "RequestAuthenticationList", kinds.ServiceEntries: "ServiceEntryList", kinds.WorkloadEntries: "WorkloadEntryList",
			kinds.Telemetries: "TelemetryList",
		}),
	}
	t.Cleanup(func() {
		nettest.Must(t, daemon.Stop(dir, "proxy", nettest.Patience))
		if t.Failed() {
			log := c.proxyLog()
			t.Log(log[max(len(log)-2000, 0):])
		}
		nettest.Must(t, os.RemoveAll(dir))
	})
	c.start()
	return c
}

// start runs what the server's process holds.
func (c *cluster) start() {
	log := nettest.Logger(c.t)
	if _, timed := c.t.(*testing.B); timed {
		log = slog.New(slog.DiscardHandler)
	}
	factory := informers.NewSharedInformerFactory(c.api, 0)
	services := service.New(service.Config{
		NodeIPs: c.Config.NodeIPs, ServiceCIDRs: c.Config.ServiceCIDRs, ClusterCIDRs: c.Config.ClusterCIDRs, PodCIDRs: c.Config.PodCIDRs,
	}, factory, log)
	control := controlplane.New(controlplane.Config{Root: func() (*pki.Authority, error) { return pki.LoadOrCreateAuthority(c.dir, "mesh-ca") }, RunDir: c.dir, Name: "node", Domain: "cluster.local"}, c.api, c.istio, factory, log)
	cfg := enroll.Config{NodeName: "node", RunDir: c.dir, LogDir: c.dir, ProbeSource: podnet.Gateway(nettest.PodCIDR), DNS: dnsIP}
	runs := []func(context.Context) error{services.Run, control.Run}
	if c.enforces {
		c.policies = policy.New("node", c.Network, nil, factory, peers.Shared(factory), log)
		c.policies.Delegate(policy.Tunnels{Port: capture.HBONEPort, Rules: filepath.Join(c.dir, verdict.File), Carries: func(uid string) bool { return c.mesh.Captured(uid) }})
		cfg.Moved, runs = c.policies.Refresh, append(runs, c.policies.Run)
	}
	node, err := enroll.New(cfg, c.api, factory, peers.Shared(factory), log)
	nettest.Must(c.t, err)
	c.mesh = node
	c.stop = nettest.Start(c.t, func(ctx context.Context) error {
		factory.Start(ctx.Done())
		group, ctx := errgroup.WithContext(ctx)
		for _, run := range append(runs, node.Run) {
			group.Go(func() error { return run(ctx) })
		}
		return group.Wait()
	})
	nettest.AwaitReady(c.t, services.Ready())
	if c.enforces {
		nettest.AwaitReady(c.t, c.policies.Ready())
	}
}

// create makes a pod whose service account and "app" label are its name.
func (c *cluster) create(namespace, name string) nettest.Host {
	host := c.AddPod(c.t, namespace, name)
	_, err := c.api.CoreV1().Pods(namespace).Create(c.t.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, UID: types.UID(host.PodUID), Labels: map[string]string{"app": name}},
		Spec:       corev1.PodSpec{NodeName: "node", ServiceAccountName: name},
	}, metav1.CreateOptions{})
	nettest.Must(c.t, err)
	return host
}

// run starts a pod that serves on ports 8080 and 9090.
func (c *cluster) run(namespace, name string) nettest.Host {
	host := c.create(namespace, name)
	nettest.Must(c.t, c.mesh.Attach(c.t.Context(), host.Pod, host.Address))
	host.Serve(c.t, 8080)
	host.Serve(c.t, 9090)
	c.patchPod(host, `{"status": {"podIP": %q}}`, host.Address)
	return host
}

func (c *cluster) patchPod(pod nettest.Host, format string, args ...any) {
	_, err := c.api.CoreV1().Pods(pod.Namespace).Patch(c.t.Context(), pod.Name, types.MergePatchType, fmt.Appendf(nil, format, args...), metav1.PatchOptions{})
	nettest.Must(c.t, err)
}

// label sets a namespace's mode to a JSON value.
func (c *cluster) label(namespace, mode string) {
	patch := fmt.Appendf(nil, `{"metadata": {"labels": {%q: %s}}}`, model.ModeLabel, mode)
	_, err := c.api.CoreV1().Namespaces().Patch(c.t.Context(), namespace, types.MergePatchType, patch, metav1.PatchOptions{})
	nettest.Must(c.t, err)
}

func (c *cluster) awaitEnrolled(pod nettest.Host, enrolled bool) {
	c.t.Helper()
	nettest.Await(c.t, fmt.Sprint(enrolled), func() string {
		object, err := c.api.CoreV1().Pods(pod.Namespace).Get(c.t.Context(), pod.Name, metav1.GetOptions{})
		nettest.Must(c.t, err)
		return fmt.Sprint(object.Annotations[model.RedirectionAnnotation] == model.RedirectionEnabled)
	})
}

// expose makes a Service in "mesh", or changes its endpoints.
func (c *cluster) expose(name, clusterIP string, endpoints ...netip.Addr) {
	slices := c.api.DiscoveryV1().EndpointSlices("mesh")
	if _, err := slices.Update(c.t.Context(), nettest.Slice("mesh", name, endpoints...), metav1.UpdateOptions{}); err == nil {
		return
	}
	_, err := slices.Create(c.t.Context(), nettest.Slice("mesh", name, endpoints...), metav1.CreateOptions{})
	nettest.Must(c.t, err)
	_, err = c.api.CoreV1().Services("mesh").Create(c.t.Context(), nettest.Service("mesh", name, clusterIP), metav1.CreateOptions{})
	nettest.Must(c.t, err)
}

// apply creates a policy, and returns a function that deletes it.
func (c *cluster) apply(resource schema.GroupVersionResource, namespace, spec string) (remove func()) {
	object := &unstructured.Unstructured{}
	nettest.Must(c.t, yaml.Unmarshal([]byte("{metadata: {name: policy}, spec: "+spec+"}"), &object.Object))
	client := c.istio.Resource(resource).Namespace(namespace)
	_, err := client.Create(c.t.Context(), object, metav1.CreateOptions{})
	nettest.Must(c.t, err)
	return func() { nettest.Must(c.t, client.Delete(c.t.Context(), "policy", metav1.DeleteOptions{})) }
}

func (c *cluster) await(from nettest.Host, address, want string) {
	c.t.Helper()
	nettest.Await(c.t, want, func() string { return from.Ask("tcp", address) })
}

func (c *cluster) proxyLog() string {
	data, _ := os.ReadFile(filepath.Join(c.dir, "proxy.log"))
	return string(data)
}

// awaitLog waits for a line that has these parts in this order.
func (c *cluster) awaitLog(parts ...string) {
	c.t.Helper()
	pattern := regexp.MustCompile(strings.Join(parts, ".*"))
	nettest.Await(c.t, "true", func() string { return fmt.Sprint("logged ", pattern, ": ", pattern.MatchString(c.proxyLog())) })
}

// awaitLogOf connects until the log has the text.
func (c *cluster) awaitLogOf(from nettest.Host, address, text string) {
	c.t.Helper()
	nettest.Await(c.t, "true", func() string {
		return fmt.Sprint(from.Ask("tcp", address), "; logged ", text, ": ", strings.Contains(c.proxyLog(), text))
	})
}

func (c *cluster) proxyPID() int {
	pid, err := daemon.Find(c.dir, "proxy")
	nettest.Must(c.t, err)
	return pid
}

func (c *cluster) killProxy() { nettest.Must(c.t, daemon.Stop(c.dir, "proxy", 0)) }

// onBothPaths runs a test with tunnels between pods, and with splices.
func onBothPaths(t *testing.T, test func(*testing.T, *cluster)) {
	t.Run("tunnel", func(t *testing.T) { test(t, startCluster(t, false)) })
	t.Run("splice", func(t *testing.T) { test(t, startCluster(t, true)) })
}

func sees(server, client nettest.Host) string {
	return server.Name + " sees " + client.Address.String()
}
