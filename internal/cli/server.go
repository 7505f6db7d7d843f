package cli

import (
	"log/slog"
	"net"
	"net/netip"
	"os"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"cluster.local/proa/internal/role/server"
)

func serverCommand() *cobra.Command {
	var cfg server.Config
	cmd := &cobra.Command{
		Use:   "server",
		Short: "Run the control plane and a node on this machine",
		Long: `Run the control plane and a node on this machine, in its own network, until stopped.

With no flags it begins a cluster, or goes on with the one in its data directory. With
--server and --token it joins a cluster as one more server. It needs root. Pods outlive
it; "proa down" stops them too.`,
		Example: "  sudo proa server\n  sudo proa server --server https://192.0.2.1:6443 --token TOKEN",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return serve(func(ready func(), log *slog.Logger) error { return server.Run(cmd.Context(), cfg, ready, log) })
		},
	}
	bindNode(cmd, &cfg.Node, &cfg.Joining)
	flags := cmd.Flags()
	flags.Var(listOf(&cfg.Ranges.Pods, netip.ParsePrefix), "cluster-cidr", "the pods' range, a `CIDR` for each IP family (default 10.244.0.0/16, fd00:10:244::/56)")
	flags.Var(listOf(&cfg.Ranges.Services, netip.ParsePrefix), "service-cidr", "the Services' range, a `CIDR` for each IP family (default 10.96.0.0/12, fd00:10:96::/112)")
	flags.Var(listOf(&cfg.Names, server.ParseName), "tls-san", "a further DNS `NAME` or address at which clients reach the API (repeatable)")
	flags.StringSliceVar(&cfg.LoadBalancerPool, "load-balancer-pool", nil, "addresses for LoadBalancer Services, as `CIDR` or FIRST-LAST (repeatable)")
	flags.StringSliceVar(&cfg.Etcd.Endpoints, "etcd-endpoints", nil, "keep objects in the etcd at these `URLS`, and not in an embedded one")
	flags.StringVar(&cfg.Etcd.CAFile, "etcd-cafile", "", "the `FILE` with that etcd's authority")
	flags.StringVar(&cfg.Etcd.CertFile, "etcd-certfile", "", "the `FILE` with the certificate to show it")
	flags.StringVar(&cfg.Etcd.KeyFile, "etcd-keyfile", "", "the `FILE` with that certificate's key")
	flags.DurationVar(&cfg.NodeCertificateLifetime, "node-certificate-lifetime", 30*24*time.Hour, "how long an agent's certificate lasts; it is renewed halfway")
	flags.IntVar(&cfg.SimulatedNodes, "simulated-nodes", 0, "add `N` nodes that report pods as running and run nothing, for scale tests")
	flags.BoolVar(&cfg.ExpectPeers, "expect-servers", false, "be ready for more servers, which spares this one a restart when the second joins")
	flags.DurationVar(&cfg.Snapshots.Every, "snapshot-every", 12*time.Hour, "how often to save the store in the data directory's snapshots/; 0 is never")
	flags.UintVar(&cfg.Snapshots.Keep, "snapshot-keep", 5, "how many of those to keep; 0 is all")
	bindFiles(flags, &cfg.Files)
	return cmd
}

func bindFiles(flags *pflag.FlagSet, files *server.Files) {
	flags.StringVar(&files.Authentication, "authentication-config", "", "trust the OIDC issuers in this AuthenticationConfiguration `FILE`")
	flags.StringVar(&files.AuditPolicy, "audit-policy-file", "", "write an audit log by the Policy in this `FILE`")
	flags.StringVar(&files.Encryption, "encryption-provider-config", "", "encrypt stored objects by the EncryptionConfiguration in this `FILE`")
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
				defer socket.Close() // and no sooner, as a restart needs it
				return api.Run(cmd.Context(), ready, log)
			})
		},
	}
}
