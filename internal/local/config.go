package local

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spf13/pflag"

	"cluster.local/proa/internal/atomicfile"
	"cluster.local/proa/internal/flagfile"
	rolenode "cluster.local/proa/internal/role/node"
)

// nodeConfigFile has the options of every node, in the cluster's data directory.
const nodeConfigFile = "config.yaml"

// checkConfigFiles says what is wrong with the user's files, before any is copied.
func checkConfigFiles(ctx context.Context, options Options) error {
	if options.NodeConfig != "" {
		flags := pflag.NewFlagSet("", pflag.ContinueOnError)
		new(rolenode.Options).Flags(flags)
		if err := flagfile.Apply(flags, options.NodeConfig); err != nil {
			return err
		}
	}
	return options.Files.Check(ctx)
}

// A configCopy is where one of the user's files is kept, and who reads it there.
type configCopy struct {
	from, to string
	readers  []member
}

func (c *Cluster) configCopies(options Options) (copies []configCopy) {
	if options.NodeConfig != "" {
		copies = append(copies, configCopy{options.NodeConfig, c.path(nodeConfigFile), c.Nodes})
	}
	for place, path := range options.Files.ByPlace() {
		for _, m := range c.servers() { // One that has yet to join gets them then.
			copies = append(copies, configCopy{path, filepath.Join(c.dataDir(m), place), []member{m}})
		}
	}
	return copies
}

// withConfigFiles stores the files and calls start, having stopped the processes
// that run with others. If start fails, the earlier files come back: they may hold
// the only copy of an encryption key.
func (c *Cluster) withConfigFiles(options Options, start func() error) (err error) {
	var undo []func() error
	defer func() {
		for i := 0; err != nil && i < len(undo); i++ {
			err = errors.Join(err, undo[i]())
		}
	}()
	var stale []member
	for _, file := range c.configCopies(options) {
		restore, err := file.store()
		if restore != nil {
			undo, stale = append(undo, restore), append(stale, file.readers...)
		}
		if err != nil {
			return err
		}
	}
	if err := c.stopProcesses(stale); err != nil {
		return fmt.Errorf("restart with the new configuration: %w", err)
	}
	return start()
}

// store makes the copy, and returns how to undo that, or nil if nothing changed.
func (file configCopy) store() (restore func() error, err error) {
	data, err := os.ReadFile(file.from)
	if err != nil {
		return nil, err
	}
	switch earlier, err := os.ReadFile(file.to); {
	case errors.Is(err, fs.ErrNotExist):
		restore = func() error { return os.RemoveAll(file.to) }
	case err != nil || bytes.Equal(earlier, data):
		return nil, err
	default:
		// Kept, for a new file that is valid but lacks a key that is still needed.
		if err := atomicfile.Write(file.to+".previous", earlier, 0o600); err != nil {
			return nil, err
		}
		restore = func() error { return atomicfile.Write(file.to, earlier, 0o600) }
	}
	return restore, errors.Join(os.MkdirAll(filepath.Dir(file.to), 0o700), atomicfile.Write(file.to, data, 0o600))
}
