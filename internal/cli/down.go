package cli

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"cluster.local/proa/internal/local"
)

const defaultGrace = 2 * time.Second

func downCommand(where *location) *cobra.Command {
	var (
		purge bool
		grace time.Duration
	)
	cmd := &cobra.Command{
		Use:     "down",
		Short:   "Stop a local cluster, or this machine's node, and its pods",
		Long:    "Stop a local cluster, or this machine's node, and its pods, and remove all that they had in\nthe kernel. The data stays for the next start, unless purged.",
		Args:    cobra.NoArgs,
		PreRunE: func(*cobra.Command, []string) error { return where.enter(false) },
		RunE: func(cmd *cobra.Command, _ []string) error {
			if own, err := where.machine(); err != nil {
				return err
			} else if own != nil {
				if err = own.Down(cmd.Context(), grace, purge); err == nil {
					reportDown("this machine's node", own.Dir, purge)
				}
				return err
			}
			cluster, err := where.locate()
			if err != nil {
				return err
			}
			return down(cmd.Context(), cluster, grace, purge)
		},
	}
	cmd.Flags().BoolVar(&purge, "purge", false, "also delete its objects, images, logs and kubeconfig context")
	cmd.Flags().DurationVar(&grace, "grace", defaultGrace, "how long containers have between SIGTERM and SIGKILL")
	return cmd
}

func down(ctx context.Context, cluster *local.Cluster, grace time.Duration, purge bool) error {
	switch err := cluster.Down(ctx, grace, purge, progress); {
	case errors.Is(err, local.ErrNoCluster):
		progress("there is no cluster in " + cluster.Dir + ", and so nothing to stop")
	case err != nil:
		return err
	default:
		reportDown("cluster "+cluster.Name, cluster.Dir, purge)
	}
	return nil
}

func reportDown(what, dir string, purged bool) {
	if purged {
		progress(what + " is stopped and deleted")
	} else {
		progress(what + " is stopped; its data is in " + dir)
	}
}
