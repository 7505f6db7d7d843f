package cli

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/spf13/cobra"

	"cluster.local/proa/internal/local"
	"cluster.local/proa/internal/node/agent"
	"cluster.local/proa/internal/snapshot"
)

func upCommand(where *location) *cobra.Command {
	var (
		options    = local.Options{Progress: progress}
		manifests  []string
		from       string
		timeout    time.Duration
		foreground bool
		simulated  uint16
	)
	cmd := &cobra.Command{
		Use:   "up",
		Short: "Create a local cluster, or start what of it is not running",
		Long: `Create a local cluster, or start what of it is not running.
Without root it runs in a user namespace, and enforces no limits.

It returns when every node is Ready. The cluster becomes the current context in your
kubeconfig ($KUBECONFIG, or ~/.kube/config of the user who ran sudo).`,
		Example: "  sudo proa up\n  sudo proa up --name test --nodes 3 -f app.yaml",
		Args:    cobra.NoArgs,
		PreRunE: func(*cobra.Command, []string) error { return where.enter(!options.APIOnly) },
		RunE: func(cmd *cobra.Command, _ []string) error {
			cluster, err := where.locate()
			if err != nil {
				return err
			}
			if cmd.Flags().Changed("simulated-nodes") {
				options.SimulatedNodes = &simulated
			}
			objects, err := readManifests(manifests)
			if err != nil {
				return err
			}
			if from != "" {
				if err := cluster.Fork(cmd.Context(), snapshot.Path(local.SnapshotHome(), from), progress); err != nil {
					return err
				}
			}
			if err := up(cmd.Context(), cluster, options); err != nil {
				return err
			}
			err = apply(cmd.Context(), cluster, objects, timeout)
			if !foreground {
				return err
			}
			if err == nil {
				progress("press Ctrl-C to stop the cluster")
				<-cmd.Context().Done()
			}
			return errors.Join(err, down(context.WithoutCancel(cmd.Context()), cluster, defaultGrace, false))
		},
	}
	flags := cmd.Flags()
	flags.StringArrayVarP(&manifests, "filename", "f", nil, "apply the file, folder or kustomization at this `PATH`, and wait for its workloads (repeatable)")
	flags.DurationVar(&timeout, "timeout", 5*time.Minute, "how long to wait for those; 0 is not at all")
	flags.StringVar(&from, "from", "", "create the cluster as a copy of this `SNAPSHOT`, a name or a file")
	flags.BoolVar(&foreground, "foreground", false, "stay, and stop the cluster on Ctrl-C or SIGTERM")
	flags.TextVar(&options.Subnet, "subnet", netip.Prefix{}, "the /24 `CIDR` between the host and the cluster (default: a free one)")
	flags.Uint16Var(&options.APIPort, "api-port", 0, "the API's `PORT` on 127.0.0.1 (default: a free one)")
	flags.Uint16Var(&simulated, "simulated-nodes", 0, "add `N` nodes that report pods as running and run nothing, for scale tests")
	flags.BoolVar(&options.APIOnly, "api-only", false, "run only the API, with no controllers and no node, in your own network; needs no root")
	flags.IntVar(&options.Nodes, "nodes", 0, "have `N` nodes, servers included (default: as many as it has, or one)")
	flags.IntVar(&options.Servers, "servers", 0, "make `N` of the nodes servers; three survive the loss of one")
	flags.Var(&options.IPFamily, "ip-family", "the `FAMILY` of a new cluster's addresses: ipv4, ipv6 or dual (default ipv4)")
	flags.Func("cloud-provider", agent.CloudUsage, func(value string) (err error) {
		options.ExternalCloud, err = agent.ParseCloudProvider(value)
		return err
	})
	bindFiles(flags, &options.Files)
	flags.StringVar(&options.NodeConfig, "config", "", "give every node the options in this YAML `FILE`, whose keys are flags of proa agent")
	for _, flag := range []string{"cloud-provider", "config", "ip-family", "nodes", "servers", "simulated-nodes", "subnet"} {
		cmd.MarkFlagsMutuallyExclusive("api-only", flag)
	}
	return cmd
}

func up(ctx context.Context, cluster *local.Cluster, options local.Options) error {
	began := time.Now()
	if err := cluster.Up(ctx, options); err != nil {
		return err
	}
	path, err := cluster.AddContext()
	progress(fmt.Sprintf("cluster %s is ready (%.2f s)", cluster.Name, time.Since(began).Seconds()))
	if err != nil {
		progress(fmt.Sprintf("your kubeconfig has no context for it (%v); use %s", err, cluster.Kubeconfig()))
	} else {
		progress(fmt.Sprintf("kubectl now uses context %s in %s", cluster.Context(), path))
	}
	return nil
}
