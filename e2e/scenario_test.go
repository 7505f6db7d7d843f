package e2e

import (
	"bytes"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/tools/clientcmd"
)

// patience bounds every wait. It is reached only when a test fails.
var patience = flag.Duration("patience", 3*time.Minute, "how long `eventually` waits")

func TestTwin(t *testing.T) { runScenarios(t, "testdata/twin") }

func TestProa(t *testing.T) {
	if foreign() {
		t.Skip("these need proa")
	}
	runScenarios(t, "testdata/proa")
}

// runScenarios gives each script a namespace, which is kubectl's default. Its
// name is $NS, in the script's files as well.
func runScenarios(t *testing.T, dir string) {
	t.Parallel()
	runScenariosOn(t, shared.kubeconfig, dir+"/*.txtar")
}

func runScenariosOn(t *testing.T, cluster string, patterns ...string) {
	var files []string
	for _, pattern := range patterns {
		found, _ := filepath.Glob(pattern)
		files = append(files, found...)
	}
	testscript.Run(t, testscript.Params{
		Files: files,
		Cmds:  scriptCommands(),
		Setup: func(env *testscript.Env) error {
			namespace := "test-" + rand.String(8)
			kubeconfig := filepath.Join(env.WorkDir, ".kubeconfig")
			config, err := clientcmd.LoadFromFile(cluster)
			if err != nil {
				return err
			}
			config.Contexts[config.CurrentContext].Namespace = namespace
			if err := clientcmd.WriteToFile(*config, kubeconfig); err != nil {
				return err
			}
			env.Setenv("NS", namespace)
			if err := expandFiles(env.WorkDir, "$NS", namespace); err != nil {
				return err
			}
			kubectl, err := installKubectl(env, kubeconfig)
			if err != nil {
				return err
			}
			env.Defer(func() {
				if t, ok := env.T().(testing.TB); ok && t.Failed() {
					state, _ := exec.Command(kubectl, "get", "pods,events").CombinedOutput()
					t.Logf("what was in the namespace:\n%s", state)
				}
				_ = run(kubectl, "delete", "namespace", namespace, "--wait=false", "--ignore-not-found")
			})
			if err := run(kubectl, "create", "namespace", namespace); err != nil || !foreign() {
				return err
			}
			return run(kubectl, "wait", "--for=create", "serviceaccount/default") // upstream refuses pods until then
		},
	})
}

// installKubectl puts a kubectl for the kubeconfig on the script's PATH.
func installKubectl(env *testscript.Env, kubeconfig string) (path string, err error) {
	program := fmt.Sprintf("%q kubectl", shared.proa())
	if stock := os.Getenv(kubectlVariable); stock != "" {
		program = fmt.Sprintf("%q", stock)
	}
	bin := filepath.Join(env.WorkDir, ".bin")
	env.Setenv("PATH", bin+":"+shared.bin+":"+env.Getenv("PATH"))
	env.Setenv("KUBECONFIG", kubeconfig)
	env.Setenv("HOME", env.WorkDir)
	script := fmt.Sprintf("#!/bin/sh\nexec %s --kubeconfig=%q --cache-dir=%q \"$@\"\n", program, kubeconfig, filepath.Join(bin, "cache"))
	// Written by another process: a fork of this one could hold the file open, which would stop it from running.
	path = filepath.Join(bin, "kubectl")
	return path, run("sh", "-c", `mkdir "$0" && printf %s "$2" >"$1" && chmod +x "$1"`, bin, path, script)
}

func expandFiles(dir, name, value string) error {
	return filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		return os.WriteFile(path, bytes.ReplaceAll(data, []byte(name), []byte(value)), 0o600)
	})
}

type command = func(ts *testscript.TestScript, negated bool, args []string)

func scriptCommands() map[string]command {
	return map[string]command{"kubectl": program("kubectl"), "eventually": eventually, "remember": remember, "why-agrees": whyAgrees}
}

// program makes a script command of a program on PATH.
func program(name string) command {
	return func(ts *testscript.TestScript, negated bool, args []string) {
		if err := ts.Exec(name, args...); err != nil && !negated {
			ts.Fatalf("%s failed: %v", name, err)
		} else if err == nil && negated {
			ts.Fatalf("%s succeeded, and should have failed", name)
		}
	}
}

// eventually PATTERN PROGRAM ARG... runs the program until it succeeds with
// output that matches. Negated, it runs until the program fails with such output.
func eventually(ts *testscript.TestScript, negated bool, args []string) {
	if len(args) < 2 {
		ts.Fatalf("usage: eventually PATTERN PROGRAM ARG...")
	}
	pattern, err := regexp.Compile("(?m)" + args[0])
	ts.Check(err)
	deadline := time.After(*patience)
	for pace := time.Tick(100 * time.Millisecond); ; {
		err := ts.Exec(args[1], args[2:]...)
		output := ts.ReadFile("stdout")
		if complaints := ts.ReadFile("stderr"); complaints != "" {
			output += "\n" + complaints
		}
		if (err != nil) == negated && pattern.MatchString(output) {
			return
		}
		select {
		case <-pace:
		case <-deadline:
			ts.Fatalf("no match for %s within %s", args[0], *patience)
		}
	}
}

// remember NAME keeps the last command's output, which must not be empty, as $NAME.
func remember(ts *testscript.TestScript, _ bool, args []string) {
	value := strings.TrimSpace(ts.ReadFile("stdout"))
	if len(args) != 1 || value == "" {
		ts.Fatalf("remember needs one name, and some output")
	}
	ts.Setenv(args[0], value)
}
