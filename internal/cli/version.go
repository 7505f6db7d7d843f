package cli

import (
	"fmt"
	"runtime"

	"github.com/spf13/cobra"

	"cluster.local/proa/internal/version"
)

func versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print proa's version, and that of the Kubernetes API that it serves",
		Args:  cobra.NoArgs,
		Run: func(cmd *cobra.Command, _ []string) {
			fmt.Fprintf(cmd.OutOrStdout(), "proa %s (Kubernetes %s, %s %s/%s)\n", version.Proa(), version.Kubernetes, runtime.Version(), runtime.GOOS, runtime.GOARCH)
		},
	}
}
