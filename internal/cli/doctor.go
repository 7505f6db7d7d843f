package cli

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"cluster.local/proa/internal/local"
	"cluster.local/proa/internal/role/node"
)

func doctorCommand(where *location) *cobra.Command {
	var output format
	var server bool
	cmd := &cobra.Command{
		Use:     "doctor",
		Short:   "Check that this machine can run a cluster, and say what to fix",
		Args:    cobra.NoArgs,
		PreRunE: func(*cobra.Command, []string) error { return where.enter(!server) },
		RunE: func(cmd *cobra.Command, _ []string) error {
			if server && where.dir == "" {
				where.dir = node.DefaultDataDir
			}
			cluster, err := where.locate()
			if err != nil {
				return err
			}
			if err = cluster.Load(); errors.Is(err, local.ErrNoCluster) {
				err = nil
			}
			findings := cluster.Examine(server)
			if slices.ContainsFunc(findings, func(f local.Finding) bool { return f.Result == local.Failed }) {
				err = errors.Join(err, errors.New("a cluster cannot start until what failed is fixed"))
			}
			if output.json {
				return errors.Join(err, printJSON(cmd.OutOrStdout(), findings))
			}
			table := newTable(cmd.OutOrStdout())
			for _, f := range findings {
				fmt.Fprintf(table, "%s\t%s\t%s\n", f.Result, f.Check, f.Detail)
			}
			return errors.Join(err, table.Flush())
		},
	}
	output.bind(cmd)
	cmd.Flags().BoolVar(&server, "server", false, "check for a server on this machine itself, and not for a local cluster")
	return cmd
}
