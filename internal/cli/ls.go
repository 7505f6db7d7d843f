package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"cluster.local/proa/internal/local"
)

func listCommand() *cobra.Command {
	var output format
	cmd := &cobra.Command{
		Use:   "ls",
		Short: "List the local clusters",
		Long:  "List the local clusters. One with a --data-dir of its own shows only while it runs.",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (failures error) {
			statuses, table := []local.Status{}, newTable(cmd.OutOrStdout())
			rows := "NAME\tSTATE\tNODES\tDATA\n"
			for _, cluster := range local.List() {
				status, err := cluster.Status(cmd.Context())
				if err == nil {
					statuses = append(statuses, status)
					rows += fmt.Sprintf("%s\t%s\t%d\t%s\n", status.Name, status.State, len(cluster.ListNodes()), status.DataDir)
				} else if !errors.Is(err, local.ErrNoCluster) { // It has just been purged.
					failures = errors.Join(failures, err)
				}
			}
			if output.json {
				return errors.Join(failures, printJSON(cmd.OutOrStdout(), statuses))
			}
			fmt.Fprint(table, rows)
			return errors.Join(failures, table.Flush())
		},
	}
	output.bind(cmd)
	return cmd
}

func completeClusters(_ *cobra.Command, _ []string, begun string) (names []string, _ cobra.ShellCompDirective) {
	for _, cluster := range local.List() {
		if named, err := local.Locate(cluster.Name, ""); err == nil && named.Dir == cluster.Dir && strings.HasPrefix(cluster.Name, begun) {
			names = append(names, cluster.Name)
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}
