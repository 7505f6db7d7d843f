package cdi

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestResolve(t *testing.T) {
	file := func(devices string) string {
		return "{cdiVersion: 1.1.0, kind: example.com/gpu, containerEdits: {env: [ALL=1]}, devices: [" + devices + "]}"
	}
	const a, b = "{name: a, containerEdits: {env: [A=1]}}", "{name: b, containerEdits: {env: [B=1]}}"
	for name, test := range map[string]struct {
		files         map[string]string
		devices, want string
	}{
		"common edits come once":   {map[string]string{"etc/x.yaml": file(a + "," + b)}, "a b a", "[ALL=1 A=1 B=1]"},
		"the later folder wins":    {map[string]string{"etc/x.yaml": file(a), "run/x.yaml": file("{name: a, containerEdits: {env: [A=2]}}")}, "a", "[ALL=1 A=2]"},
		"one folder conflicts":     {map[string]string{"run/x.yaml": file(a), "run/y.yaml": file(a)}, "a", "is defined twice"},
		"a broken file is no harm": {map[string]string{"run/x.yaml": file(a), "run/y.json": "{", "run/z.json": "", "run/x.yaml.tmp": file(a)}, "a", "[ALL=1 A=1]"},
		"a newer version":          {map[string]string{"run/x.yaml": strings.Replace(file(a), "1.1.0", "9.0.0", 1)}, "a", "x.yaml is passed over"},
		"an unsupported edit":      {map[string]string{"run/x.yaml": file("{name: a, containerEdits: {intelRdt: {closID: x}}}")}, "a", "does not support"},
		"an empty item":            {map[string]string{"run/x.yaml": file("{name: a, containerEdits: {mounts: [null]}}")}, "a", "each mount needs"},
		"no folders":               {nil, "a", `defines the CDI device "example.com/gpu=a"`},
	} {
		dir := t.TempDir()
		for path, text := range test.files {
			path = filepath.Join(dir, path)
			if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil || os.WriteFile(path, []byte(text), 0o644) != nil {
				t.Fatal("cannot write ", path)
			}
		}
		var names []string
		for device := range strings.FieldsSeq(test.devices) {
			names = append(names, "example.com/gpu="+device)
		}
		edits, err := Resolve([]string{dir + "/etc", dir + "/run"}, names)
		if got := fmt.Sprint(edits.Env, err); !strings.Contains(got, test.want) {
			t.Errorf("%s: got %s, want %s", name, got, test.want)
		}
	}
}
