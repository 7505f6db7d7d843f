package flagfile

import (
	"testing"

	"github.com/spf13/pflag"
)

func FuzzApply(f *testing.F) {
	f.Add("name: a\ncount: 3\nsan: [x, y]\nlabel: {k: v}\n")
	f.Add("---\n---\nname: &a b\nsan: [*a]\nlabel:\n- a=b\n")
	f.Fuzz(func(t *testing.T, text string) {
		flags := pflag.NewFlagSet("", pflag.ContinueOnError)
		name := flags.String("name", "", "")
		flags.Int("count", 1, "")
		flags.StringSlice("san", nil, "")
		flags.StringToString("label", nil, "")
		if err := flags.Set("name", "given"); err != nil {
			t.Fatal(err)
		}
		if _ = apply(flags, []byte(text)); *name != "given" {
			t.Fatal("the file won over the command line")
		}
	})
}
