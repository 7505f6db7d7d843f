package launch

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"cluster.local/proa/internal/node/wire"
)

// Hook is what the OCI runtime specification calls a createContainer hook: a
// program of the host's that runs in the container's namespaces, with the root
// furnished but not yet entered.
type Hook struct {
	Path      string
	Args, Env []string
	Timeout   int // in seconds; zero for none
}

// enterAfterHooks is enter for a container with hooks. They need the host's mounts,
// which pivot drops, so the root is furnished under chroot. No descriptor of a host
// folder is open meanwhile: the way back is the mount namespace.
func (r *rootFS) enterAfterHooks(bundle string) error {
	state, err := r.describe(bundle)
	if err != nil {
		return err
	}
	mounts, err := unix.Open("/proc/thread-self/ns/mnt", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(mounts)
	if err := errors.Join(os.Chdir(r.dir), unix.Chroot(".")); err != nil {
		return err
	}
	if err := r.furnish(); err != nil {
		return err
	}
	if err := errors.Join(unix.Unshare(unix.CLONE_FS), unix.Setns(mounts, unix.CLONE_NEWNS)); err != nil {
		return fmt.Errorf("return to the host's root for the hooks: %w", err)
	}
	unix.Umask(0o022)
	for _, hook := range r.spec.Hooks {
		if err := hook.run(bundle, state); err != nil {
			return fmt.Errorf("hook %s: %w", hook.Path, err)
		}
	}
	unix.Umask(0)
	return pivot(r.dir)
}

// describe writes as much of an OCI bundle as tells hooks where the root is, and returns their input.
func (r *rootFS) describe(bundle string) ([]byte, error) {
	type root struct {
		Path string `json:"path"`
	}
	type document struct {
		Version string      `json:"ociVersion"`
		Root    *root       `json:"root,omitempty"`
		ID      string      `json:"id,omitempty"`
		Status  string      `json:"status,omitempty"`
		PID     json.Number `json:"pid,omitempty"`
		Bundle  string      `json:"bundle,omitempty"`
	}
	pid, err := os.Readlink("/proc/self") // as the host numbers it
	if err := errors.Join(err, wire.Save(path.Join(bundle, "config.json"), document{Version: "1.0.2", Root: &root{r.dir}})); err != nil {
		return nil, err
	}
	return json.Marshal(document{Version: "1.0.2", ID: path.Base(bundle), Status: "creating", PID: json.Number(pid), Bundle: bundle})
}

func (h Hook) run(bundle string, state []byte) error {
	var streams [2]int
	for i := range streams {
		fd, err := unix.MemfdCreate("hook", unix.MFD_CLOEXEC)
		if err != nil {
			return err
		}
		defer unix.Close(fd)
		streams[i] = fd
	}
	input, output := streams[0], streams[1]
	if _, err := unix.Pwrite(input, state, 0); err != nil {
		return err
	}
	if len(h.Args) == 0 {
		h.Args = []string{h.Path}
	}
	pid, err := syscall.ForkExec(h.Path, h.Args, &syscall.ProcAttr{Dir: bundle, Env: h.Env, Files: []uintptr{uintptr(input), uintptr(output), uintptr(output)}})
	if err != nil {
		return err
	}
	if h.Timeout > 0 {
		defer time.AfterFunc(time.Duration(h.Timeout)*time.Second, func() { _ = unix.Kill(pid, unix.SIGKILL) }).Stop()
	}
	code, err := reap(pid)
	if err != nil || code == 0 {
		return err
	}
	said := make([]byte, 1024)
	n, _ := unix.Pread(output, said, 0)
	return fmt.Errorf("exit code %d: %s", code, bytes.TrimSpace(said[:max(n, 0)]))
}
