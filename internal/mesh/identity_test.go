package mesh_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cluster.local/proa/internal/mesh/kinds"
	"cluster.local/proa/internal/network/nettest"
)

func TestTheTrustDomainCanChange(t *testing.T) {
	onBothPaths(t, func(t *testing.T, c *cluster) {
		c.apply(kinds.AuthorizationPolicies, "mesh", `{rules: [{from: [{source: {principals: [cluster.local/ns/mesh/sa/client, shop.example/ns/mesh/sa/late]}}]}]}`)
		client, server := c.run("mesh", "client"), c.run("mesh", "server")
		older, err := client.Dial("tcp", server.At(8080))
		nettest.Must(t, err)
		nettest.Expect(t, nettest.Exchange(older, ""), sees(server, client))

		settings := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "istio"}, Data: map[string]string{"mesh": "trustDomain: shop.example"}}
		_, err = c.api.CoreV1().ConfigMaps("istio-system").Create(t.Context(), settings, metav1.CreateOptions{})
		nettest.Must(t, err)
		nettest.Expect(t, nettest.Exchange(older, ""), reset)
		c.await(client, server.At(8080), sees(server, client))
		c.awaitLog("src.identity=spiffe://shop.example/ns/mesh/sa/client", "direction=inbound")
		late := c.run("mesh", "late")
		c.await(late, server.At(8080), sees(server, late))
		nettest.Expect(t, server.Ask("tcp", client.At(8080)), reset)
	})
}
