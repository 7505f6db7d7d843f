package server

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"cluster.local/proa/internal/api"
	"cluster.local/proa/internal/api/store"
	"cluster.local/proa/internal/await"
	"cluster.local/proa/internal/join"
	"cluster.local/proa/internal/snapshot"
)

// The folders of a server's data directory for its store, and for its scheduled snapshots.
const (
	StoreDir    = "etcd"
	SnapshotDir = "snapshots"
)

// scheduledName is a time's layout.
const scheduledName = "scheduled-20060102-150405" + snapshot.Suffix

// OwnFiles are what a server needs in its data directory, beside its store. The state comes last.
var OwnFiles = []string{"pki", api.TokenKeyFile, api.FrontProxyFile, "config", "config.yaml", join.KeyFile, join.StateFile}

// A Schedule says when a server saves its store.
type Schedule struct {
	Every time.Duration
	Keep  uint
}

// SaveStore makes a snapshot of a server's objects and keys.
func SaveStore(ctx context.Context, path, name, dataDir string, export func(context.Context, io.Writer) error) error {
	return snapshot.Save(ctx, path, snapshot.Store, name, func(w *snapshot.Writer) error {
		err := w.AddObjects(export)
		for _, file := range OwnFiles {
			err = errors.Join(err, w.Add(dataDir, file))
		}
		return err
	})
}

// BuildStore turns the objects of an extracted snapshot into a store, in a new folder.
func BuildStore(ctx context.Context, extracted, dir string) error {
	objects, err := os.Open(filepath.Join(extracted, snapshot.ObjectsFile))
	if err != nil {
		return err
	}
	defer objects.Close()
	return store.Import(ctx, dir, objects, slog.New(slog.DiscardHandler))
}

// frontForSnapshots is all the door that an API-only server has.
func (w *wiring) frontForSnapshots(api http.Handler) http.Handler {
	export := w.forAdministrators(w.exportStore)
	return http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost && r.URL.Path == join.ExportPath {
			export(rw, r)
		} else {
			api.ServeHTTP(rw, r)
		}
	})
}

func (w *wiring) exportStore(rw http.ResponseWriter, r *http.Request) {
	if err := w.api.Store().Export(r.Context(), rw); err != nil {
		w.Log.Warn("store not exported", "err", err)
		panic(http.ErrAbortHandler) // so that a part is not taken for the whole
	}
}

func (w *wiring) wireSnapshots() {
	if w.Snapshots.Every <= 0 {
		return
	}
	w.Add("snapshots", func(ctx context.Context) error {
		if !await.AllClosed(ctx, w.api.Ready()) {
			return nil
		}
		dir := filepath.Join(w.Node.DataDir, SnapshotDir)
		// A server that restarts often must not put it off for ever, nor one that was long away take it at once.
		wait := w.Snapshots.Every
		if earlier := scheduled(dir); len(earlier) > 0 {
			if last, err := time.Parse(scheduledName, filepath.Base(earlier[len(earlier)-1])); err == nil {
				wait = min(wait, max(time.Until(last.Add(wait)), time.Minute))
			}
		}
		for ; await.Pause(ctx, wait); wait = w.Snapshots.Every {
			if err := w.saveScheduled(ctx, dir); err != nil && ctx.Err() == nil {
				w.Log.Error("scheduled snapshot not saved", "err", err)
			}
		}
		return nil
	})
}

// scheduled returns paths, oldest first.
func scheduled(dir string) (paths []string) {
	entries, _ := os.ReadDir(dir) // There may be none yet.
	for _, entry := range entries {
		if _, err := time.Parse(scheduledName, entry.Name()); err == nil {
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
	}
	return paths
}

func (w *wiring) saveScheduled(ctx context.Context, dir string) error {
	err := os.MkdirAll(dir, 0o700)
	if err == nil {
		err = SaveStore(ctx, filepath.Join(dir, time.Now().UTC().Format(scheduledName)), w.Node.Name, w.Node.DataDir, w.api.Store().Export)
	}
	for all := scheduled(dir); err == nil && w.Snapshots.Keep > 0 && uint(len(all)) > w.Snapshots.Keep; all = all[1:] {
		err = os.Remove(all[0])
	}
	return err
}
