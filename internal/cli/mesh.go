package cli

import (
	"log/slog"
	"os"

	"github.com/spf13/cobra"

	"cluster.local/proa/internal/mesh/xds"
	"cluster.local/proa/internal/role/meshcontrol"
	"cluster.local/proa/internal/role/node"
)

func meshCommand(where *location) *cobra.Command {
	cluster := &target{where: where}
	cmd := group("mesh", "Install and examine the mesh, on proa or on any Kubernetes")
	cmd.Long = "Install and examine the mesh. The cluster is your kubeconfig's, unless --name or --data-dir gives a local one."
	cluster.bind(cmd)
	cmd.AddCommand(meshStatusCommand(cluster), meshConfigCommand(cluster), meshInjectCommand(cluster), meshServeCommand(cluster))
	cmd.AddCommand(meshInstallCommand(cluster), meshUninstallCommand(cluster), meshManifestCommand(), meshNodeCommand())
	return cmd
}

func meshServeCommand(cluster *target) *cobra.Command {
	var cfg meshcontrol.Config
	cmd := &cobra.Command{
		Use:    "serve",
		Short:  "Run a replica of the control plane",
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if cfg.API, err = cluster.config(); err != nil {
				return err
			}
			if cfg.Name, err = os.Hostname(); err != nil {
				return err
			}
			return meshcontrol.Run(cmd.Context(), cfg, slog.New(slog.NewTextHandler(os.Stderr, nil)))
		},
	}
	cmd.Flags().StringVar(&cfg.Listen, "listen", ":"+xds.Port, "the `ADDRESS` for proxies")
	cmd.Flags().StringVar(&cfg.Domain, "domain", node.Domain, "the cluster's DNS domain")
	cmd.Flags().StringVar(&cfg.Image, "image", "", "the image of gateways, waypoints and sidecars")
	cmd.Flags().StringVar((*string)(&cfg.PullPolicy), "pull-policy", "IfNotPresent", "that of gateways and waypoints")
	cmd.Flags().BoolVar(&cfg.NodeCaptures, "node-captures", false, "leave the rules of sidecars to the CNI plugin")
	return cmd
}
