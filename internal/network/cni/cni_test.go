package cni

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"cluster.local/proa/internal/network/podnet"
	"cluster.local/proa/internal/nstest"
)

func TestMain(m *testing.M) { nstest.Main(m) }

const (
	oneAddress = `{"cniVersion":"1.0.0","ips":[{"address":"10.0.0.2/24"}]}`
	plainList  = `{"cniVersion":"1.0.0","name":"net","plugins":[{"type":"fake"}]}`
	// The plugin notes each call, and then does what the file of that command says.
	fakePlugin = `#!/bin/sh
cd "$CNI_PATH"; config=$(cat)
echo "$CNI_COMMAND $CNI_CONTAINERID ${CNI_NETNS:+ns}" >>calls
case $config in *mistake*) exit 1; esac
. ./$CNI_COMMAND
`
)

// A bench is a node with that plugin.
type bench struct {
	*Plugins
	t   *testing.T
	dir string
}

func newBench(t *testing.T) *bench {
	b := &bench{t: t, dir: t.TempDir()}
	b.put("fake", fakePlugin)
	b.put("conf/10.conflist", plainList)
	b.put("ADD", "echo '"+oneAddress+"'")
	b.put("DEL", "")
	b.restart()
	return b
}

func (b *bench) restart() {
	b.Plugins = New(Config{ConfDir: b.dir + "/conf", BinDirs: []string{b.dir}, RunDir: b.t.TempDir(), StateDir: b.dir + "/state", PodCIDRs: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/24")}})
}

func (b *bench) must(err error) {
	b.t.Helper()
	if err != nil {
		b.t.Fatal(err)
	}
}

func (b *bench) put(name, text string) {
	b.must(os.MkdirAll(filepath.Dir(filepath.Join(b.dir, name)), 0o700))
	b.must(os.WriteFile(filepath.Join(b.dir, name), []byte(text), 0o700))
}

func (b *bench) attach(id string) string {
	b.must(os.Symlink(fmt.Sprintf("/proc/%d/ns/net", os.Getpid()), filepath.Join(b.dir, id)))
	return fmt.Sprint(b.Attach(b.t.Context(), podnet.Pod{ID: id, NetNS: filepath.Join(b.dir, id)}))
}

func (b *bench) wantCalls(want string) {
	b.t.Helper()
	calls, _ := os.ReadFile(b.dir + "/calls")
	if got := strings.Join(strings.Fields(string(calls)), " "); got != want {
		b.t.Errorf("the plugin heard %q, want %q", got, want)
	}
}

func TestWhatPluginsAnswer(t *testing.T) {
	for answer, want := range map[string]string{
		oneAddress: "[10.0.0.2] <nil>",
		`{"cniVersion":"0.3.1","interfaces":[{"name":"br0"},{"name":"eth0","sandbox":"/ns"}],"ips":[{"version":"4","address":"10.0.0.1/24","interface":0},{"version":"4","address":"10.0.0.3/24","interface":1}]}`: "[10.0.0.3] <nil>",
		`{"cniVersion":"1.0.0","ips":[null,{"address":"10.0.0.4/24","interface":7}]}`: "[10.0.0.4] <nil>",
		`{"cniVersion":"1.0.0"}`: "no address",
		``:                       "failed (add)",
	} {
		b := newBench(t)
		b.put("ADD", "echo '"+answer+"'")
		if got := b.attach("a"); !strings.Contains(got, want) {
			t.Errorf("%s: got %s, want %s", answer, got, want)
		}
	}
}

func TestPluginsMayBeListedInTheNetworksFolder(t *testing.T) {
	b := newBench(t)
	b.put("conf/10.conflist", `{"cniVersion":"1.0.0","name":"net"}`)
	if got := b.attach("a"); !strings.Contains(got, "no plugin") {
		t.Errorf("with none: %s", got)
	}
	b.put("conf/net/1.conf", `{"type":"fake"}`)
	b.attach("b")
	b.must(os.RemoveAll(b.dir + "/conf"))
	b.must(b.Detach(t.Context(), "b"))
	b.wantCalls("ADD b ns DEL b ns")
}

func TestEveryAddIsFollowedByADelThatSucceeds(t *testing.T) {
	b := newBench(t)
	b.put("ADD", "exit 1")
	b.put("DEL", "exit 1")
	b.attach("a")
	if b.Detach(t.Context(), "a") == nil {
		t.Error("a failed DEL passed for done")
	}
	b.put("DEL", "")
	b.put("calls", "")
	b.restart()
	b.must(b.Detach(t.Context(), "a"))
	b.must(b.Detach(t.Context(), "a"))
	b.wantCalls("DEL a ns")
}

func TestAMistakeInTheConfigurationHoldsNoPodForEver(t *testing.T) {
	for _, mistake := range []string{`"absent"`, `"fake","mistake":1`} {
		b := newBench(t)
		b.put("conf/10.conflist", strings.Replace(plainList, `"fake"`, mistake, 1))
		b.attach("a")
		b.put("conf/10.conflist", plainList)
		b.must(b.Detach(t.Context(), "a"))
	}
}

func TestPodsThatARebootTookAreDetached(t *testing.T) {
	b := newBench(t)
	b.attach("lost")
	b.attach("kept")
	b.must(os.Remove(b.dir + "/lost"))
	b.restart()
	b.attach("new")
	b.wantCalls("ADD lost ns ADD kept ns DEL lost ADD new ns")
}

func TestAPluginThatHangsIsEnded(t *testing.T) {
	b := newBench(t)
	b.put("ADD", "exec sleep 3600")
	b.patience = 50 * time.Millisecond
	if got := b.attach("a"); !strings.Contains(got, "within 50ms") {
		t.Error(got)
	}
}
