// Package panics keeps a bug that one connection, pod or object has set off from
// ending the process. Each panic goes to the default logger, with its stack.
package panics

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
)

// ErrFault marks the error that a panic has become.
var ErrFault = errors.New("a fault in proa")

// Contain is deferred by work that can simply be dropped.
func Contain() {
	if reason := recover(); reason != nil {
		_ = report(reason)
	}
}

// Into is deferred by a function that should fail instead.
func Into(err *error) {
	if reason := recover(); reason != nil {
		*err = report(reason)
	}
}

// Catch returns f's error, or its panic as one.
func Catch(f func() error) (err error) {
	defer Into(&err)
	return f()
}

// Unary is an interceptor for gRPC, whose servers recover from nothing themselves.
func Unary[Info any, Handler ~func(context.Context, any) (any, error)](ctx context.Context, request any, _ Info, handle Handler) (_ any, err error) {
	defer Into(&err)
	return handle(ctx, request)
}

// Stream is Unary for streams.
func Stream[S, Info any, Handler ~func(any, S) error](server any, stream S, _ Info, handle Handler) (err error) {
	defer Into(&err)
	return handle(server, stream)
}

func report(reason any) error {
	slog.Error("recovered from a panic; please report it", "reason", reason, "stack", string(debug.Stack()))
	return fmt.Errorf("%w: %v", ErrFault, reason)
}
