package cli

import (
	"log/slog"
	"os"

	"github.com/spf13/cobra"
	"k8s.io/client-go/rest"

	"cluster.local/proa/internal/mesh/repair"
	"cluster.local/proa/internal/role/meshnode"
)

func meshNodeCommand() *cobra.Command {
	var cfg meshnode.Config
	cmd := &cobra.Command{
		Use:    "node",
		Short:  "Run a node's agent, in a pod of istio-cni-node",
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if cfg.API, err = rest.InClusterConfig(); err != nil {
				return err
			}
			return meshnode.Run(cmd.Context(), cfg, slog.New(slog.NewTextHandler(os.Stderr, nil)))
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&cfg.NodeName, "node", "", "the node's `NAME`")
	flags.StringVar(&cfg.ConfFile, "conf-file", "", "the primary network's `FILE` (default: the first)")
	flags.BoolVar(&cfg.Standalone, "standalone", false, "write a network configuration of its own")
	flags.StringSliceVar(&cfg.ExcludeNamespaces, "exclude-namespaces", nil, "those whose pods are never captured")
	flags.StringVar((*string)(&cfg.Repair.Remedy), "remedy", string(repair.InPlace), "for a pod without its rules: repair, delete, label or none")
	flags.StringVar(&cfg.Repair.LabelKey, "label-key", "", "of the label for such a pod")
	flags.StringVar(&cfg.Repair.LabelValue, "label-value", "", "of that label")
	return cmd
}
