package cli

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/join"
	"cluster.local/proa/internal/local"
	"cluster.local/proa/internal/podstate"
)

type body = func(*cobra.Command, []string) error

// either returns a command's body that depends on whether the cluster is a local one.
func (l *location) either(onLocal func(*cobra.Command, *local.Cluster, []string) error, onMachine body) body {
	return func(cmd *cobra.Command, args []string) error {
		found, err := l.load()
		if err != nil {
			return err
		}
		if own, ok := found.(*local.Cluster); ok {
			return onLocal(cmd, own, args)
		}
		return onMachine(cmd, args)
	}
}

func onlyLocal(*cobra.Command, []string) error {
	return errors.New("this is for local clusters; on a real machine run `proa agent`, `proa server` or `proa down`")
}

func nodeCommand(where *location) *cobra.Command {
	server, grace := false, defaultGrace
	add := &cobra.Command{
		Use:   "add",
		Short: "Add a node to a local cluster, and print its name",
		Args:  cobra.NoArgs,
		RunE: where.either(func(cmd *cobra.Command, c *local.Cluster, _ []string) error {
			name, err := c.AddNode(cmd.Context(), server, progress)
			if err == nil {
				_, err = fmt.Fprintln(cmd.OutOrStdout(), name)
			}
			return err
		}, onlyLocal),
	}
	add.Flags().BoolVar(&server, "server", false, "make it a server")
	start := &cobra.Command{
		Use:   "start NODE...",
		Short: "Start stopped nodes of a local cluster",
		Args:  cobra.MinimumNArgs(1),
		RunE: where.either(func(cmd *cobra.Command, c *local.Cluster, names []string) error {
			return c.StartNodes(cmd.Context(), names, progress)
		}, onlyLocal),
	}
	stop := &cobra.Command{
		Use:   "stop NODE...",
		Short: "Shut nodes of a local cluster down, with their pods",
		Args:  cobra.MinimumNArgs(1),
		RunE: where.either(func(cmd *cobra.Command, c *local.Cluster, names []string) error {
			return c.StopNodes(cmd.Context(), names, grace)
		}, onlyLocal),
	}
	remove := &cobra.Command{
		Use:   "rm NODE...",
		Short: "Take nodes, servers too, out of any cluster; local ones are also deleted",
		Args:  cobra.MinimumNArgs(1),
		RunE: where.either(func(cmd *cobra.Command, c *local.Cluster, names []string) error {
			return c.RemoveNodes(cmd.Context(), names, grace)
		}, where.asAdmin(removeNodes)),
	}
	for _, cmd := range []*cobra.Command{stop, remove} {
		cmd.Flags().DurationVar(&grace, "grace", defaultGrace, "how long a local node's containers have between SIGTERM and SIGKILL")
	}
	cmd := group("node", "Manage a cluster's nodes", add, start, stop, remove, &cobra.Command{
		Use:   "ls",
		Short: "List the nodes",
		Args:  cobra.NoArgs,
		RunE: where.either(func(cmd *cobra.Command, c *local.Cluster, _ []string) error {
			return printNodes(cmd, c.ListNodes())
		}, where.asAdmin(listNodes)),
	})
	cmd.PersistentPreRunE = func(*cobra.Command, []string) error { return where.enter(false) }
	return cmd
}

func removeNodes(cmd *cobra.Command, admin *join.Admin, names []string) error {
	for _, name := range names {
		if err := admin.RemoveNode(cmd.Context(), name); err != nil {
			return err
		}
		progress("node " + name + " is removed; `proa down --purge` on its machine stops its pods and deletes its data")
	}
	return nil
}

func listNodes(cmd *cobra.Command, admin *join.Admin, _ []string) error {
	stored, err := admin.Client.CoreV1().Nodes().List(cmd.Context(), metav1.ListOptions{})
	if err != nil {
		return err
	}
	servers, err := admin.Client.DiscoveryV1().EndpointSlices(metav1.NamespaceDefault).Get(cmd.Context(), "kubernetes", metav1.GetOptions{})
	if err != nil {
		return err
	}
	var nodes []local.Node
	for _, node := range stored.Items {
		n := local.Node{Name: node.Name, Role: "agent", State: "not ready"}
		for _, address := range node.Status.Addresses {
			if ip, err := netip.ParseAddr(address.Address); err == nil && address.Type == corev1.NodeInternalIP {
				n.Addresses = append(n.Addresses, ip)
			}
		}
		live := true
		if i := slices.IndexFunc(servers.Endpoints, func(e discoveryv1.Endpoint) bool {
			return ptr.Deref(e.NodeName, "") == n.Name || e.NodeName == nil && len(n.Addresses) > 0 && e.Addresses[0] == n.Addresses[0].String()
		}); i >= 0 {
			n.Role, live = "server", ptr.Deref(servers.Endpoints[i].Conditions.Ready, true)
		}
		if live && podstate.NodeReady(&node) {
			n.State = local.Running
		}
		nodes = append(nodes, n)
	}
	return printNodes(cmd, nodes)
}

func printNodes(cmd *cobra.Command, nodes []local.Node) error {
	table := newTable(cmd.OutOrStdout())
	fmt.Fprintln(table, "NAME\tROLE\tSTATE\tADDRESSES")
	for _, n := range nodes {
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", n.Name, n.Role, n.State, strings.Trim(fmt.Sprint(n.Addresses), "[]"))
	}
	return table.Flush()
}
