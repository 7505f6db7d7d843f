package e2e

import (
	"os"
	"os/exec"
	"path/filepath"

	"github.com/rogpeppe/go-internal/testscript"
)

// asNobody is a script that runs a program as an ordinary user, in its own folder, which is that user's home.
const asNobody = `#!/bin/sh
cd "$(dirname "$0")"
exec setpriv --reuid 65534 --regid 65534 --clear-groups env -i PATH="$PWD:/usr/bin:/bin" HOME="$PWD" "$@"
`

// ordinaryUser puts the program as-user on the path. The user has proa, tools.tar, and the named files.
func ordinaryUser(ts *testscript.TestScript, _ bool, files []string) {
	home, err := os.MkdirTemp("", "proa-user-")
	ts.Check(err)
	script := filepath.Join(home, "as-user")
	ts.Defer(func() {
		for _, name := range []string{"default", "copy"} {
			_ = run(script, "proa", "down", "--purge", "--grace", "0s", "--name", name)
		}
		os.RemoveAll(home)
	})
	ts.Check(os.WriteFile(filepath.Join(home, "script"), []byte(asNobody), 0o644))
	copies := map[string]string{"proa": shared.proa(), "tools.tar": shared.archive("tools"), "as-user": filepath.Join(home, "script")}
	for _, file := range files {
		copies[file] = ts.MkAbs(file)
	}
	for name, from := range copies { // by another process, so that no child of this one inherits a program that is open for writing
		ts.Check(exec.Command("install", from, filepath.Join(home, name)).Run())
	}
	ts.Check(os.Chown(home, 65534, 65534))
	ts.Setenv("PATH", ts.Getenv("PATH")+":"+home)
}
