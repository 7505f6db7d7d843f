package cli

import (
	"errors"
	"log/slog"
	"os"

	"github.com/spf13/cobra"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"cluster.local/proa/internal/mesh/xds"
	"cluster.local/proa/internal/role/meshcontrol"
	"cluster.local/proa/internal/role/node"
)

// A target is any Kubernetes, as the user named it.
type target struct {
	where               *location
	kubeconfig, context string
}

// config is that of the local cluster, if the user named one or has no kubeconfig.
func (t *target) config() (*rest.Config, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	load := func() (*rest.Config, error) {
		return clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: t.context}).ClientConfig()
	}
	named := *t.where != location{}
	if rules.ExplicitPath = t.kubeconfig; named && t.kubeconfig+t.context != "" {
		return nil, errors.New("name the cluster by --name or --data-dir, or by --kubeconfig and --context, but not by both")
	} else if config, err := load(); !named && !clientcmd.IsEmptyConfig(err) {
		return config, err
	}
	var err error
	if rules.ExplicitPath, err = t.where.kubeconfig(); err != nil {
		return nil, err
	}
	return load()
}

func meshCommand(where *location) *cobra.Command {
	cluster := &target{where: where}
	cmd := &cobra.Command{
		Use:   "mesh",
		Short: "Install and examine the mesh, on proa or on any Kubernetes",
		Long:  "Install and examine the mesh. The cluster is your kubeconfig's, unless --name or --data-dir gives a local one.",
	}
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
