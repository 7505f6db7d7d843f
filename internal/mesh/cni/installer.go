// Package cni keeps the mesh's chained plugin installed on a node of another
// Kubernetes, and answers it.
//
// Every file is replaced whole. The program is in place before a configuration
// names it, and stays until none does. Of others' files, only the list of the
// primary network is changed, and only by one entry.
package cni

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/fsnotify/fsnotify"
	"golang.org/x/sys/unix"

	"cluster.local/proa/internal/atomicfile"
	"cluster.local/proa/internal/mesh/cni/plugin"
)

// retryInterval is the pause while the plugin is not installed, since no event may follow.
const retryInterval = time.Second

// An Installer looks after one node's files.
type Installer struct {
	Program                 string // is copied to BinDir
	BinDir, ConfDir, RunDir string
	Settings                plugin.Settings
	FileName                string // the primary network's, if it is not the first
	Standalone              bool   // for a plugin that calls others, as Multus does
	// The plugin's credentials are the API's address, and the files token and ca.crt of AccountDir.
	Server, AccountDir string
	// Report is told after each look why the plugin is not installed, or nil.
	Report func(error)
	Log    *slog.Logger

	copied fs.FileInfo
}

// Run installs, and restores whatever changes, until ctx ends. It removes nothing then.
func (in *Installer) Run(ctx context.Context) error {
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		return fmt.Errorf("watch the CNI folders: %w", err)
	}
	defer watcher.Close()
	for said := ""; ; {
		var retry <-chan time.Time
		for _, dir := range []string{in.BinDir, in.ConfDir, in.RunDir, in.AccountDir} {
			if err := errors.Join(os.MkdirAll(dir, 0o755), stillLinked(dir), watcher.Add(dir)); err != nil {
				return fmt.Errorf("watch %s: %w", dir, err)
			}
		}
		waiting, failure := in.restore()
		state := cmp.Or(failure, waiting)
		if state != nil {
			retry = time.After(retryInterval)
		}
		if state != nil && state.Error() != said {
			in.Log.Warn("the CNI plugin is not installed", "err", state)
		}
		said = fmt.Sprint(state)
		in.Report(state)
		select {
		case <-watcher.Events:
		case err := <-watcher.Errors:
			in.Log.Warn("changes to the CNI folders were missed; reading them again", "err", err)
		case <-retry:
		case <-ctx.Done():
			return nil
		}
	}
}

// stillLinked fails for a mount of a folder that the node has deleted. Only a new container sees its successor.
func stillLinked(dir string) error {
	var stat unix.Stat_t
	if unix.Stat(dir, &stat) == nil && stat.Nlink == 0 {
		return errors.New("it has been deleted on the node")
	}
	return nil
}

func (in *Installer) restore() (waiting, failure error) {
	if err := errors.Join(in.restoreProgram(), in.restoreCredentials()); err != nil {
		return nil, err
	}
	have, err := in.read()
	if err != nil {
		return nil, err
	}
	want, waiting := in.plan(have)
	return waiting, in.write(have, want)
}

// Remove undoes Run, which must have returned.
func (in *Installer) Remove() error {
	have, err := in.read()
	if err == nil {
		err = in.write(have, without(have))
	}
	if err != nil {
		return err
	}
	return errors.Join(os.RemoveAll(filepath.Join(in.BinDir, plugin.Name)), os.RemoveAll(filepath.Join(in.RunDir, plugin.CredentialsFile)))
}

func (in *Installer) read() (files, error) {
	entries, err := os.ReadDir(in.ConfDir)
	have := files{}
	for _, entry := range slices.DeleteFunc(entries, func(e fs.DirEntry) bool { return e.IsDir() || !isConfiguration(e.Name()) }) {
		if text, readErr := os.ReadFile(filepath.Join(in.ConfDir, entry.Name())); readErr == nil {
			have[entry.Name()] = text
		} else if !errors.Is(readErr, fs.ErrNotExist) {
			err = errors.Join(err, readErr)
		}
	}
	return have, err
}

func (in *Installer) write(have, want files) (err error) {
	for name, text := range want {
		if path := filepath.Join(in.ConfDir, name); !bytes.Equal(text, have[name]) {
			mode := fs.FileMode(0o600)
			if info, err := os.Stat(path); err == nil {
				mode = info.Mode().Perm()
			}
			err = errors.Join(err, atomicfile.Write(path, text, mode))
			in.Log.Info("CNI configuration written", "file", name)
		}
	}
	for name := range have {
		if _, wanted := want[name]; !wanted && err == nil {
			err = os.RemoveAll(filepath.Join(in.ConfDir, name))
		}
	}
	return err
}

func (in *Installer) restoreProgram() error {
	path := filepath.Join(in.BinDir, plugin.Name)
	if now, err := os.Stat(path); err == nil && in.copied != nil && os.SameFile(now, in.copied) &&
		now.Size() == in.copied.Size() && now.Mode() == in.copied.Mode() && now.ModTime().Equal(in.copied.ModTime()) {
		return nil
	}
	source, err := os.Open(in.Program)
	if err != nil {
		return err
	}
	defer source.Close()
	draft, err := os.OpenFile(path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o755)
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	_, err = io.Copy(draft, source)
	copied, statErr := draft.Stat()
	if err = errors.Join(err, statErr, draft.Sync(), draft.Close()); err == nil {
		err = os.Rename(draft.Name(), path)
	}
	if err != nil {
		return fmt.Errorf("copy the plugin to %s: %w", path, err)
	}
	in.copied = copied
	in.Log.Info("CNI plugin copied")
	return atomicfile.SyncDir(in.BinDir)
}

func (in *Installer) restoreCredentials() error {
	token, tokenErr := os.ReadFile(filepath.Join(in.AccountDir, "token"))
	root, rootErr := os.ReadFile(filepath.Join(in.AccountDir, "ca.crt"))
	want, err := json.Marshal(plugin.Credentials{Server: in.Server, Root: string(root), Token: string(bytes.TrimSpace(token))})
	if err = errors.Join(err, tokenErr, rootErr); err != nil {
		return fmt.Errorf("read the agent's service account: %w", err)
	}
	path := filepath.Join(in.RunDir, plugin.CredentialsFile)
	if have, _ := os.ReadFile(path); bytes.Equal(have, want) {
		return nil
	}
	return atomicfile.Write(path, want, 0o600)
}
