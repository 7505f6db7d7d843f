package cli

import (
	"cmp"
	"errors"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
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

// namespace is that of the kubeconfig's context, as with kubectl.
func (t *target) namespace() string {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	if rules.ExplicitPath = t.kubeconfig; *t.where != (location{}) {
		return metav1.NamespaceDefault
	}
	name, _, _ := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: t.context}).Namespace() // config reports a bad file.
	return cmp.Or(name, metav1.NamespaceDefault)
}

func (t *target) bind(cmd *cobra.Command) {
	cmd.PersistentFlags().StringVar(&t.kubeconfig, "kubeconfig", "", "the kubeconfig `FILE` (default: as kubectl)")
	cmd.PersistentFlags().StringVar(&t.context, "context", "", "the kubeconfig's context, by `NAME` (default: the current one)")
}
