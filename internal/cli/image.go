package cli

import (
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/spf13/cobra"

	"cluster.local/proa/internal/node/image"
)

func imageCommand(where *location) *cobra.Command {
	cmd := group("image", "Manage a cluster's container images")
	cmd.PersistentPreRunE = func(*cobra.Command, []string) error { return where.enter(false) }
	cmd.AddCommand(packCommand(where), &cobra.Command{
		Use:   "import FILE|-...",
		Short: "Add the images in OCI or `docker save` archives",
		Long: "Add the images in OCI or `docker save` archives, which may be compressed.\n" +
			"On a local cluster, an imported image satisfies even imagePullPolicy: Always.",
		Example: "  docker save app:1 | sudo proa image import -",
		Args:    cobra.MinimumNArgs(1),
		RunE:    where.forEach(where.importFile),
	}, pullCommand(where), &cobra.Command{
		Use:   "rm IMAGE...",
		Short: "Remove images by name or ID; running containers keep their files",
		Args:  cobra.MinimumNArgs(1),
		RunE:  where.forEach(func(_ *cobra.Command, store *image.Store, ref string) error { return store.Remove(ref) }),
	}, &cobra.Command{
		Use:   "ls",
		Short: "List the images",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			store, err := where.images()
			if err != nil {
				return err
			}
			return listImages(cmd.OutOrStdout(), store)
		},
	})
	return cmd
}

func (l *location) images() (*image.Store, error) {
	cluster, err := l.load()
	if err != nil {
		return nil, err
	}
	return image.Open(cluster.ImageDir(), nil)
}

// forEach returns a command's body that does the same for each argument.
func (l *location) forEach(do func(*cobra.Command, *image.Store, string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		store, err := l.images()
		for i := 0; err == nil && i < len(args); i++ {
			err = do(cmd, store, args[i])
		}
		return err
	}
}

func (l *location) importFile(cmd *cobra.Command, store *image.Store, path string) error {
	archive, shown := cmd.InOrStdin(), "standard input"
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer file.Close()
		archive, shown = file, path
	}
	return l.importArchive(cmd, store, archive, shown)
}

func (l *location) importArchive(cmd *cobra.Command, store *image.Store, archive io.Reader, shown string) error {
	names, err := l.importer(store)(cmd.Context(), archive)
	if err != nil {
		return fmt.Errorf("%s: %w", shown, err)
	}
	_, err = fmt.Fprintln(cmd.OutOrStdout(), strings.Join(names, "\n"))
	return err
}

func pullCommand(where *location) *cobra.Command {
	var registries string
	cmd := &cobra.Command{
		Use:   "pull IMAGE...",
		Short: "Fetch images from their registries, with your Docker logins",
		Args:  cobra.MinimumNArgs(1),
		RunE: where.forEach(func(cmd *cobra.Command, store *image.Store, ref string) error {
			store.RegistriesFile = registries
			return pull(cmd, store, ref)
		}),
	}
	cmd.Flags().StringVar(&registries, "registries", "", "a file of mirrors, CAs and credentials (default "+image.DefaultRegistries+", if it exists)")
	return cmd
}

func pull(cmd *cobra.Command, store *image.Store, ref string) error {
	parsed, err := name.ParseReference(ref)
	if err != nil {
		return err
	}
	login, err := authn.Resolve(cmd.Context(), authn.DefaultKeychain, parsed.Context())
	if err != nil {
		return fmt.Errorf("read your Docker logins: %w", err)
	}
	progress("pulling " + ref)
	pulled, err := store.Pull(cmd.Context(), ref, login)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(cmd.OutOrStdout(), pulled.ID)
	return err
}

func listImages(w io.Writer, store *image.Store) error {
	images, err := store.List()
	if err != nil {
		return err
	}
	table := newTable(w)
	fmt.Fprintln(table, "NAME\tID\tSIZE\tSOURCE")
	for _, img := range images {
		source := "pulled"
		if img.Imported {
			source = "imported"
		}
		names := img.Names
		if len(names) == 0 {
			names = []string{"<none>"}
		}
		for _, name := range names {
			fmt.Fprintf(table, "%s\t%.12s\t%.1f MiB\t%s\n", name, strings.TrimPrefix(img.ID, "sha256:"), float64(img.Size)/(1<<20), source)
		}
	}
	return table.Flush()
}
