package cli

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"cluster.local/proa/internal/node/image"
)

func packCommand(where *location) *cobra.Command {
	var output, command string
	cmd := &cobra.Command{
		Use:   "pack NAME ITEM...",
		Short: "Make an image of this machine's programs and their libraries",
		Long: `Make an image of this machine's programs and their libraries, and import it.

An ITEM is a program on PATH, a file or a folder, each kept at its path, or
SOURCE:DESTINATION. The image runs the first program, unless --cmd says otherwise.`,
		Example: "  sudo proa image pack app:1 ./app:/bin/app\n  proa image pack tools:1 busybox curl -o tools.tar",
		Args:    cobra.MinimumNArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			spec := image.PackSpec{Name: args[0], Items: args[1:], Command: strings.Fields(command)}
			if strings.HasPrefix(command, "[") {
				if err := json.Unmarshal([]byte(command), &spec.Command); err != nil {
					return fmt.Errorf("--cmd is not a JSON array of strings: %w", err)
				}
			}
			if output != "" {
				return packToFile(cmd.OutOrStdout(), output, spec)
			}
			store, err := where.images()
			if err != nil {
				return err
			}
			archive, w := io.Pipe()
			packed := make(chan error, 1)
			go func() {
				err := image.Pack(w, spec)
				w.CloseWithError(err)
				packed <- err
			}()
			err = where.importArchive(cmd, store, archive, spec.Name)
			archive.Close()
			if packErr := <-packed; !errors.Is(packErr, io.ErrClosedPipe) {
				err = cmp.Or(packErr, err)
			}
			return err
		},
	}
	cmd.Flags().StringVarP(&output, "output", "o", "", "write an OCI archive to this `FILE` (- for standard output), and import nothing")
	cmd.Flags().StringVar(&command, "cmd", "", "what the image runs: `WORDS`, or a JSON array")
	return cmd
}

// packToFile leaves a file that is already at path alone unless packing succeeds.
func packToFile(stdout io.Writer, path string, spec image.PackSpec) error {
	if path == "-" {
		return image.Pack(stdout, spec)
	}
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file; use -o - to write to standard output", path)
	}
	file, err := os.CreateTemp(filepath.Dir(path), ".proa-pack-*")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	if err := errors.Join(image.Pack(file, spec), file.Chmod(0o644), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}
