package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"cluster.local/proa/internal/mesh/model"
	"cluster.local/proa/internal/mesh/survey"
	"cluster.local/proa/internal/mesh/xds"
)

// surveyFlags say whom to ask, and how to print the answer.
type surveyFlags struct {
	namespace  string
	output     format
	viaProxies bool
	limit      int
}

func (f *surveyFlags) bind(cmd *cobra.Command, namespace string) {
	cmd.Flags().StringVarP(&f.namespace, "namespace", "n", namespace, "the `NAMESPACE` of the pods")
	f.output.bind(cmd)
	cmd.Flags().BoolVar(&f.viaProxies, "via-proxies", false, "ask through sidecars, where the control plane is out of reach")
	cmd.Flags().IntVar(&f.limit, "limit", 100, "with --via-proxies, ask at most `N`")
}

func (f *surveyFlags) informants(ctx context.Context, t *target) (cluster survey.Cluster, found []survey.Informant, err error) {
	if f.limit < 1 {
		return cluster, nil, errors.New("--limit must be at least 1")
	}
	if cluster.Config, err = t.config(); err == nil {
		cluster.Client, err = kubernetes.NewForConfig(cluster.Config)
	}
	if err != nil {
		return cluster, nil, err
	} else if !f.viaProxies {
		found, err = cluster.Replicas(ctx)
		return cluster, found, err
	}
	found, more, err := cluster.Sidecars(ctx, f.namespace, f.limit)
	if more {
		progress(fmt.Sprintf("asked only the first %d sidecars, so some proxies may be missing; raise --limit", f.limit))
	} else if err == nil && len(found) == 0 {
		err = errors.New("no running pod has a sidecar to ask through")
	}
	return cluster, found, err
}

func (f *surveyFlags) print(out io.Writer, proxies []survey.Proxy, header string, rows func(survey.Proxy) [][]string) error {
	if f.output.json {
		return printJSON(out, append([]survey.Proxy{}, proxies...))
	}
	table := newTable(out)
	fmt.Fprintln(table, header)
	for _, proxy := range proxies {
		for _, row := range rows(proxy) {
			for i, cell := range row { // A proxy chooses some of these words.
				row[i] = cmp.Or(strings.Trim(strconv.Quote(cell), `"`), "-")
			}
			fmt.Fprintln(table, strings.Join(row, "\t"))
		}
	}
	return table.Flush()
}

func meshStatusCommand(t *target) *cobra.Command {
	var flags surveyFlags
	cmd := &cobra.Command{
		Use:   "status",
		Short: "List every proxy, and whether it has accepted its latest configuration",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, informants, err := flags.informants(cmd.Context(), t)
			if err != nil {
				return err
			}
			all, err := survey.Status(cmd.Context(), informants)
			var proxies []survey.Proxy
			for _, proxy := range all {
				if flags.namespace == "" || proxy.Namespace == flags.namespace {
					proxies = append(proxies, proxy)
				}
			}
			return errors.Join(err, flags.print(cmd.OutOrStdout(), proxies, "NAME\tKIND\tSTATE\tCONTROL PLANE\tVERSION\tBEHIND ON", func(p survey.Proxy) [][]string {
				var behind []string
				for _, entry := range p.Types {
					if entry.State != "SYNCED" {
						behind = append(behind, strings.TrimSpace(entry.Type+" "+entry.Error))
					}
				}
				return [][]string{{p.Name, p.Kind, p.State, p.Replica, p.Version, strings.Join(behind, ", ")}}
			}))
		},
	}
	flags.bind(cmd, "")
	return cmd
}

func meshConfigCommand(t *target) *cobra.Command {
	var flags surveyFlags
	cmd := &cobra.Command{
		Use:   "config POD",
		Short: "Show what a pod's proxy holds",
		Long:  "Show what a pod's proxy holds: its own, or else its node's. With -o json it has each resource's content, less any keys.",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			cluster, informants, err := flags.informants(cmd.Context(), t)
			if err != nil {
				return err
			}
			proxies, err := proxiesOf(cmd.Context(), cluster, informants, flags.namespace, args[0])
			if err != nil {
				return err
			}
			return flags.print(cmd.OutOrStdout(), proxies, "PROXY\tTYPE\tNAME\tSTATE", func(p survey.Proxy) (rows [][]string) {
				for _, resource := range p.Resources {
					rows = append(rows, []string{p.Name, resource.Type, resource.Name, resource.State})
				}
				return rows
			})
		},
	}
	flags.bind(cmd, metav1.NamespaceDefault)
	return cmd
}

func proxiesOf(ctx context.Context, cluster survey.Cluster, informants []survey.Informant, namespace, name string) ([]survey.Proxy, error) {
	pod, err := cluster.Client.CoreV1().Pods(namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	candidates := []xds.Caller{{Namespace: namespace, Pod: name}}
	if pod.Annotations[model.RedirectionAnnotation] == model.RedirectionEnabled {
		candidates = append(candidates, xds.Caller{Node: pod.Spec.NodeName})
	}
	for _, candidate := range candidates {
		var proxies []survey.Proxy
		if proxies, err = survey.Config(ctx, informants, candidate.ID()); len(proxies) > 0 {
			return proxies, nil
		}
	}
	return nil, errors.Join(fmt.Errorf("no proxy of the pod %s/%s is connected; `proa mesh status` lists those that are", namespace, name), err)
}
