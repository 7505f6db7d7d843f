package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"cluster.local/proa/internal/mesh/inject"
	"cluster.local/proa/internal/mesh/reach"
	"cluster.local/proa/internal/mesh/wire"
	"cluster.local/proa/internal/role/server"
)

func meshInjectCommand(cluster *target) *cobra.Command {
	var file string
	var offline bool
	cmd := &cobra.Command{
		Use:   "inject -f FILE",
		Short: "Print a manifest with sidecars added to its pods",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			input, name := cmd.InOrStdin(), "standard input"
			switch file {
			case "":
				return errors.New("name a manifest with -f FILE, or standard input with -f -")
			case "-":
			default:
				opened, err := os.Open(file)
				if err != nil {
					return err
				}
				defer opened.Close()
				input, name = opened, file
			}
			settings, config := server.Injection, &inject.Config{}
			if !offline {
				if settings, config, err = injectionOf(cmd.Context(), cluster); err != nil {
					return fmt.Errorf("read the mesh's settings: %w; --offline assumes a proa cluster with the defaults", err)
				}
			}
			output, warnings, err := inject.Manifests(input, settings, config)
			if err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
			for _, warning := range warnings {
				fmt.Fprintln(cmd.ErrOrStderr(), "Warning:", warning)
			}
			_, err = cmd.OutOrStdout().Write(output)
			return err
		},
	}
	cmd.Flags().StringVarP(&file, "filename", "f", "", "the YAML or JSON `FILE`, or - for standard input")
	cmd.Flags().BoolVar(&offline, "offline", false, "ask no cluster, and write for a proa cluster with the default settings")
	return cmd
}

func injectionOf(ctx context.Context, cluster *target) (settings inject.Settings, _ *inject.Config, _ error) {
	config, err := cluster.config()
	if err != nil {
		return settings, nil, err
	}
	config.Timeout = 15 * time.Second
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return settings, nil, err
	}
	data := map[string]map[string]string{}
	for _, name := range []string{inject.ConfigMap, inject.MeshConfigMap} {
		if found, err := client.CoreV1().ConfigMaps(wire.RootNamespace).Get(ctx, name, metav1.GetOptions{}); err == nil {
			data[name] = found.Data
		} else if !apierrors.IsNotFound(err) {
			return settings, nil, err
		}
	}
	parsed := inject.ParseConfig(data[inject.ConfigMap], data[inject.MeshConfigMap])
	text, installed := data[inject.ConfigMap][inject.SettingsKey]
	if !installed {
		version, err := client.Discovery().ServerVersion()
		if err == nil && !strings.HasSuffix(version.GitVersion, "+proa") {
			err = errors.New("the cluster has no mesh of proa's, which `proa mesh install` gives it")
		}
		return server.Injection, parsed, err
	}
	if err := json.Unmarshal([]byte(text), &settings); err != nil {
		return settings, nil, fmt.Errorf("the key %s of the ConfigMap %s: %w", inject.SettingsKey, inject.ConfigMap, err)
	}
	if settings.Way.Address != "" && settings.Way.Root == "" {
		root, err := client.CoreV1().Secrets(wire.RootNamespace).Get(ctx, reach.RootSecret, metav1.GetOptions{})
		if err != nil {
			return settings, nil, err
		}
		settings.Way.Root = string(root.Data[reach.RootCertificate])
	}
	return settings, parsed, nil
}
