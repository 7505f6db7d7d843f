package controlplane

import (
	"context"
	"log/slog"
	"testing"
	"testing/synctest"

	"google.golang.org/grpc/peer"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"cluster.local/proa/internal/mesh/kinds"
	"cluster.local/proa/internal/mesh/spiffe"
	"cluster.local/proa/internal/pki"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// startView knows the pod ns/web on the node "here". It hears of
// AuthorizationPolicies only what is sent through the returned watcher.
func startView(t *testing.T) (*view, *dynamicfake.FakeDynamicClient, *watch.FakeWatcher) {
	client := fake.NewSimpleClientset(&corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "web", UID: "uid"},
		Spec:       corev1.PodSpec{NodeName: "here", ServiceAccountName: "web"},
	})
	istio := dynamicfake.NewSimpleDynamicClientWithCustomListKinds(runtime.NewScheme(), map[schema.GroupVersionResource]string{
		kinds.AuthorizationPolicies: "AuthorizationPolicyList", kinds.PeerAuthentications: "PeerAuthenticationList",
		kinds.RequestAuthentications: "RequestAuthenticationList", kinds.ServiceEntries: "ServiceEntryList", kinds.WorkloadEntries: "WorkloadEntryList",
		kinds.Telemetries: "TelemetryList",
	})
	events := watch.NewFake()
	istio.PrependWatchReactor(kinds.AuthorizationPolicies.Resource, clienttesting.DefaultWatchReactor(events, nil))
	factory := informers.NewSharedInformerFactory(client, 0)
	v := newView("cluster.local", client, istio, factory, slog.New(slog.DiscardHandler))
	factory.Start(t.Context().Done())
	v.watch(t.Context())
	root, err := pki.LoadOrCreateAuthority(t.TempDir(), "mesh")
	must(t, err)
	must(t, v.load(t.Context(), root))
	go func() { _ = v.follow(t.Context()) }()
	return v, istio, events
}

func TestABarrierWaitsForALaggingCache(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		v, istio, events := startView(t)
		var writes uint64
		v.compared.revision = func(context.Context) (uint64, error) { return writes, nil }
		must(t, v.settle(t.Context(), "ns/web/uid"))
		istio.ClearActions()
		if must(t, v.settle(t.Context(), "ns/web/uid")); len(istio.Actions()) > 0 {
			t.Errorf("nothing was written, and yet policies were read: %v", istio.Actions())
		}

		writes++
		policy, err := istio.Resource(kinds.AuthorizationPolicies).Namespace("ns").Create(t.Context(),
			&unstructured.Unstructured{Object: map[string]any{"metadata": map[string]any{"namespace": "ns", "name": "closed"}}}, metav1.CreateOptions{})
		must(t, err)
		settled := make(chan error, 1)
		go func() { settled <- v.settle(t.Context(), "ns/web/uid") }()
		if synctest.Wait(); len(settled) > 0 {
			t.Fatal("the barrier passed before the policy arrived")
		}
		events.Add(policy)
		must(t, <-settled)
		if v.settle(t.Context(), "ns/web/earlier-uid") == nil || v.settle(t.Context(), "ns/gone/uid") == nil {
			t.Error("a barrier passed for a pod that does not exist")
		}
		v.mu.Lock()
		defer v.mu.Unlock()
		if v.derived.policies.Resources["ns/closed"] == nil {
			t.Error("the barrier passed without the policy")
		}
	})
}

func TestANodesChangeDerivesOnlyItsOwnPods(t *testing.T) {
	v, _, _ := startView(t)
	v.mu.Lock()
	defer v.mu.Unlock()
	for node, want := range map[string]int{"here": 1, "there": 0} {
		if change := v.derive([]input{{node: node}}); len(change) != want {
			t.Errorf("%s: got %v, want %d resources", node, change, want)
		}
	}
}

func TestANodeGetsOnlyItsOwnPodsIdentities(t *testing.T) {
	v, _, _ := startView(t)
	for _, c := range []struct {
		node string
		id   spiffe.ID
		want bool
	}{
		{"here", spiffe.New("ns", "web"), true},
		{"there", spiffe.New("ns", "web"), false},
		{"here", spiffe.New("ns", "db"), false},
		{"here", spiffe.New("other", "web"), false},
		{"here", spiffe.ID{TrustDomain: "other", Namespace: "ns", ServiceAccount: "web"}, false},
	} {
		if err := (&Server{view: v}).entitled(peer.NewContext(context.Background(), &peer.Peer{Addr: origin(c.node)}), c.id); (err == nil) != c.want {
			t.Errorf("node %s asks for %s: got %v", c.node, c.id, err)
		}
	}
}
