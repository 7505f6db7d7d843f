package cni

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"cluster.local/proa/internal/mesh/cni/plugin"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestTheInstallerRestoresItsFilesAndRemovesOnlyThose(t *testing.T) {
	looked := make(chan struct{}, 1)
	in := &Installer{
		Program: filepath.Join(t.TempDir(), "proa"), BinDir: t.TempDir(), ConfDir: t.TempDir(), RunDir: t.TempDir(), AccountDir: t.TempDir(),
		Settings: plugin.Settings{Type: plugin.Name, RunDir: "/run/x"}, Log: slog.New(slog.DiscardHandler),
		Report: func(error) {
			select {
			case looked <- struct{}{}:
			default:
			}
		},
	}
	write := func(path, text string) { must(t, os.WriteFile(path, []byte(text), 0o644)) }
	holds := func(path, want string) bool {
		text, _ := os.ReadFile(path)
		return strings.Contains(string(text), want)
	}
	expect := func(path, want string) {
		t.Helper()
		for deadline := time.After(time.Minute); !holds(path, want); {
			select {
			case <-looked:
			case <-deadline:
				t.Fatalf("%s never held %q", path, want)
			}
		}
	}
	program, list, credentials := in.BinDir+"/istio-cni", in.ConfDir+"/10.conflist", in.RunDir+"/"+plugin.CredentialsFile
	for path, text := range map[string]string{
		in.Program: "program", in.AccountDir + "/token": "first\n", in.AccountDir + "/ca.crt": "root", in.BinDir + "/bridge": "theirs", in.ConfDir + "/0.kubeconfig": "theirs",
	} {
		write(path, text)
	}
	ctx, stop := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() { ended <- in.Run(ctx) }()

	expect(program, "program")
	for range 2 { // The primary network comes late, and then writes its file again.
		write(list, bridge)
		expect(list, chained)
	}
	write(program, "changed")
	expect(program, "program")
	must(t, os.Remove(program))
	expect(program, "program")
	expect(credentials, `"first"`)
	write(in.AccountDir+"/token", "second")
	expect(credentials, `"second"`)
	must(t, os.Remove(credentials))
	expect(credentials, `"second"`)

	stop()
	must(t, <-ended)
	must(t, in.Remove())
	if info, err := os.Stat(list); err != nil || !holds(list, bridge) || info.Mode().Perm()&0o044 == 0 {
		t.Errorf("the list is not as it was: %v, %v", info, err)
	}
	for dir, want := range map[string]int{in.BinDir: 1, in.ConfDir: 2, in.RunDir: 0} {
		if left, _ := os.ReadDir(dir); len(left) != want {
			t.Errorf("left: %v", left)
		}
	}
}

func TestTheInstallerEndsWhenItsFolderIsNoLongerTheNodes(t *testing.T) {
	dir, err := os.Open(t.TempDir()) // which holds it, as a mount would
	must(t, err)
	defer dir.Close()
	must(t, os.Remove(dir.Name()))
	in := &Installer{BinDir: t.TempDir(), ConfDir: fmt.Sprint("/proc/self/fd/", dir.Fd())}
	if err := in.Run(t.Context()); err == nil || !strings.Contains(err.Error(), "deleted on the node") {
		t.Errorf("got %v", err)
	}
}
