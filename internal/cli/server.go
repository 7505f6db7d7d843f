package cli

import (
	"log/slog"
	"net"
	"net/netip"
	"os"

	"github.com/spf13/cobra"

	"cluster.local/proa/internal/daemon"
	"cluster.local/proa/internal/flagfile"
	"cluster.local/proa/internal/role/node"
	"cluster.local/proa/internal/role/server"
)

// serverCommand is what `up` runs inside a node's namespaces.
func serverCommand() *cobra.Command {
	cfg := server.Config{Node: node.Config{
		DataDir: node.DefaultDataDir, IPs: make([]netip.Addr, 1), PodCIDRs: make([]netip.Prefix, 1), ServiceCIDRs: make([]netip.Prefix, 1),
		ClusterCIDRs: []netip.Prefix{netip.MustParsePrefix("10.244.0.0/16")},
	}}
	var config string
	cmd := &cobra.Command{
		Use:    "server",
		Short:  "Run the control plane and a node in the current namespaces",
		Hidden: true,
		Args:   cobra.NoArgs,
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			if config == "" {
				return nil
			}
			return flagfile.Apply(cmd.Flags(), config)
		},
		RunE: func(cmd *cobra.Command, _ []string) error {
			return serve(func(ready func(), log *slog.Logger) error { return server.Run(cmd.Context(), cfg, ready, log) })
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&cfg.Node.Name, "node-name", "", "the node's name")
	flags.TextVar(&cfg.Node.IPs[0], "node-ip", netip.Addr{}, "the node's address")
	flags.TextVar(&cfg.Node.PodCIDRs[0], "pod-cidr", netip.Prefix{}, "the addresses of its pods")
	flags.TextVar(&cfg.Node.ServiceCIDRs[0], "service-cidr", netip.Prefix{}, "the addresses of Services")
	flags.StringVar(&cfg.Node.Cgroup, "cgroup", "proa", "the cgroup that holds its pods")
	flags.StringVar(&cfg.Node.ResolvConf, "resolv-conf", "/etc/resolv.conf", "the file that names the upstream DNS servers")
	flags.StringVar(&cfg.Node.Relay, "relay", "", "the socket of a local cluster's relay, through which images are pulled")
	flags.IntVar(&cfg.SimulatedNodes, "simulated-nodes", 0, "how many nodes to simulate")
	flags.StringVar(&config, flagfile.Flag, "", "a YAML `FILE` whose keys are these flags")
	flags.StringSliceVar(&cfg.LoadBalancerPool, "load-balancer-pool", nil, "addresses for LoadBalancer Services")
	cfg.Node.Flags(flags)
	for _, name := range []string{"node-name", "node-ip", "pod-cidr", "service-cidr"} {
		cobra.CheckErr(cmd.MarkFlagRequired(name))
	}
	return cmd
}

// apiServerCommand is what `up --api-only` runs. Descriptor 3 is its listener.
func apiServerCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "api-server DATA-DIR RUN-DIR LOG-DIR SERVICE-CIDR",
		Hidden: true,
		Args:   cobra.ExactArgs(4),
		RunE: func(cmd *cobra.Command, args []string) error {
			return serve(func(ready func(), log *slog.Logger) (err error) {
				api, socket := server.APIOnly{DataDir: args[0], RunDir: args[1], LogDir: args[2]}, os.NewFile(3, "listener")
				if api.ServiceCIDR, err = netip.ParsePrefix(args[3]); err != nil {
					return err
				}
				if api.Listener, err = net.FileListener(socket); err != nil {
					return err
				}
				socket.Close()
				return api.Run(cmd.Context(), ready, log)
			})
		},
	}
}

// serve runs a role, and tells whoever started it how that went.
func serve(run func(ready func(), log *slog.Logger) error) error {
	announce := daemon.Announcer()
	err := run(func() { announce(nil) }, slog.New(slog.NewTextHandler(os.Stderr, nil)))
	if err != nil {
		announce(err)
	}
	return err
}
