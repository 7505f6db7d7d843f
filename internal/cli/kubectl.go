package cli

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"
	_ "unsafe" // for linkname

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/client-go/tools/clientcmd"
	componentcli "k8s.io/component-base/cli"
	componentversion "k8s.io/component-base/version"
	kubectlcmd "k8s.io/kubectl/pkg/cmd"
	kubectlutil "k8s.io/kubectl/pkg/cmd/util"

	_ "cluster.local/proa/internal/cli/english" // for its effect on kubectl
	"cluster.local/proa/internal/version"
)

// kubectlCommand is only for the help. Main hands kubectl its arguments unparsed.
func kubectlCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "kubectl [--name NAME | --data-dir DIR] ARGS...",
		Short:   "Run the built-in kubectl against a cluster",
		Example: "  proa kubectl get pods -A\n  proa kubectl --name test apply -f app.yaml",
		RunE:    func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
}

// cutKubectl returns kubectl's arguments if args call it. proa's own flags come
// before them, on either side of the word, since kubectl has a --name too.
func (l *location) cutKubectl(args []string) (rest []string, ok bool) {
	rest = l.cutFlags(args)
	if len(rest) == 0 || rest[0] != "kubectl" {
		return nil, false
	}
	return l.cutFlags(rest[1:]), true
}

func (l *location) cutFlags(args []string) []string {
	for len(args) > 0 {
		flag, value, joined := strings.Cut(args[0], "=")
		target := map[string]*string{"--name": &l.name, "--data-dir": &l.dir}[flag]
		switch {
		case target != nil && joined:
			*target, args = value, args[1:]
		case target != nil && len(args) > 1:
			*target, args = args[1], args[2:]
		default:
			return args
		}
	}
	return args
}

func kubectl(where location, args []string) (status int) {
	flags := genericclioptions.NewConfigFlags(true).WithDiscoveryBurst(300).WithDiscoveryQPS(50)
	missing := where.aim(flags)
	stampKubectl()
	cmd := kubectlcmd.NewKubectlCommand(kubectlcmd.KubectlOptions{
		Arguments: slices.Concat([]string{"kubectl"}, args), ConfigFlags: flags,
		IOStreams: genericiooptions.IOStreams{In: os.Stdin, Out: os.Stdout, ErrOut: os.Stderr},
	})
	if missing != nil && !offline(args) {
		return report(missing)
	}
	cmd.SetArgs(args)
	if err := componentcli.RunNoErrOutput(cmd); err != nil {
		kubectlutil.CheckErr(err)
	}
	return 0
}

// offline tells whether kubectl can do without the cluster.
func offline(args []string) bool {
	return len(args) == 0 || slices.Contains([]string{"help", "kustomize", "completion", "options"}, args[0]) ||
		slices.ContainsFunc(args, func(arg string) bool {
			return slices.Contains([]string{"-h", "--help", "--client", "--dry-run=client"}, arg) || strings.HasPrefix(arg, "--kubeconfig")
		})
}

// aim points kubectl at the cluster: by its own kubeconfig, or for a user who
// cannot read that, by the context that `proa up` gave them.
func (l *location) aim(flags *genericclioptions.ConfigFlags) error {
	cluster, err := l.locate()
	if err != nil {
		return err
	}
	if _, err := os.Stat(cluster.Kubeconfig()); errors.Is(err, fs.ErrPermission) {
		if theirs, err := clientcmd.NewDefaultClientConfigLoadingRules().Load(); err == nil && theirs.Contexts[cluster.Context()] != nil {
			*flags.Context = cluster.Context()
			return nil
		}
	}
	if *flags.KubeConfig, err = l.kubeconfig(); err != nil {
		*flags.KubeConfig = os.DevNull // never some other cluster
	}
	return err
}

// Upstream's build sets this with a linker flag, which a plain `go build` lacks.
//
//go:linkname builtVersion k8s.io/component-base/version.gitVersion
var builtVersion string

// stampKubectl gives `kubectl version` a version that it can parse.
func stampKubectl() {
	builtVersion = version.Kubernetes
	_ = componentversion.SetDynamicVersion(builtVersion) // fails only if the two differ
}
