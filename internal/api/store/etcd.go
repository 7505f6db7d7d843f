package store

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"

	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/etcdserver"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/raft/v3/raftpb"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// shrinkSegments sets the one etcd option that is a global. A restart reads
// the last log segment whole, so a smaller one bounds the time to recover.
var shrinkSegments = sync.OnceFunc(func() { wal.SegmentSizeBytes = 8 << 20 })

// startEtcd starts a member that listens nowhere, and returns once it leads.
func startEtcd(ctx context.Context, dir string, log *slog.Logger) (*embed.Etcd, error) {
	shrinkSegments()
	cfg := embed.NewConfig()
	cfg.Dir = dir
	cfg.ListenPeerUrls, cfg.ListenClientUrls = nil, nil
	cfg.ZapLoggerBuilder = embed.NewZapLoggerBuilder(errorLogger(log))
	// A lone member has nobody to send heartbeats to, and need not tick often.
	cfg.TickMs, cfg.ElectionMs = 2000, 10000
	// Durability comes from the log, which is synced on every write. These
	// only pace how the database file catches up with it.
	cfg.BackendBatchInterval, cfg.BackendBatchLimit = 5*time.Second, 200
	cfg.SnapshotCount, cfg.SnapshotCatchUpEntries = 2000, 100
	cfg.AutoCompactionMode, cfg.AutoCompactionRetention = embed.CompactorModePeriodic, "5m"
	cfg.MaxTxnOps = maxTransactionOps

	member, err := embed.StartEtcd(cfg)
	if err != nil {
		return nil, err
	}
	if err := campaign(ctx, member.Server); err != nil {
		member.Server.HardStop()
		member.Close()
		return nil, err
	}
	return member, nil
}

// campaign spares a lone member its election timeout, with the message that a
// leader sends to its successor. Raft ignores that message until the member
// list is applied, which no event announces, so it is repeated.
func campaign(ctx context.Context, server *etcdserver.EtcdServer) error {
	self := uint64(server.MemberID())
	again := time.NewTicker(time.Millisecond)
	defer again.Stop()
	for {
		if server.Lead() != self {
			takeOver := &raftpb.Message{Type: raftpb.MsgTimeoutNow.Enum(), From: &self, To: &self}
			if err := server.Process(ctx, takeOver); err != nil {
				return fmt.Errorf("start an election: %w", err)
			}
		}
		select {
		case <-server.ReadyNotify():
			return nil
		case <-server.StopNotify():
			return errors.New("etcd stopped while starting")
		case <-ctx.Done():
			return ctx.Err()
		case <-again.C:
		}
	}
}

// errorLogger passes etcd's errors on, and drops its running commentary.
func errorLogger(log *slog.Logger) *zap.Logger {
	encoder := zapcore.NewConsoleEncoder(zapcore.EncoderConfig{MessageKey: "message", EncodeDuration: zapcore.StringDurationEncoder})
	return zap.New(zapcore.NewCore(encoder, zapcore.AddSync(logWriter{log}), zapcore.ErrorLevel))
}

type logWriter struct{ log *slog.Logger }

func (w logWriter) Write(line []byte) (int, error) {
	w.log.Error("etcd reported an error", "detail", strings.TrimSpace(string(line)))
	return len(line), nil
}
