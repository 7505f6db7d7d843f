package cli

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"cluster.local/proa/internal/join"
)

func tokenCommand(where *location) *cobra.Command {
	return group("token", "Manage the tokens with which machines join", createTokenCommand(where), &cobra.Command{
		Use:   "ls",
		Short: "List the tokens",
		Args:  cobra.NoArgs,
		RunE:  where.asAdmin(listTokens),
	}, &cobra.Command{
		Use:   "rm ID...",
		Short: "Delete tokens; the nodes that joined with them stay",
		Args:  cobra.MinimumNArgs(1),
		RunE: where.asAdmin(func(cmd *cobra.Command, admin *join.Admin, ids []string) (err error) {
			for _, id := range ids {
				err = errors.Join(err, admin.DeleteToken(cmd.Context(), id))
			}
			return err
		}),
	})
}

func createTokenCommand(where *location) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "create",
		Short:   "Print a new token, of which the cluster keeps only a hash",
		Example: "  sudo proa token create --ttl 1h",
		Args:    cobra.NoArgs,
	}
	server := cmd.Flags().Bool("server", false, "also let servers join, which get all of the cluster's keys")
	lifetime := cmd.Flags().Duration("ttl", 24*time.Hour, "how long it lets machines join")
	cmd.RunE = where.asAdmin(func(cmd *cobra.Command, admin *join.Admin, _ []string) error {
		if *lifetime <= 0 {
			return errors.New("every token expires; give --ttl a time such as 24h")
		}
		token, err := admin.CreateToken(cmd.Context(), *server, *lifetime)
		if err == nil {
			_, err = fmt.Fprintln(cmd.OutOrStdout(), token.Text())
		}
		return err
	})
	return cmd
}

func listTokens(cmd *cobra.Command, admin *join.Admin, _ []string) error {
	tokens, err := admin.Tokens(cmd.Context())
	if err != nil {
		return err
	}
	table := newTable(cmd.OutOrStdout())
	fmt.Fprintln(table, "ID\tROLE\tSTATE\tEXPIRES")
	for _, terms := range tokens {
		state := "valid"
		if !time.Now().Before(terms.Expires) {
			state = "expired"
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", terms.ID, terms.Role(), state, terms.Expires.Format(time.RFC3339))
	}
	return table.Flush()
}
