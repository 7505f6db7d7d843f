package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"cluster.local/proa/internal/mesh/install"
)

// overlayFlags say what to install.
type overlayFlags struct {
	files, sets []string
	image       string
	force       bool
}

func (f *overlayFlags) bind(cmd *cobra.Command) {
	cmd.Flags().StringArrayVarP(&f.files, "filename", "f", nil, "an IstioOperator `FILE` (- for standard input); later ones overlay earlier ones")
	cmd.Flags().StringArrayVarP(&f.sets, "set", "s", nil, "`PATH=VALUE` under spec, over the files")
	cmd.Flags().StringVar(&f.image, "image", "", "the `IMAGE` that make image built (default: HUB/proa:TAG, or "+install.DefaultImage+")")
	cmd.Flags().BoolVar(&f.force, "force", false, "go on without unsupported settings that are unknown or bear on security")
}

// render also names the settings that have no effect.
func (f *overlayFlags) render(cmd *cobra.Command, builtIn bool) (*install.Manifest, error) {
	overlay := install.Overlay{}
	for _, path := range f.files {
		if err := overlay.ReadFile(path, cmd.InOrStdin()); err != nil {
			return nil, err
		}
	}
	for _, set := range f.sets {
		if err := overlay.Set(set); err != nil {
			return nil, err
		}
	}
	manifest, omissions, err := install.Render(overlay, install.Options{Image: f.image, BuiltIn: builtIn})
	var grave []string
	for _, omission := range omissions {
		if omission.Grave && !f.force {
			grave = append(grave, omission.String())
		} else {
			fmt.Fprintln(cmd.ErrOrStderr(), "warning:", omission)
		}
	}
	if err == nil && len(grave) > 0 {
		err = fmt.Errorf("%s\nremove these settings, or go on without them by --force", strings.Join(grave, "\n"))
	}
	return manifest, err
}

// changeFlags say how a plan is carried out.
type changeFlags struct {
	yes, dryRun bool
	timeout     time.Duration
}

func (f *changeFlags) bind(cmd *cobra.Command) {
	cmd.Flags().BoolVarP(&f.yes, "skip-confirmation", "y", false, "do not ask")
	cmd.Flags().BoolVar(&f.dryRun, "dry-run", false, "only show what would change")
	cmd.Flags().DurationVar(&f.timeout, "readiness-timeout", 5*time.Minute, "how long to wait in all")
}

func (f *changeFlags) carryOut(cmd *cobra.Command, plan *install.Plan, done string) error {
	if fmt.Fprint(cmd.OutOrStdout(), plan); f.dryRun {
		return nil
	}
	if !f.yes && plan.Changes() {
		fmt.Fprint(cmd.ErrOrStderr(), "Proceed? (y/N) ")
		answered := make(chan string, 1)
		go func() {
			line, _ := bufio.NewReader(cmd.InOrStdin()).ReadString('\n')
			answered <- strings.ToLower(strings.TrimSpace(line))
		}()
		var answer string
		select {
		case answer = <-answered:
		case <-cmd.Context().Done():
		}
		if answer != "y" && answer != "yes" {
			return errors.New("nothing was changed; answer y, or give -y")
		}
	}
	ctx, cancel := context.WithTimeoutCause(cmd.Context(), f.timeout, fmt.Errorf("timed out after %s", f.timeout))
	defer cancel()
	if err := plan.Apply(ctx); err != nil {
		return err
	}
	fmt.Fprintln(cmd.ErrOrStderr(), done)
	return nil
}

func (t *target) connect(progress io.Writer) (*install.Cluster, error) {
	config, err := t.config()
	if err != nil {
		return nil, err
	}
	return install.Connect(config, func(news string) { fmt.Fprintln(progress, news) })
}

func meshInstallCommand(target *target) *cobra.Command {
	var what overlayFlags
	var how changeFlags
	cmd := &cobra.Command{
		Use:     "install",
		Short:   "Install or upgrade the mesh, or configure the one that proa has built in",
		Example: "  proa mesh install --image registry.example/proa:1\n  proa mesh install -f istio.yaml --set meshConfig.trustDomain=shop.example -y",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cluster, err := target.connect(cmd.ErrOrStderr())
			if err != nil {
				return err
			}
			manifest, err := what.render(cmd, cluster.BuiltIn)
			if err != nil {
				return err
			}
			plan, err := cluster.PlanInstall(cmd.Context(), manifest)
			if err != nil {
				return err
			}
			return how.carryOut(cmd, plan, "The mesh is ready.")
		},
	}
	what.bind(cmd)
	how.bind(cmd)
	return cmd
}

func meshUninstallCommand(target *target) *cobra.Command {
	var how changeFlags
	var purge bool
	cmd := &cobra.Command{
		Use:   "uninstall",
		Short: "Remove what install made, and take all pods out of the ambient mesh",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cluster, err := target.connect(cmd.ErrOrStderr())
			if err != nil {
				return err
			}
			plan, err := cluster.PlanUninstall(cmd.Context(), purge)
			if err != nil {
				return err
			}
			if cluster.BuiltIn {
				return how.carryOut(cmd, plan, "The built-in mesh has its default settings.")
			}
			return how.carryOut(cmd, plan, "The mesh is uninstalled. Restart any pods that have sidecars.")
		},
	}
	how.bind(cmd)
	cmd.Flags().BoolVar(&purge, "purge", false, "also delete the CRDs, with all objects of their kinds, the gateways, and the mesh's root key")
	return cmd
}

func meshManifestCommand() *cobra.Command {
	var what overlayFlags
	cmd := &cobra.Command{
		Use:       "manifest [generate]",
		Short:     "Print the objects that install applies to another Kubernetes",
		ValidArgs: []string{"generate"},
		Args:      cobra.MatchAll(cobra.MaximumNArgs(1), cobra.OnlyValidArgs),
		RunE: func(cmd *cobra.Command, _ []string) error {
			manifest, err := what.render(cmd, false)
			if err != nil {
				return err
			}
			return manifest.Write(cmd.OutOrStdout())
		},
	}
	what.bind(cmd)
	return cmd
}
