package install

import (
	"encoding/json"
	"strings"
	"testing"
)

// overlayOf reads the texts of files, and settings that begin with --set.
func overlayOf(inputs ...string) (o Overlay, err error) {
	o = Overlay{}
	for i := 0; i < len(inputs) && err == nil; i++ {
		if set, ok := strings.CutPrefix(inputs[i], "--set "); ok {
			err = o.Set(set)
		} else {
			err = o.ReadFile("-", strings.NewReader(inputs[i]))
		}
	}
	return o, err
}

func TestOverlay(t *testing.T) {
	for _, c := range []struct {
		inputs []string
		want   string // JSON, or part of an error
	}{
		{[]string{"spec: {a: {b: 1, c: 2}}", "spec: {a: {b: null, d: 3}}"}, `{"a":{"c":2,"d":3}}`},
		{[]string{"spec: {l: [{name: a, k: 1}, {name: b}]}", "spec: {l: [{name: a, m: 2}, {name: c}]}"}, `{"l":[{"k":1,"m":2,"name":"a"},{"name":"b"},{"name":"c"}]}`},
		{[]string{"spec: {l: [a], m: [{name: a}]}", "spec: {l: [b], m: []}"}, `{"l":["b"],"m":[]}`},
		{[]string{"\ufeff---\r\n# nothing\r\n---\r\nkind: IstioOperator\r\nspec:\r\n  a: 1\r\n---\r\nspec: {b: 2}\r\n---\r\n"}, `{"a":1,"b":2}`},
		{[]string{`{"kind": "IstioOperator", "spec": {"a": 9007199254740993}}`}, `{"a":9007199254740993}`},
		{[]string{"kind: IstioOperator"}, `{}`},
		{[]string{"--set tag=1.20", "--set spec.a=true", "--set b=007", "--set c=x=y", "--set d=[p, q]", "--set e=3"}, `{"a":true,"b":"007","c":"x=y","d":["p","q"],"e":3,"tag":"1.20"}`},
		{[]string{`--set l[0].name=a`, `--set l[name:a].x\.y=1`, `--set l.[name:b].z=`}, `{"l":[{"name":"a","x.y":1},{"name":"b","z":""}]}`},
		{[]string{"spec: {a: 1}", "--set a=null"}, `{}`},
		{[]string{"--set a"}, "PATH=VALUE"},
		{[]string{"--set l[9999999999]=1"}, "an index from 0 to 0"},
		{[]string{"--set a=1", "--set a.b=1"}, "what comes before b is not a map"},
		{[]string{"--set [0]=1"}, "not a list"},
		{[]string{"# nothing"}, "holds no IstioOperator"},
		{[]string{"spec: {}\n---\nkind: Pod"}, "document 2: its kind is Pod"},
		{[]string{"meshConfig: {}"}, "meshConfig belongs under spec"},
		{[]string{"spec:\n  a: 1\n  a: 2"}, `line 3: key "a" already set`},
		{[]string{"- a"}, "not a map"},
		{[]string{strings.Repeat(" ", maxFile+1)}, "larger than 1 MiB"},
	} {
		overlay, err := overlayOf(c.inputs...)
		text, _ := json.Marshal(overlay)
		if err == nil && string(text) != c.want || err != nil && (c.want[0] == '{' || !strings.Contains(err.Error(), c.want)) {
			t.Errorf("%.200q: got %s and the error %v, want %s", c.inputs, text, err, c.want)
		}
	}
}

// Whatever is read either renders, in the same way each time, or gives an error.
func FuzzOverlay(f *testing.F) {
	f.Add("spec: {profile: demo, components: {ingressGateways: [{name: istio-ingressgateway, k8s: {replicaCount: 2}}, null]}}", "values.cni.chained=false")
	f.Add("kind: [a]\nspec: {values: [1], tag: 1.5}", "components.egressGateways[name:out].enabled=true")
	f.Add("spec: {values: {meshConfig: {trustDomain: a}, pilot: 1}, meshConfig: [{extensionProviders: [[]]}]}", `a\.b[0]={c: d}`)
	f.Add("spec: {namespace: {a: b}, revision: [1], values: 2, components: {pilot: {k8s: []}}}", "values.pilot.replicaCount=1")
	f.Fuzz(func(t *testing.T, file, set string) {
		overlay, err := overlayOf(file, "--set "+set, "--set components.base.enabled=false")
		if err != nil {
			return
		}
		var texts [2]strings.Builder
		for i := range texts {
			if manifest, _, err := Render(overlay, Options{}); err == nil {
				must(t, manifest.Write(&texts[i]))
			}
		}
		if texts[0].String() != texts[1].String() {
			t.Errorf("rendered as\n%s\nand then as\n%s", &texts[0], &texts[1])
		}
	})
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
