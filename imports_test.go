package proa_test

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const module = "cluster.local/proa/"

// layering says what each part of the tree must not import, even indirectly. In
// one binary nothing else keeps the parts apart.
var layering = []struct {
	from  string
	never []string
	why   string
}{
	{"internal/control", []string{"internal/api"}, "controllers reach the cluster's state only through the API"},
	{"internal/node", []string{"internal/api", "internal/control"}, "a node may be on another machine than the server"},
	{"internal/network", []string{"internal/api", "internal/control"}, "a node may be on another machine than the server"},
	{"internal/mesh", []string{"internal/api", "internal/node"}, "the mesh must be able to run on any Kubernetes"},
	{"internal/control", []string{"internal/node", "internal/network", "internal/mesh"}, "controllers must be testable without a kernel"},
	{"internal/api", []string{"internal/control", "internal/node", "internal/network", "internal/mesh"}, "the API knows nothing of who acts on it"},
	{"internal/node", []string{"internal/network", "internal/mesh"}, "the runtime is handed its network"},
	{"internal/network", []string{"internal/node", "internal/mesh"}, "the network works without the mesh, and with any runtime"},
	{"internal/grid", []string{"k8s.io", "internal/join", "internal/link"}, "the grid is a protocol, and knows nothing of what it carries"},
	{"internal/join", wiring, onlyWiring},
	{"internal/link", wiring, onlyWiring},
	{"internal/api", wiring, onlyWiring},
	{"internal/control", wiring, onlyWiring},
	{"internal/node", wiring, onlyWiring},
	{"internal/network", wiring, onlyWiring},
	{"internal/mesh", wiring, onlyWiring},
	{"internal/role", []string{"internal/local", "internal/cli"}, "a role runs the same in a local cluster and on a real machine"},
	{"internal/role/containerinit", []string{"k8s.io", "net"}, early},
	{"internal/role/cniplugin", []string{"k8s.io"}, early},
	{"internal/role/gateway", []string{"k8s.io"}, early},
	{"internal/role/keeper", []string{"k8s.io"}, early},
	{"internal/role/meshcni", []string{"k8s.io"}, early},
	{"internal/role/relay", []string{"k8s.io"}, early},
	{"internal/role/proxy", []string{"k8s.io"}, early},
	{"internal/role/sidecar", []string{"k8s.io"}, early},
	{"cmd", []string{"k8s.io/kubernetes", "istio.io/istio"}, "we write our own, simpler code"},
}

var wiring = []string{"internal/role", "internal/local", "internal/cli"}

const (
	onlyWiring = "parts are wired from above"
	early      = "a role takes over only once all its imports are initialised"
)

func within(path, root string) bool { return path == root || strings.HasPrefix(path, root+"/") }

func TestImportsPointOneWay(t *testing.T) {
	list := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Deps " "}}`, "./cmd/...", "./internal/...")
	list.Stderr = os.Stderr
	output, err := list.Output()
	if err != nil {
		t.Fatal(err)
	}
	for _, rule := range layering {
		checked := 0
		for line := range strings.Lines(strings.ReplaceAll(string(output), module, "")) {
			words := strings.Fields(line)
			if !within(words[0], rule.from) {
				continue
			}
			checked++
			for _, banned := range rule.never {
				if i := slices.IndexFunc(words[1:], func(dep string) bool { return within(dep, banned) }); i >= 0 {
					t.Errorf("%s imports %s, but %s", words[0], words[1+i], rule.why)
				}
			}
		}
		if checked == 0 {
			t.Errorf("the rule for %s matches no package", rule.from)
		}
	}
}
