package mesh_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"

	"cluster.local/proa/internal/network/nettest"
)

// After a reboot a pod has a new address, while its Service's slice still lists the old.
func TestAStaleEndpointGetsNoRequest(t *testing.T) {
	c := newCluster(t)
	client, server, stranger := c.run("mesh", "client"), c.run("mesh", "server"), c.run("plain", "stranger")
	c.Serve(t, 8080)
	c.expose("web", webIP, server.Address)
	list := func(at nettest.Host, pod string) {
		slice := nettest.Slice("mesh", "web", at.Address)
		slice.Labels[discoveryv1.LabelManagedBy] = "endpointslice-controller.k8s.io"
		slice.Endpoints[0].TargetRef = &corev1.ObjectReference{Kind: "Pod", Namespace: "mesh", Name: pod}
		_, err := c.api.DiscoveryV1().EndpointSlices("mesh").Update(t.Context(), slice, metav1.UpdateOptions{})
		nettest.Must(t, err)
	}
	node := nettest.Host{Address: nettest.NodeIP}
	for _, stale := range []nettest.Host{stranger, node} { // another pod's address, and no pod's
		list(server, "server")
		c.await(client, webIP+":80", sees(server, client))
		list(stale, "server")
		nettest.Await(t, "false", func() string { return fmt.Sprint(strings.Contains(client.Ask("tcp", webIP+":80"), "sees ")) })
	}

	// A pod on the host's network does have its node's address.
	list(node, "hosted")
	_, err := c.api.CoreV1().Pods("mesh").Create(t.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: "hosted"}, Spec: corev1.PodSpec{HostNetwork: true}, Status: corev1.PodStatus{PodIP: node.Address.String()},
	}, metav1.CreateOptions{})
	nettest.Must(t, err)
	nettest.Await(t, "true", func() string { return fmt.Sprint(strings.Contains(client.Ask("tcp", webIP+":80"), "sees ")) })
}

// Until it is marked, clients would take it for a pod outside the mesh.
func TestAPodThatCannotBeMarkedDoesNotStart(t *testing.T) {
	c := newCluster(t)
	c.api.PrependReactor("patch", "pods", func(clienttesting.Action) (bool, runtime.Object, error) { return true, nil, errors.New("no quorum") })
	pod := c.create("mesh", "server")
	if err := c.mesh.Attach(t.Context(), pod.Pod, pod.Address); !strings.Contains(fmt.Sprint(err), "no quorum") {
		t.Errorf("got %v, want the API's error", err)
	}
}
