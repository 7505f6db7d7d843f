package cli

import (
	"log/slog"
	"net/netip"
	"os"

	"github.com/spf13/cobra"

	"cluster.local/proa/internal/daemon"
	"cluster.local/proa/internal/role/server"
)

// serverCommand is what `up` runs inside a node's namespaces.
func serverCommand() *cobra.Command {
	var cfg server.Config
	cmd := &cobra.Command{
		Use:    "server",
		Short:  "Run the control plane and a node in the current namespaces",
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			announce := daemon.Announcer()
			err := server.Run(cmd.Context(), cfg, func() { announce(nil) }, slog.New(slog.NewTextHandler(os.Stderr, nil)))
			if err != nil {
				announce(err)
			}
			return err
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&cfg.NodeName, "node-name", "", "the node's name")
	flags.TextVar(&cfg.NodeIP, "node-ip", netip.Addr{}, "the node's address")
	flags.TextVar(&cfg.PodCIDR, "pod-cidr", netip.Prefix{}, "the addresses of its pods")
	flags.TextVar(&cfg.ServiceCIDR, "service-cidr", netip.Prefix{}, "the addresses of Services")
	flags.StringVar(&cfg.Cgroup, "cgroup", "proa", "the cgroup that holds its pods")
	flags.StringVar(&cfg.ResolvConf, "resolv-conf", "/etc/resolv.conf", "the file that names the upstream DNS servers")
	flags.StringVar(&cfg.Relay, "relay", "", "the socket of a local cluster's relay, through which images are pulled")
	for _, name := range []string{"node-name", "node-ip", "pod-cidr", "service-cidr"} {
		cobra.CheckErr(cmd.MarkFlagRequired(name))
	}
	return cmd
}
