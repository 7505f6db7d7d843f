package store

import (
	"context"
	"errors"
	"expvar"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"
	_ "unsafe" // for linkname

	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/etcdserver"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"k8s.io/apimachinery/pkg/util/wait"
)

//go:linkname watchResyncPeriod go.etcd.io/etcd/server/v3/storage/mvcc.watchResyncPeriod
var watchResyncPeriod time.Duration

//go:linkname watchBuffer go.etcd.io/etcd/server/v3/storage/mvcc.chanBufLen
var watchBuffer int

// etcd forces these globals on us.
var (
	setGlobals = sync.OnceFunc(func() {
		// A restart reads the last log segment whole, so a smaller one bounds the
		// time to recover.
		wal.SegmentSizeBytes = 8 << 20
		// At its 100 ms, the look for lagging watchers is half of an idle server's
		// CPU. The feed serves all but the watches that start far in the past.
		watchResyncPeriod = 500 * time.Millisecond
		// A watch that overflows this counts as lagging, and waits for that look. A
		// busy server can write etcd's 128 changes before the feed next gets a core.
		watchBuffer = 4096
	})
	// Members start one at a time, for the sake of raftStatus.
	starting sync.Mutex
)

// startLone starts a member that listens nowhere, and returns once it leads.
func startLone(ctx context.Context, dir string, log *slog.Logger) (*embed.Etcd, error) {
	cfg := memberConfig(dir)
	// It has nobody to send heartbeats to, and need not tick often.
	cfg.TickMs, cfg.ElectionMs = 2000, 10000
	return startMember(cfg, log, func(member *embed.Etcd) error { return campaign(ctx, member.Server, true) })
}

func memberConfig(dir string) *embed.Config {
	cfg := embed.NewConfig()
	cfg.Dir = dir
	cfg.ListenPeerUrls, cfg.ListenClientUrls = nil, nil
	// Durability comes from the log, which is synced on every write. These
	// only pace how the database file catches up with it.
	cfg.BackendBatchInterval, cfg.BackendBatchLimit = 5*time.Second, 200
	cfg.SnapshotCount, cfg.SnapshotCatchUpEntries = 2000, 100
	cfg.MaxTxnOps, cfg.QuotaBackendBytes = maxTransactionOps, 8<<30
	return cfg
}

// startMember starts a member, and stops it again unless ready returns nil.
func startMember(cfg *embed.Config, log *slog.Logger, ready func(*embed.Etcd) error) (*embed.Etcd, error) {
	starting.Lock()
	defer starting.Unlock()
	setGlobals()
	a := alarm{log: log, starting: make(chan error), started: make(chan struct{})}
	cfg.ZapLoggerBuilder = embed.NewZapLoggerBuilder(errorLogger(log).WithOptions(zap.WithFatalHook(a), zap.WithPanicHook(a)))
	var member *embed.Etcd
	err := a.survive(func() (err error) {
		if err := inspect(cfg.Dir); err != nil {
			return err
		}
		if member, err = embed.StartEtcd(cfg); err != nil {
			return blame(cfg.Dir, err)
		}
		if err = ready(member); err != nil {
			member.Server.HardStop()
			member.Close()
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return member, nil
}

// campaign returns once the member is part of a cluster that has a leader. One
// that may be alone, and is, is spared its election timeout by the message that a
// leader sends to its successor.
func campaign(ctx context.Context, server *etcdserver.EtcdServer, mayBeAlone bool) error {
	var status raft.Status
	// The message must wait until the log has been replayed, which no event
	// announces. Any sooner, raft ignores it, or panics on looking for entries
	// that etcd has just compacted.
	err := wait.PollUntilContextCancel(ctx, time.Millisecond, true, func(context.Context) (bool, error) {
		var ok bool
		if status, ok = raftStatus(); !ok || status.ID == raft.None {
			return false, errors.New("etcd stopped while replaying its log")
		}
		return status.Applied >= status.GetCommit(), nil
	})
	if err != nil {
		return err
	}
	if self := status.ID; mayBeAlone && len(status.Config.Voters.IDs()) == 1 {
		if err := server.Process(ctx, &raftpb.Message{Type: raftpb.MsgTimeoutNow.Enum(), From: &self, To: &self}); err != nil {
			return fmt.Errorf("start an election: %w", err)
		}
	}
	select {
	case <-server.ReadyNotify():
		return nil
	case <-server.StopNotify():
		return ErrRemoved // Nothing else makes a member stop itself.
	case <-ctx.Done():
		return ctx.Err()
	}
}

// raftStatus describes the member that this process started last. An expvar is
// the only place where etcd shows it.
func raftStatus() (raft.Status, bool) {
	status, ok := expvar.Get("raft.status").(expvar.Func).Value().(raft.Status)
	return status, ok
}

// errorLogger passes etcd's errors on, and drops its running commentary.
func errorLogger(log *slog.Logger) *zap.Logger {
	encoder := zapcore.NewConsoleEncoder(zapcore.EncoderConfig{MessageKey: "message", EncodeDuration: zapcore.StringDurationEncoder})
	return zap.New(zapcore.NewCore(encoder, zapcore.AddSync(logWriter{log}), zapcore.ErrorLevel))
}

type logWriter struct{ log *slog.Logger }

func (w logWriter) Write(line []byte) (int, error) {
	// A new member tries these too early, and succeeds soon after.
	detail := strings.TrimSpace(string(line))
	if !strings.HasPrefix(detail, "failed to update storage version") && !strings.HasPrefix(detail, "rejecting promote learner") {
		w.log.Error("etcd reported an error", "detail", detail)
	}
	return len(line), nil
}
