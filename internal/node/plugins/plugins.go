// Package plugins finds the drivers that announce themselves with a socket in
// the node's plugins_registry folder, and hands each to the handler of its type.
//
// A plugin is registered for as long as its socket is there. One that is refused,
// or does not answer, is asked again. Sockets outlive the agent, so a new agent
// registers every plugin anew.
package plugins

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/fsnotify/fsnotify"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"cluster.local/proa/internal/await"
)

const (
	patience   = 30 * time.Second // for one attempt to register
	firstRetry = 20 * time.Millisecond
	lastRetry  = 30 * time.Second
)

// A Plugin is a driver that has announced itself.
type Plugin struct {
	Name     string
	Versions []string
	// Conn leads to the driver's own service. It is closed once the plugin has gone.
	Conn *grpc.ClientConn
}

// A Handler takes a plugin or refuses it; ctx bounds only that. gone is called when
// the plugin's socket goes, and not when the agent stops. During an upgrade two
// plugins may have one name, and the older may go after the newer has come.
type Handler func(ctx context.Context, plugin Plugin) (gone func(), err error)

// A Registry watches one folder.
type Registry struct {
	Dir      string
	Handlers map[string]Handler // by type, such as registration.CSIPlugin
	Log      *slog.Logger
}

// A socket is told from a later one of its name by its inode and its age.
type socket struct {
	path  string
	inode uint64
	made  unix.Timespec
}

// Run registers plugins until ctx is cancelled.
func (r *Registry) Run(ctx context.Context) error {
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		return fmt.Errorf("watch %s: %w; raise the sysctl fs.inotify.max_user_instances", r.Dir, err)
	}
	defer watcher.Close()
	var serving sync.WaitGroup
	defer serving.Wait()
	known := map[socket]func(){} // each with what ends it
	for {
		if err := os.MkdirAll(r.Dir, 0o750); err != nil {
			return err
		}
		found := r.scan(watcher)
		for s, end := range known {
			if !found[s] {
				end()
				delete(known, s)
			}
		}
		for s := range found {
			if known[s] == nil {
				present, end := context.WithCancel(ctx)
				known[s] = end
				serving.Go(func() { r.serve(ctx, present, s.path) })
			}
		}
		select {
		case <-watcher.Events:
		case err := <-watcher.Errors:
			r.Log.Warn("changes of plugins missed", "error", err) // which the scan makes up for
		case <-ctx.Done():
			return nil
		}
	}
}

// scan lists the sockets, and watches each folder before it reads it.
func (r *Registry) scan(watcher *fsnotify.Watcher) map[socket]bool {
	found := map[socket]bool{}
	_ = filepath.WalkDir(r.Dir, func(path string, entry fs.DirEntry, err error) error { // what has just gone is passed over
		var info unix.Stat_t
		switch {
		case err != nil:
		case strings.HasPrefix(entry.Name(), "."):
			if entry.IsDir() {
				return fs.SkipDir
			}
		case entry.IsDir():
			if err := watcher.Add(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
				r.Log.Warn("plugin folder not watched", "path", path, "error", err)
			}
		case entry.Type() == fs.ModeSocket && unix.Stat(path, &info) == nil:
			found[socket{path, info.Ino, info.Mtim}] = true
		}
		return nil
	})
	return found
}

// serve keeps a plugin registered while it is present.
func (r *Registry) serve(agent, present context.Context, path string) {
	complained := ""
	for wait := firstRetry; present.Err() == nil; wait = min(2*wait, lastRetry) {
		plugin, gone, err := r.register(present, path)
		if err == nil {
			r.Log.Info("plugin registered", "plugin", plugin.Name)
			<-present.Done()
			if agent.Err() == nil {
				gone()
			}
			plugin.Conn.Close()
			return
		}
		if present.Err() == nil && err.Error() != complained {
			complained = err.Error()
			r.Log.Warn("plugin not registered", "socket", path, "error", err)
		}
		await.Pause(present, wait)
	}
}

func (r *Registry) register(ctx context.Context, path string) (plugin Plugin, gone func(), err error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	conn, err := dial(path)
	if err != nil {
		return plugin, nil, err
	}
	defer conn.Close()
	registrar := registration.NewRegistrationClient(conn)
	info, err := registrar.GetInfo(ctx, &registration.InfoRequest{}, grpc.WaitForReady(true))
	if err != nil {
		return plugin, nil, err
	}
	plugin = Plugin{Name: info.Name, Versions: info.SupportedVersions}
	if plugin.Conn, err = dial(cmp.Or(info.Endpoint, path)); err != nil {
		return plugin, nil, err
	}
	if handler := r.Handlers[info.Type]; handler == nil {
		err = fmt.Errorf("the node takes no plugin of the type %q", info.Type)
	} else {
		gone, err = handler(ctx, plugin)
	}
	verdict := &registration.RegistrationStatus{PluginRegistered: err == nil}
	if err != nil {
		verdict.Error = err.Error()
		plugin.Conn.Close()
	}
	_, _ = registrar.NotifyRegistrationStatus(ctx, verdict) // it stands whether or not the plugin hears it
	return plugin, gone, err
}

// dial returns a connection that soon finds a driver again after its restart.
func dial(path string) (*grpc.ClientConn, error) {
	return grpc.NewClient("unix:"+strings.TrimPrefix(path, "unix://"), grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithAuthority("localhost"), grpc.WithConnectParams(grpc.ConnectParams{
			Backoff: backoff.Config{BaseDelay: firstRetry, Multiplier: 1.6, MaxDelay: time.Second}, MinConnectTimeout: patience,
		}))
}
