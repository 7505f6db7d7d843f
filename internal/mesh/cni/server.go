package cni

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"path/filepath"
	"sync"
	"time"

	"cluster.local/proa/internal/doorman"
	"cluster.local/proa/internal/mesh/cni/plugin"
	"cluster.local/proa/internal/mesh/socket"
	"cluster.local/proa/internal/panics"
)

const requestTimeout = 10 * time.Second

// Listen opens the plugin's socket, in place of any that an earlier agent left.
func Listen(runDir string) (net.Listener, error) {
	listener, err := socket.Listen("unix", filepath.Join(runDir, plugin.Socket))
	if err != nil {
		return nil, fmt.Errorf("listen for the CNI plugin: %w", err)
	}
	return listener, nil
}

// Serve answers the plugin until ctx ends, and then closes the listener.
func Serve(ctx context.Context, listener net.Listener, handle func(context.Context, plugin.Request) error) error {
	var answering sync.WaitGroup
	defer answering.Wait()
	defer context.AfterFunc(ctx, func() { listener.Close() })()
	for {
		conn, err := doorman.Accept(listener.Accept)
		if err != nil && ctx.Err() != nil {
			return nil
		} else if err != nil {
			return fmt.Errorf("accept the CNI plugin: %w", err)
		}
		answering.Go(func() {
			defer panics.Contain()
			defer conn.Close()
			var request plugin.Request
			var reply plugin.Reply
			_ = conn.SetReadDeadline(time.Now().Add(requestTimeout)) // If this fails, so does the read.
			err := json.NewDecoder(conn).Decode(&request)
			if err == nil {
				err = handle(ctx, request)
			}
			if err != nil {
				reply.Error = err.Error()
			}
			_ = json.NewEncoder(conn).Encode(reply) // Without it the plugin fails.
		})
	}
}
