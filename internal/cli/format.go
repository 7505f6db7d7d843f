package cli

import (
	"encoding/json"
	"errors"
	"io"
	"text/tabwriter"

	"github.com/spf13/cobra"
)

// A format is the value of --output.
type format struct{ json bool }

func (f *format) bind(cmd *cobra.Command) {
	cmd.Flags().VarP(f, "output", "o", "`json` for a form that programs read")
}

func (*format) Type() string   { return "string" }
func (*format) String() string { return "" }

func (f *format) Set(text string) error {
	if f.json = text == "json"; !f.json && text != "" {
		return errors.New("there is no such output format; use -o json, or leave it out for text")
	}
	return nil
}

func printJSON[T any](w io.Writer, value T) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}

func newTable(w io.Writer) *tabwriter.Writer { return tabwriter.NewWriter(w, 0, 0, 3, ' ', 0) }
