package local

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/pflag"

	"cluster.local/proa/internal/atomicfile"
	"cluster.local/proa/internal/daemon"
	"cluster.local/proa/internal/flagfile"
	rolenode "cluster.local/proa/internal/role/node"
	"cluster.local/proa/internal/role/server"
)

const nodeConfigFile = "config/node.yaml"

// A configFile is one of the user's.
type configFile struct {
	path string
	data []byte
}

// readConfigFiles returns the user's files, by their place in a server's data directory.
func readConfigFiles(options Options) (map[string]configFile, error) {
	if options.NodeConfig != "" {
		flags := pflag.NewFlagSet("", pflag.ContinueOnError)
		new(rolenode.Options).Flags(flags)
		if err := flagfile.Apply(flags, options.NodeConfig); err != nil {
			return nil, err
		}
	}
	files := map[string]configFile{}
	for place, path := range map[string]string{
		server.AuthenticationFile: options.AuthenticationConfig, server.AuditPolicyFile: options.AuditPolicy, server.EncryptionFile: options.EncryptionConfig,
		nodeConfigFile: options.NodeConfig,
	} {
		if path == "" {
			continue
		}
		data, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		files[place] = configFile{path, data}
	}
	return files, nil
}

// withConfigFiles stores the files and calls start, having stopped a server that
// runs with others. If start fails, the earlier files come back: they may hold
// the only copy of an encryption key.
func (c *Cluster) withConfigFiles(files map[string]configFile, start func() error) (err error) {
	var undo []func() error
	defer func() {
		for i := 0; err != nil && i < len(undo); i++ {
			err = errors.Join(err, undo[i]())
		}
	}()
	var names []string // each copy's, as the server may spell it, and then the user's
	for place, file := range files {
		path, data := filepath.Join(c.serverDir(), place), file.data
		names = append(names, path, file.path, filepath.Join(server.DataDir, place), file.path)
		earlier, err := os.ReadFile(path)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			undo = append(undo, func() error { return os.RemoveAll(path) })
		case err != nil:
			return err
		case bytes.Equal(earlier, data):
			continue
		default:
			// Kept, for a new file that is valid but lacks a key that is still needed.
			if err := atomicfile.Write(path+".previous", earlier, 0o600); err != nil {
				return err
			}
			undo = append(undo, func() error { return atomicfile.Write(path, earlier, 0o600) })
		}
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), atomicfile.Write(path, data, 0o600)); err != nil {
			return err
		}
	}
	if len(undo) > 0 && c.runDir() != "" {
		if err := daemon.Stop(c.nodeRunDir(), "server", stopGrace); err != nil {
			return fmt.Errorf("restart with the new configuration: %w", err)
		}
	}
	if err := start(); err != nil {
		return errors.New(strings.NewReplacer(names...).Replace(err.Error()))
	}
	return nil
}
