package flagfile

import (
	"fmt"
	"strings"
	"testing"

	"github.com/spf13/pflag"
)

func TestApply(t *testing.T) {
	const clean = "name: a\ncount: 3\nsan: [x, y]\nlabel: {k: v}\n"
	for _, c := range []struct{ name, args, file, want string }{
		{"clean", "", clean, "a 3 [x y] map[k:v]"},
		{"as saved on Windows", "", "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"), "a 3 [x y] map[k:v]"},
		{"empty documents", "", "---\n# nothing\n---\n" + clean + "---\n", "a 3 [x y] map[k:v]"},
		{"empty", "", "", " 1 [] map[]"},
		{"no value", "", "count:\n", " 1 [] map[]"},
		{"text stays as written", "", "name: 1.10\nsan: no", "1.10 1 [no] map[]"},
		{"flags win", "--name=b --san=z", clean, "b 3 [z] map[k:v]"},
		{"unknown key", "", "name: a\ntitle: b", `line 2: unknown key "title"; the keys are count, label, name, san`},
		{"bad value", "", "count: many", `line 1: count cannot be "many"`},
		{"list for one", "", "name: [a, b]", "line 1: name takes one value, not a list"},
		{"nested", "", "san: [[a]]", "line 1: san takes plain values"},
		{"twice", "", "name: a\n---\nname: b", "line 3: name is set on line 1 already"},
		{"not a map", "", "--name=a", "line 1: expected lines of the form"},
	} {
		t.Run(c.name, func(t *testing.T) {
			flags := pflag.NewFlagSet("", pflag.ContinueOnError)
			name, count := flags.String("name", "", ""), flags.Int("count", 1, "")
			sans, labels := flags.StringSlice("san", nil, ""), flags.StringToString("label", nil, "")
			if err := flags.Parse(strings.Fields(c.args)); err != nil {
				t.Fatal(err)
			}
			err := apply(flags, []byte(c.file))
			got := fmt.Sprintln(*name, *count, *sans, *labels)
			if err != nil {
				got = err.Error()
			}
			if !strings.HasPrefix(got, c.want) {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}
