package enroll

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"cluster.local/proa/internal/daemon"
)

const (
	proxyRole = "proxy"
	// restartInterval is the least time between two starts of the proxy.
	restartInterval = 500 * time.Millisecond
)

// supervisor keeps the proxy running, from the moment that it is first needed.
type supervisor struct {
	cfg    Config
	need   func()
	needed chan struct{}
	log    *slog.Logger
}

func newSupervisor(cfg Config, log *slog.Logger) *supervisor {
	needed := make(chan struct{})
	return &supervisor{cfg: cfg, need: sync.OnceFunc(func() { close(needed) }), needed: needed, log: log}
}

// run starts no proxy before it has a socket to connect to.
func (s *supervisor) run(ctx context.Context, listening <-chan struct{}) {
	if !await(ctx, listening) || !await(ctx, s.needed) {
		return
	}
	for {
		began := time.Now()
		err := s.outlive(ctx)
		if ctx.Err() != nil {
			return
		}
		s.log.Warn("the mesh proxy is gone; see proxy.log", "dir", s.cfg.LogDir, "err", err)
		if !await(ctx, time.After(restartInterval-time.Since(began))) {
			return
		}
	}
}

func await[T any](ctx context.Context, event <-chan T) bool {
	select {
	case <-event:
		return true
	case <-ctx.Done():
		return false
	}
}

// outlive finds or starts the proxy, and returns when it or ctx ends.
func (s *supervisor) outlive(ctx context.Context) error {
	pid, err := daemon.Find(s.cfg.RunDir, proxyRole)
	if err != nil {
		return err
	}
	if pid != 0 {
		return awaitExit(ctx, pid)
	}
	cmd := daemon.Command(proxyRole, "--node", s.cfg.NodeName, "--run-dir", s.cfg.RunDir, "--log-dir", s.cfg.LogDir)
	if err := cmd.Start(); err != nil {
		return err
	}
	s.log.Info("mesh proxy started", "pid", cmd.Process.Pid)
	if err := awaitExit(ctx, cmd.Process.Pid); err != nil {
		go func() { _ = cmd.Wait() }() // it lives on, and must not become a zombie
		return err
	}
	return cmd.Wait()
}

// awaitExit waits for any process, not only a child, without holding a thread.
func awaitExit(ctx context.Context, pid int) error {
	fd, err := unix.PidfdOpen(pid, unix.PIDFD_NONBLOCK)
	if errors.Is(err, unix.ESRCH) {
		return nil
	} else if err != nil {
		return err
	}
	pidfd := os.NewFile(uintptr(fd), "pidfd")
	defer pidfd.Close()
	defer context.AfterFunc(ctx, func() { pidfd.Close() })()
	raw, err := pidfd.SyscallConn()
	if err != nil {
		return err
	}
	return raw.Read(func(fd uintptr) (exited bool) {
		for {
			ready, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
			if !errors.Is(err, unix.EINTR) {
				return ready > 0
			}
		}
	})
}
