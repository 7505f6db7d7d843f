package api

import (
	"context"
	"log/slog"
	"slices"
	"strings"
)

// Quiet returns a logger for Kubernetes' libraries that leaves out their running
// commentary, and the errors that are the normal end of a stream.
func Quiet(log *slog.Logger) *slog.Logger { return slog.New(quiet{log.Handler()}) }

type quiet struct{ slog.Handler }

func (q quiet) Handle(ctx context.Context, record slog.Record) error {
	noise := []string{"Error on socket receive"}
	if record.Level < slog.LevelError {
		noise = []string{
			"Adding GroupVersion", "Starting ", "Running API Priority", "Shutting down ", "Waiting for caches", "Caches are synced", "Caches populated",
			"Skipping API ", "refreshing policies", "informer started for", "Update CurrentCL",
		}
	}
	if slices.ContainsFunc(noise, func(prefix string) bool { return strings.HasPrefix(record.Message, prefix) }) {
		return nil
	}
	return q.Handler.Handle(ctx, record)
}

func (q quiet) WithAttrs(attrs []slog.Attr) slog.Handler { return quiet{q.Handler.WithAttrs(attrs)} }

func (q quiet) WithGroup(name string) slog.Handler { return quiet{q.Handler.WithGroup(name)} }
