package cni

import (
	"bytes"
	"encoding/json"
	"maps"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"cluster.local/proa/internal/mesh/cni/plugin"
)

const (
	ourEntry = `{"type":"istio-cni","cni_agent_run_dir":"/run/x"}`
	bridge   = `{"name": "pods", "plugins": [{"type": "bridge", "mtu": 1e3}], "x": 1}`
	chained  = `{"name": "pods", "plugins": [{"type": "bridge", "mtu": 1e3},` + "\n    " + ourEntry + `], "x": 1}`
	single   = `{"cniVersion":"1.0.0","name":"pods","type":"ptp"}`
	derived  = `{
  "cniVersion": "1.0.0",
  "name": "pods",
  "plugins": [
    {
      "cniVersion": "1.0.0",
      "name": "pods",
      "type": "ptp"
    },
    ` + ourEntry + `
  ]
}
`
)

type texts = map[string]string

func TestPlan(t *testing.T) {
	for name, c := range map[string]struct {
		installer  Installer
		have, want texts
		waiting    string
	}{
		"nothing yet":    {waiting: "waiting for the pod network's configuration"},
		"the first list": {have: texts{"1.conflist": bridge, "2.conflist": bridge}, want: texts{"1.conflist": chained, "2.conflist": bridge}},
		"a new first":    {have: texts{"1.conflist": bridge, "2.conflist": chained}, want: texts{"1.conflist": chained, "2.conflist": bridge}},
		"a mark":         {have: texts{"1.conflist": "\ufeff" + bridge + "\r\n"}, want: texts{"1.conflist": chained + "\r\n"}},
		"an old entry": {
			have: texts{"1.conflist": `{"name": "pods", "plugins": [{"type":"istio-cni"}, {"type": "bridge", "mtu": 1e3}], "x": 1}`}, want: texts{"1.conflist": chained},
		},
		"a single plugin": {have: texts{"1.conf": single}, want: texts{"1.conf": single, "1-istio-cni.conflist": derived}},
		"its source gone": {have: texts{"1-istio-cni.conflist": derived}, waiting: "waiting"},
		"half written":    {have: texts{"1.conflist": bridge[:20]}, want: texts{"1.conflist": bridge[:20]}, waiting: "1.conflist: unexpected end"},
		"no type":         {have: texts{"1.conf": `{}`, "2.conflist": bridge}, want: texts{"1.conf": `{}`, "2.conflist": chained}},
		"named": {
			installer: Installer{FileName: "2.conf"}, have: texts{"1.conflist": bridge, "2.conflist": bridge}, want: texts{"1.conflist": bridge, "2.conflist": chained},
		},
		"standing alone": {
			installer: Installer{Standalone: true}, have: texts{"1.conflist": chained},
			want: texts{"1.conflist": bridge, "YYY-istio-cni.conf": `{"cniVersion":"0.3.1","name":"istio-cni",` + ourEntry[1:]},
		},
	} {
		c.installer.Settings = plugin.Settings{Type: plugin.Name, RunDir: "/run/x"}
		have, got, want := files{}, texts{}, texts{}
		for name, text := range c.have {
			have[name] = []byte(text)
		}
		planned, waiting := c.installer.plan(have)
		for name, text := range planned {
			got[name] = string(text)
		}
		if maps.Copy(want, c.want); !cmp.Equal(want, got) {
			t.Errorf("%s: %s", name, cmp.Diff(want, got))
		}
		if (waiting == nil) != (c.waiting == "") || waiting != nil && !strings.Contains(waiting.Error(), c.waiting) {
			t.Errorf("%s: got the error %v, want %q", name, waiting, c.waiting)
		}
	}
}

// Installing settles at once on valid JSON, and removing gives back what was there.
func FuzzPlan(f *testing.F) {
	for _, text := range []string{bridge, chained, single, derived, `{"plugins":[],"plugins" : [ {"type":"a"} ]}`, `{"plugins":null}`, "null", "\ufeff\ufeff{}"} {
		f.Add([]byte(text), true)
		f.Add([]byte(text), false)
	}
	in := Installer{Settings: plugin.Settings{Type: plugin.Name}}
	f.Fuzz(func(t *testing.T, text []byte, isList bool) {
		have := files{map[bool]string{true: "a.conflist", false: "a.conf"}[isList]: text}
		once, waiting := in.plan(have)
		if twice, _ := in.plan(once); !maps.EqualFunc(once, twice, bytes.Equal) {
			t.Errorf("installed as %q, and then as %q", once, twice)
		}
		if !maps.EqualFunc(without(once), without(have), func(a, b []byte) bool { return bytes.Equal(withoutMark(a), withoutMark(b)) }) {
			t.Errorf("removed to %q", without(once))
		}
		for name, text := range once {
			if waiting == nil && strings.HasSuffix(name, ".conflist") && (!json.Valid(text) || !bytes.Contains(text, []byte(plugin.Name))) {
				t.Errorf("installed as %q", text)
			}
		}
	})
}
