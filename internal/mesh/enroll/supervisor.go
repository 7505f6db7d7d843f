package enroll

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"cluster.local/proa/internal/daemon"
	"cluster.local/proa/internal/mesh/route"
	"cluster.local/proa/internal/mesh/zds"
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
func (s *supervisor) run(ctx context.Context, handover *zds.Server) {
	if !await(ctx, handover.Listening()) || !await(ctx, s.needed) {
		return
	}
	for {
		began := time.Now()
		err := s.outlive(ctx, handover.Greeted())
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

// outlive finds or starts a proxy of this program, which takes over from one of
// any other. It returns when that and its successors are gone, or ctx ends.
func (s *supervisor) outlive(ctx context.Context, greeted <-chan struct{}) error {
	pid, err := s.current()
	if err == nil && pid == 0 {
		pid, err = s.start()
	}
	for err == nil {
		waiting, cancel := context.WithCancel(ctx)
		exit := make(chan error, 1)
		go func(pid int) { exit <- awaitExit(waiting, pid) }(pid)
		exited := false
		select {
		case err = <-exit:
			exited = true
		case <-greeted:
		}
		cancel()
		if holder, _ := s.current(); holder != 0 {
			pid = holder
		} else if exited {
			break
		}
	}
	return err
}

// current returns the proxy that has the role, or 0 if none of this program has.
func (s *supervisor) current() (int, error) {
	pid, err := daemon.Find(s.cfg.RunDir, proxyRole)
	if err != nil || pid == 0 {
		return 0, err
	}
	ours, err := os.Stat("/proc/self/exe")
	if err != nil {
		return 0, err
	}
	if its, err := os.Stat(fmt.Sprintf("/proc/%d/exe", pid)); err != nil || !os.SameFile(ours, its) {
		return 0, nil
	}
	return pid, nil
}

func (s *supervisor) start() (pid int, err error) {
	dns, _ := s.cfg.DNS.MarshalText() // cannot fail
	cmd := daemon.Command(proxyRole, "--node", s.cfg.NodeName, "--run-dir", s.cfg.RunDir, "--log-dir", s.cfg.LogDir,
		"--dns", string(dns), "--metrics", netip.AddrPortFrom(s.cfg.ProbeSource, route.MetricsPort).String())
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	pid = cmd.Process.Pid
	s.log.Info("mesh proxy started", "pid", pid)
	go func() { _ = cmd.Wait() }() // it must not become a zombie
	return pid, nil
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
