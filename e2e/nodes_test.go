package e2e

import (
	"flag"
	"path/filepath"
	"testing"
)

var nodeCount = flag.Int("nodes", 1, "how many nodes the cluster of the twin and proa scenarios has")

// TestNodes runs scripts that share one dual-stack cluster of three nodes: the
// server node1, and the agents node2 and node3.
func TestNodes(t *testing.T) {
	if foreign() {
		if *nodeCount < 3 {
			t.Skip("these need three nodes; say so with -nodes 3")
		}
		runScenarios(t, "testdata/nodes")
		return
	}
	dir := filepath.Join(shared.work, "three-nodes")
	t.Cleanup(func() {
		code := 0
		if t.Failed() {
			code = 1
		}
		if stopCluster(dir, &code); code != 0 {
			t.Fail()
		}
	})
	t.Parallel()
	for _, args := range [][]string{{"up", "--nodes", "3", "--ip-family", "dual"}, {"image", "import", shared.archive("tools"), shared.archive("nginx")}} {
		if err := run(append([]string{shared.proa(), "--data-dir", dir}, args...)...); err != nil {
			t.Fatal(err)
		}
	}
	runScenariosOn(t, filepath.Join(dir, "kubeconfig"), "testdata/nodes/*.txtar", "testdata/twin/net_*.txtar")
}
