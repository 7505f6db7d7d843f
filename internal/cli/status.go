package cli

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"cluster.local/proa/internal/local"
)

func statusCommand(where *location) *cobra.Command {
	var output string
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show whether a cluster runs, and its processes",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if output != "" && output != "json" {
				return fmt.Errorf("there is no output format %q; use -o json, or leave it out for text", output)
			}
			cluster, err := where.load()
			if err != nil {
				return err
			}
			status, err := cluster.Status(cmd.Context())
			if err != nil {
				return err
			}
			if output == "" {
				return printStatus(cmd.OutOrStdout(), status)
			}
			encoder := json.NewEncoder(cmd.OutOrStdout())
			encoder.SetIndent("", "  ")
			return encoder.Encode(status)
		},
	}
	cmd.Flags().StringVarP(&output, "output", "o", "", "`json` for a form that programs read")
	return cmd
}

func printStatus(w io.Writer, status local.Status) error {
	table := tabwriter.NewWriter(w, 0, 0, 3, ' ', 0)
	state := status.State
	if state != local.Running {
		state += " (`" + status.Remedy + "` starts it)"
	}
	fmt.Fprintf(table, "Cluster:\t%s\nState:\t%s\nData:\t%s\n", status.Name, state, status.DataDir)
	if status.Subnet.IsValid() {
		fmt.Fprintf(table, "Subnet:\t%s\n", status.Subnet)
	}
	if status.Server != "" {
		fmt.Fprintf(table, "API:\t%s\n", status.Server)
	}
	if len(status.Processes) > 0 {
		fmt.Fprint(table, "\nROLE\tNODE\tPID\n")
	}
	for _, process := range status.Processes {
		fmt.Fprintf(table, "%s\t%s\t%d\n", process.Role, cmp.Or(process.Node, "-"), process.PID)
	}
	return table.Flush()
}
