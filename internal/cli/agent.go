package cli

import (
	"log/slog"

	"github.com/spf13/cobra"

	"cluster.local/proa/internal/role/agent"
)

func agentCommand() *cobra.Command {
	var cfg agent.Config
	cmd := &cobra.Command{
		Use:   "agent",
		Short: "Run a node of some cluster on this machine",
		Long: `Run a node of some cluster on this machine, in its own network, until stopped.

Only the first run needs --server and --token. It needs root. Pods outlive it;
"proa down" stops them too.`,
		Example: "  sudo proa agent --server https://192.0.2.1:6443 --token TOKEN",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return serve(func(ready func(), log *slog.Logger) error { return agent.Run(cmd.Context(), cfg, ready, log) })
		},
	}
	bindNode(cmd, &cfg.Node, &cfg.Joining)
	return cmd
}
