package cli

import (
	"os"

	"github.com/spf13/cobra"
)

func kubeconfigCommand(where *location) *cobra.Command {
	return &cobra.Command{
		Use:     "kubeconfig",
		Short:   "Print a cluster's administrator kubeconfig",
		Example: "  sudo proa kubeconfig > admin.yaml",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			path, err := where.kubeconfig()
			if err != nil {
				return err
			}
			data, err := os.ReadFile(path)
			if err != nil {
				return err
			}
			_, err = cmd.OutOrStdout().Write(data)
			return err
		},
	}
}
