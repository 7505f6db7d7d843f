package e2e

import (
	"flag"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
)

var dist = flag.String("dist", "", "the folder that `make dist` filled")

// TestGuides runs the commands that the manual shows, on stand-ins for machines.
// The programs in testdata/guides/bin stand in for sudo, systemd and a registry.
func TestGuides(t *testing.T) {
	if foreign() {
		t.Skip("these need proa")
	}
	t.Parallel()
	root, err := filepath.Abs("..")
	if err != nil {
		t.Fatal(err)
	}
	commands := scriptCommands()
	commands["machines"], commands["follow"], commands["ordinary-user"] = machines, follow, ordinaryUser
	testscript.Run(t, testscript.Params{
		Dir:       "testdata/guides",
		Cmds:      commands,
		Condition: func(string) (bool, error) { return *dist != "", nil },
		Setup: func(env *testscript.Env) error {
			env.Setenv("ROOT", root)
			env.Setenv("DIST", *dist)
			env.Setenv("NGINX", shared.archive("nginx"))
			env.Setenv("TOOLS", shared.archive("tools"))
			env.Setenv("HOME", env.WorkDir)
			env.Setenv("PATH", strings.Join([]string{root + "/e2e/testdata/guides/bin", env.WorkDir + "/.bin", env.Getenv("PATH"), shared.bin}, ":"))
			return os.Mkdir(env.WorkDir+"/.bin", 0o755)
		},
	})
}

var shellBlock = regexp.MustCompile("(?ms)^```sh\n(?:# on ([^\n]*)\n)?(.*?)^```")

// follow FILE [HEADING] runs a page's shell blocks, or those of one section. Each runs
// on the machines that its first line names, or else on laptop. The output is that of all.
func follow(ts *testscript.TestScript, _ bool, args []string) {
	page := ts.ReadFile(filepath.Join(ts.Getenv("ROOT"), args[0]))
	if len(args) > 1 {
		_, page, _ = strings.Cut(page, "\n## "+args[1]+"\n")
		page, _, _ = strings.Cut(page, "\n## ")
	}
	blocks := shellBlock.FindAllStringSubmatch(page, -1)
	if len(blocks) == 0 {
		ts.Fatalf("%s has no commands", args)
	}
	var output []byte
	for _, block := range blocks {
		machines := strings.Fields(block[1])
		if len(machines) == 0 {
			machines = []string{"laptop"}
		}
		for _, machine := range machines {
			ts.Check(ts.Exec("on", machine, "timeout", "5m", "bash", "-euxc", block[2]))
			output = append(output, ts.ReadFile("stdout")...)
		}
	}
	_, err := ts.Stdout().Write(output)
	ts.Check(err)
}
