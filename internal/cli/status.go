package cli

import (
	"cmp"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"cluster.local/proa/internal/local"
)

func statusCommand(where *location) *cobra.Command {
	var output format
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show whether a cluster runs, and its processes",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cluster, err := where.load()
			if err != nil {
				return err
			}
			status, err := cluster.Status(cmd.Context())
			if err != nil {
				return err
			}
			if !output.json {
				return printStatus(cmd.OutOrStdout(), status)
			}
			return printJSON(cmd.OutOrStdout(), status)
		},
	}
	output.bind(cmd)
	return cmd
}

func printStatus(w io.Writer, status local.Status) error {
	table := newTable(w)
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
	for _, p := range status.Published {
		fmt.Fprintf(table, "Published:\t%s is %s, at %s\n", p.Outside, p.Service, p.Inside)
	}
	if len(status.Processes) > 0 {
		fmt.Fprint(table, "\nROLE\tNODE\tPID\n")
	}
	for _, process := range status.Processes {
		fmt.Fprintf(table, "%s\t%s\t%d\n", process.Role, cmp.Or(process.Node, "-"), process.PID)
	}
	return table.Flush()
}
