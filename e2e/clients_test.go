package e2e

import (
	"flag"
	"path/filepath"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
	"k8s.io/apimachinery/pkg/util/rand"
)

var clientTools = flag.String("clients", "", "the folder that scripts/fetch-clients filled")

// TestClients runs stock clients and components against proa. A script makes
// its own cluster: in $WORK/c with proa, or in $REFERENCE with reference-cluster.
func TestClients(t *testing.T) {
	tools := *clientTools
	if tools == "" {
		t.Skip("`make clients` runs these")
	}
	bench, err := filepath.Abs("../bench")
	if err != nil {
		t.Fatal(err)
	}
	commands := scriptCommands()
	commands["crash"] = crash
	for _, name := range []string{"proa", "helm", "tmux", "reference-cluster"} {
		commands[name] = program(name)
	}
	testscript.Run(t, testscript.Params{
		Dir:  "testdata/clients",
		Cmds: commands,
		Setup: func(env *testscript.Env) error {
			reference := filepath.Join(env.WorkDir, "proa-clients-"+rand.String(8))
			env.Setenv("REFERENCE", reference)
			env.Setenv("TOOLS", shared.archive("tools"))
			env.Setenv("PROA_TOOLS", tools)
			env.Setenv(binVariable, shared.bin)
			env.Setenv("PATH", filepath.Join(tools, "clients/bin")+":"+bench+":"+env.Getenv("PATH"))
			env.Defer(func() {
				purgeClusters(env.WorkDir)
				_ = run(filepath.Join(bench, "reference-cluster"), "down", reference)
			})
			_, err := installKubectl(env, filepath.Join(env.WorkDir, "kubeconfig"))
			return err
		},
	})
}
