package store

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"cluster.local/proa/internal/disk"
)

func damaged(err error) error {
	return fmt.Errorf("it is damaged: %w; `proa snapshot restore` replaces it, and one server of several can join anew", err)
}

// inspect reads a member's files, and refuses those over which etcd would crash,
// or would start as if the lost writes had never been.
func inspect(dir string) error {
	logDir, database := filepath.Join(dir, "member", "wal"), filepath.Join(dir, "member", "snap", "db")
	segments, _ := fs.Glob(os.DirFS(logDir), "*.wal") // The pattern is sound.
	if info, err := os.Stat(database); err != nil || info.Size() == 0 {
		if len(segments) > 0 {
			return damaged(errors.New("its database is missing or empty"))
		}
		return nil
	}
	applied, err := appliedIndex(database)
	switch {
	case errors.Is(err, bolterrors.ErrTimeout):
		return errors.New("another process has it open; stop that one")
	case err != nil:
		return damaged(fmt.Errorf("its database: %w", err))
	case applied == 0: // Its first start was cut short.
		return nil
	case len(segments) == 0:
		return damaged(errors.New("its log is missing"))
	}
	// The last segment has its full size from the start, unless a crash has just been mended.
	if info, err := os.Stat(filepath.Join(logDir, slices.Max(segments))); err == nil && info.Size() == wal.SegmentSizeBytes {
		return nil
	}
	if logged, err := lastIndex(logDir); err != nil {
		return damaged(fmt.Errorf("its log: %w", err))
	} else if logged < applied {
		return damaged(fmt.Errorf("its log is cut short, at entry %d of at least %d", logged, applied))
	}
	return nil
}

// blame tells whether a start failed for damage within the log, which is too long to be read twice at every start.
func blame(dir string, err error) error {
	if logDir := filepath.Join(dir, "member", "wal"); wal.Exist(logDir) {
		if _, unreadable := lastIndex(logDir); unreadable != nil {
			return damaged(fmt.Errorf("its log: %w", unreadable))
		}
	}
	return err
}

// appliedIndex returns the last entry of the log that a database reflects.
func appliedIndex(path string) (index uint64, err error) {
	db, err := bolt.Open(path, 0, &bolt.Options{ReadOnly: true, Timeout: time.Second})
	if err != nil {
		return 0, err
	}
	defer db.Close()
	info, err := os.Stat(path)
	if err != nil {
		return 0, err
	}
	err = db.View(func(tx *bolt.Tx) error {
		if info.Size() < tx.Size() {
			return fmt.Errorf("cut short, at %d bytes of %d", info.Size(), tx.Size())
		}
		if meta := tx.Bucket(schema.Meta.Name()); meta != nil && len(meta.Get(schema.MetaConsistentIndexKeyName)) == 8 {
			index = binary.BigEndian.Uint64(meta.Get(schema.MetaConsistentIndexKeyName))
		}
		return nil
	})
	return index, err
}

func lastIndex(logDir string) (uint64, error) {
	snapshots, err := wal.ValidSnapshotEntries(zap.NewNop(), logDir)
	if err != nil || len(snapshots) == 0 {
		return 0, err
	}
	from := snapshots[len(snapshots)-1]
	log, err := wal.OpenForRead(zap.NewNop(), logDir, from)
	if err != nil {
		return 0, err
	}
	defer log.Close()
	_, _, entries, err := log.ReadAll()
	if len(entries) == 0 {
		return from.GetIndex(), err
	}
	return entries[len(entries)-1].GetIndex(), err
}

// An alarm stands in for the exit or the panic with which etcd answers a failed
// read or write. The goroutine that set it off never goes on.
type alarm struct {
	log      *slog.Logger
	starting chan error    // takes the failure while the member starts
	started  chan struct{} // closed once it has
}

// OnWrite implements zapcore.CheckWriteHook.
func (a alarm) OnWrite(entry *zapcore.CheckedEntry, fields []zapcore.Field) {
	err := errors.New(entry.Message)
	for _, field := range fields {
		if cause, ok := field.Interface.(error); ok {
			err = fmt.Errorf("%w: %w", err, cause)
		}
	}
	select {
	case a.starting <- err:
		select {}
	case <-a.started:
	}
	if disk.Refused(err) { // To the log this is a crash, which loses nothing that was acknowledged.
		a.log.Error("restarting, since the store could not write", "error", err)
		err = errors.Join(err, disk.RestartForRoom())
	}
	panic(err)
}

// survive runs a member's start, and returns whatever would have ended the process.
func (a alarm) survive(start func() error) error {
	ended := make(chan error, 1)
	go func() {
		defer func() {
			if reason := recover(); reason != nil {
				a.log.Error("the store did not start", "stack", string(debug.Stack()))
				ended <- damaged(fmt.Errorf("%v", reason))
			}
		}()
		debug.SetPanicOnFault(true) // The database is mapped into memory.
		ended <- start()
	}()
	select {
	case err := <-ended:
		if err == nil {
			close(a.started)
		}
		return err
	case err := <-a.starting:
		if disk.Refused(err) {
			return err
		}
		return damaged(err)
	}
}
