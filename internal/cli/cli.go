// Package cli is proa's command line, a file for each command.
//
// Data goes to standard output and progress to standard error. A failure is one
// sentence, and a status other than zero.
package cli

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"cluster.local/proa/internal/local"
)

// Main runs the command that args name, and returns its exit status.
func Main(args []string) int {
	var where location
	if rest, ok := where.cutKubectl(args); ok {
		return kubectl(where, rest)
	}
	root := &cobra.Command{
		Use:           "proa",
		Short:         "Kubernetes and an Istio ambient mesh in one program",
		Example:       "  sudo proa up\n  kubectl get nodes\n  sudo proa down --purge",
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.PersistentFlags().StringVar(&where.name, "name", "", `the cluster's name (default "default")`)
	root.PersistentFlags().StringVar(&where.dir, "data-dir", "", "the cluster's folder (default "+local.Home+"/NAME)")
	root.AddCommand(
		upCommand(&where), downCommand(&where), statusCommand(&where), kubeconfigCommand(&where),
		kubectlCommand(), imageCommand(&where), versionCommand(), serverCommand(), agentCommand(),
		tokenCommand(&where), nodeCommand(&where), apiServerCommand(), meshCommand(&where), snapshotCommand(&where), pauseCommand(&where),
		listCommand(), doctorCommand(&where), whyCommand(&where), dashboardCommand(&where),
	)
	_ = root.RegisterFlagCompletionFunc("name", completeClusters) // The flag exists.
	root.SetArgs(args)

	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal kills
	return report(root.ExecuteContext(ctx))
}

// group returns a command that only holds others. Unless it has a body, cobra takes a
// mistyped one of those for a call for help, and succeeds.
func group(name, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: name, Short: short, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() }}
	cmd.AddCommand(commands...)
	return cmd
}

func report(err error) (status int) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "proa:", err)
		return 1
	}
	return 0
}

func progress(step string) { fmt.Fprintln(os.Stderr, step) }
