package e2e

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
)

var (
	browserProgram = flag.String("browser", "", "the Chromium in which to test the dashboard")
	screenshots    = flag.String("screenshots", "", "a folder for pictures of it")
)

// TestDashboard adds these to the commands of a script, which makes its own cluster in $WORK/c:
//
//	browse URL                 opens a page
//	see PATTERN [EXPRESSION]   waits until the page's text, or the value of some JavaScript, matches
//	screenshot NAME            saves the page in light and in dark
func TestDashboard(t *testing.T) {
	if *browserProgram == "" {
		t.Skip("`make test-dashboard` runs this")
	}
	b, err := startBrowser(*browserProgram, filepath.Join(shared.work, "browser"))
	if b != nil {
		t.Cleanup(b.stop)
	}
	if err != nil {
		t.Fatal(err)
	}
	commands := scriptCommands()
	commands["proa"], commands["browse"], commands["see"], commands["screenshot"] = program("proa"), b.browse, b.see, b.screenshot
	testscript.Run(t, testscript.Params{
		Files: []string{"testdata/dashboard/shop.txtar"},
		Cmds:  commands,
		Setup: func(env *testscript.Env) error {
			env.Setenv("TOOLS", shared.archive("tools"))
			env.Defer(func() { purgeClusters(env.WorkDir) })
			_, err := installKubectl(env, filepath.Join(env.WorkDir, "kubeconfig"))
			return err
		},
	})
}

func (b *browser) browse(ts *testscript.TestScript, _ bool, args []string) {
	_, err := b.call("Page.navigate", fmt.Sprintf(`{"url": %q}`, args[0]))
	ts.Check(err)
}

func (b *browser) see(ts *testscript.TestScript, _ bool, args []string) {
	pattern, expression := regexp.MustCompile("(?m)"+args[0]), append(args, "document.body?.innerText")[1]
	deadline := time.After(*patience)
	for pace := time.Tick(200 * time.Millisecond); ; {
		seen, err := b.call("Runtime.evaluate", fmt.Sprintf(`{"expression": %q}`, fmt.Sprintf("String(eval(%q))", expression)))
		if len(b.complaints) > 0 {
			ts.Fatalf("the browser complains: %s", b.complaints)
		} else if pattern.MatchString(seen.Result.Value) {
			ts.Logf("%.100q", pattern.FindString(seen.Result.Value))
			return
		}
		select {
		case <-pace:
		case <-deadline:
			ts.Fatalf("no match for %s (%v %s) in:\n%s", args[0], err, seen.ExceptionDetails, seen.Result.Value)
		}
	}
}

func (b *browser) screenshot(ts *testscript.TestScript, _ bool, args []string) {
	if *screenshots == "" {
		return
	}
	ts.Check(os.MkdirAll(*screenshots, 0o755))
	for _, scheme := range []string{"dark", "light"} {
		_, err := b.call("Emulation.setEmulatedMedia", fmt.Sprintf(`{"features": [{"name": "prefers-color-scheme", "value": %q}]}`, scheme))
		ts.Check(err)
		picture, err := b.call("Page.captureScreenshot", `{}`)
		ts.Check(err)
		ts.Check(os.WriteFile(filepath.Join(*screenshots, args[0]+"-"+scheme+".png"), picture.Data, 0o644))
	}
}
