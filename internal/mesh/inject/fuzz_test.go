package inject

import (
	"bytes"
	"strings"
	"testing"
)

func FuzzManifests(f *testing.F) {
	f.Add(manifest(`traffic.sidecar.istio.io/excludeInboundPorts: "80", proxy.istio.io/config: "concurrency: 2"`, "readinessProbe: {httpGet: {port: 80}}", ""))
	f.Add("kind: PodList\nitems: [{spec: {containers: [{name: a}]}}]\n---\n{kind: Job, spec: {template: {spec: {volumes: null}}}}")
	f.Fuzz(func(t *testing.T, text string) {
		output, _, err := Manifests(strings.NewReader(text), onProa, &Config{})
		if err != nil {
			return
		}
		if _, _, err := Manifests(bytes.NewReader(output), onProa, &Config{}); err != nil {
			t.Fatalf("its own output is refused: %v\n%s", err, output)
		}
	})
}
