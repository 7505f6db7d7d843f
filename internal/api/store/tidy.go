package store

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"cluster.local/proa/internal/await"
)

const (
	// history is the least time for which old revisions are kept.
	history = 5 * time.Minute
	// A member's file is rewritten once more than this, and more than half of it, is free.
	minWaste = 64 << 20
)

// keepTidy bounds the store until ctx ends. Every server runs it, each at times
// of its own, so that members seldom pause together.
func (s *Store) keepTidy(ctx context.Context, log *slog.Logger) {
	for old := int64(0); await.Pause(ctx, history+rand.N(time.Minute)); {
		now, err := s.tidy(ctx, old, minWaste)
		if old = max(old, now); err != nil && ctx.Err() == nil {
			log.Warn("store not compacted", "error", err)
		}
	}
}

// tidy drops the revisions before old, gives back the room that they took, and
// returns the present revision.
func (s *Store) tidy(ctx context.Context, old, minWaste int64) (now int64, err error) {
	ctx, cancel := context.WithTimeout(ctx, history)
	defer cancel()
	if old > 0 {
		if _, err := s.client.Compact(ctx, old, clientv3.WithCompactPhysical()); err != nil && !errors.Is(rpctypes.Error(err), rpctypes.ErrCompacted) {
			return 0, err
		}
	}
	endpoints := []string{"embedded"}
	if s.member == nil {
		endpoints = s.client.Endpoints()
	} else {
		s.member.Server.Backend().ForceCommit() // Freed pages count from the next commit.
	}
	for _, endpoint := range endpoints {
		status, statusErr := s.client.Status(ctx, endpoint)
		if statusErr != nil {
			err = errors.Join(err, statusErr)
			continue
		}
		now = max(now, status.Header.Revision)
		if free := status.DbSize - status.DbSizeInUse; free > minWaste && free > status.DbSizeInUse {
			err = errors.Join(err, s.defragment(ctx, endpoint, status.Header.MemberId))
		}
	}
	return now, err
}

// defragment also lets a member that had run out of room take writes again.
func (s *Store) defragment(ctx context.Context, endpoint string, member uint64) (err error) {
	if s.member != nil {
		err = s.member.Server.Defragment() // The in-process client panics at this.
	} else {
		_, err = s.client.Defragment(ctx, endpoint)
	}
	if err != nil {
		return err
	}
	_, err = s.client.AlarmDisarm(ctx, &clientv3.AlarmMember{MemberID: member, Alarm: etcdserverpb.AlarmType_NOSPACE})
	return err
}

// makeRoom compacts at once a member that ran out of room before it last stopped,
// since the server cannot start without writing.
func (s *Store) makeRoom(ctx context.Context, revision int64) error {
	if s.member == nil || len(s.member.Server.Alarms()) == 0 {
		return nil
	}
	if _, err := s.tidy(ctx, revision, minWaste); err != nil {
		return err
	}
	return s.defragment(ctx, "", uint64(s.member.Server.MemberID()))
}
