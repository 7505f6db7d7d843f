package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"cluster.local/proa/internal/local"
	"cluster.local/proa/internal/machine"
	"cluster.local/proa/internal/role/node"
	"cluster.local/proa/internal/role/server"
	"cluster.local/proa/internal/snapshot"
)

func snapshotCommand(where *location) *cobra.Command {
	cmd := group("snapshot", "Save a cluster in one file, and bring it back",
		snapshotSaveCommand(where), snapshotRestoreCommand(where), snapshotListCommand(where), snapshotRemoveCommand(where))
	cmd.Long = `Save a cluster in one file, and bring it back. A snapshot of a local cluster has its objects,
keys, images and volumes. One of a machine's server has its objects and keys.

A SNAPSHOT with a dot or a slash in it is a file. Any other is a name, for a file that proa keeps.`
	cmd.Example = "  sudo proa snapshot save seeded\n  sudo proa up --name copy --from seeded"
	return cmd
}

// snapshots returns this machine's server, if that is what the user means, and the folder of the snapshots with a name.
func (l *location) snapshots() (own *machine.Machine, dir string, err error) {
	if own, err = l.machine(); own != nil {
		return own, filepath.Join(own.Dir, server.SnapshotDir), nil
	}
	return nil, local.SnapshotHome(), err
}

func snapshotSaveCommand(where *location) *cobra.Command {
	return &cobra.Command{
		Use:     "save [SNAPSHOT]",
		Short:   "Save a running cluster, by default under the date and time",
		Args:    cobra.MaximumNArgs(1),
		PreRunE: func(*cobra.Command, []string) error { return where.enter(false) },
		RunE: func(cmd *cobra.Command, args []string) error {
			began := time.Now()
			own, dir, err := where.snapshots()
			cluster, locateErr := where.locate()
			if err = cmp.Or(err, locateErr); err != nil {
				return err
			}
			path := snapshot.Path(dir, cmp.Or(strings.Join(args, ""), began.Format("20060102-150405")))
			if own != nil {
				err = own.Save(cmd.Context(), path)
			} else {
				err = cluster.Save(cmd.Context(), path)
			}
			if err == nil {
				progress(fmt.Sprintf("saved (%.2f s); it holds the cluster's keys and Secrets", time.Since(began).Seconds()))
				fmt.Fprintln(cmd.OutOrStdout(), path)
			}
			return err
		},
	}
}

func snapshotRestoreCommand(where *location) *cobra.Command {
	var asServer bool
	cmd := &cobra.Command{
		Use:     "restore SNAPSHOT",
		Short:   "Put a snapshot in the place of all that the cluster has now",
		Args:    cobra.ExactArgs(1),
		PreRunE: func(*cobra.Command, []string) error { return where.enter(!asServer) },
		RunE: func(cmd *cobra.Command, args []string) error {
			own, dir, err := where.snapshots()
			cluster, locateErr := where.locate()
			if err = cmp.Or(err, locateErr); err != nil {
				return err
			}
			if own == nil && !asServer {
				if err := cluster.Restore(cmd.Context(), snapshot.Path(dir, args[0]), progress); err != nil {
					return err
				}
				return up(cmd.Context(), cluster, local.Options{Progress: progress})
			}
			dataDir := cmp.Or(where.dir, node.DefaultDataDir)
			if own != nil {
				dataDir = own.Dir
			}
			earlier, err := machine.Restore(cmd.Context(), dataDir, snapshot.Path(dir, args[0]))
			if earlier != "" {
				progress("the store that was here is now " + earlier)
			}
			if err == nil {
				progress("restored; start this server, and then have any other join it anew")
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&asServer, "server", false, "on a new machine, become the server that saved the snapshot")
	return cmd
}

func snapshotListCommand(where *location) *cobra.Command {
	return &cobra.Command{
		Use:   "ls",
		Short: "List the snapshots that have a name",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, dir, err := where.snapshots()
			entries, readErr := os.ReadDir(dir)
			if !errors.Is(readErr, os.ErrNotExist) {
				err = errors.Join(err, readErr)
			}
			table := newTable(cmd.OutOrStdout())
			fmt.Fprintln(table, "NAME\tOF\tHOLDS\tSAVED\tSIZE")
			for _, entry := range entries {
				name, ok := strings.CutSuffix(entry.Name(), snapshot.Suffix)
				if !ok {
					continue
				}
				file, openErr := snapshot.Open(filepath.Join(dir, entry.Name()))
				if err = errors.Join(err, openErr); openErr == nil {
					file.Close()
					fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%.1f MiB\n", name, file.Cluster, file.Kind, file.Created.Local().Format(time.DateTime), float64(file.Size)/(1<<20))
				}
			}
			return errors.Join(err, table.Flush())
		},
	}
}

func snapshotRemoveCommand(where *location) *cobra.Command {
	return &cobra.Command{
		Use:   "rm SNAPSHOT...",
		Short: "Delete snapshots",
		Args:  cobra.MinimumNArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			_, dir, err := where.snapshots()
			for _, word := range args {
				path := snapshot.Path(dir, word)
				if file, openErr := snapshot.Open(path); openErr == nil {
					file.Close()
				} else if path == word || errors.Is(openErr, snapshot.ErrMissing) { // One with a name goes even if it is damaged.
					err = errors.Join(err, openErr)
					continue
				}
				err = errors.Join(err, os.Remove(path))
			}
			return err
		},
	}
}

func pauseCommand(where *location) *cobra.Command {
	return &cobra.Command{
		Use:     local.PauseRole,
		PreRunE: func(*cobra.Command, []string) error { return local.RevealCgroups() },
		Hidden:  true,
		Args:    cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			signal.Ignore(syscall.SIGPIPE, syscall.SIGTERM, syscall.SIGINT) // It ends with its input, and must live to resume the cluster.
			cluster, err := where.locate()
			if err != nil {
				return err
			}
			return cluster.ServePauses(os.Stdin, os.Stdout)
		},
	}
}
