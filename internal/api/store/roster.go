package store

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net/netip"
	"slices"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"cluster.local/proa/internal/await"
)

const (
	// The servers of a shared store each have a record, and while they run a key
	// under an etcd lease. Renewing one of those writes nothing.
	serverRoot   = "/servers/"
	recordPrefix = serverRoot + "known/"
	livePrefix   = serverRoot + "live/"
	clusterKey   = "/cluster"

	leaseSeconds = 4
	renewEvery   = 500 * time.Millisecond
)

// A Server is one of those that share a store.
type Server struct {
	Name     string
	API      netip.AddrPort
	Peer     netip.AddrPort
	PodCIDRs []netip.Prefix

	Live  bool `json:"-"`
	Leads bool `json:"-"` // true of the one that has been live for longest
}

// A Roster is all servers, by name.
type Roster []Server

// Bind marks the store as one cluster's, and refuses a store that is another's.
func (s *Store) Bind(ctx context.Context, cluster string) error {
	result, err := s.client.KV.Txn(ctx).If(clientv3.Compare(clientv3.ModRevision(clusterKey), "=", 0)).
		Then(clientv3.OpPut(clusterKey, cluster)).Else(clientv3.OpGet(clusterKey)).Commit()
	if err == nil && !result.Succeeded && string(result.Responses[0].GetResponseRange().Kvs[0].Value) != cluster {
		return errors.New("this etcd holds a cluster that has other keys; join it with --server and --token")
	}
	return err
}

// Servers returns the roster, which is empty for a lone member.
func (s *Store) Servers(ctx context.Context) (roster Roster, err error) {
	found, err := s.client.KV.Get(ctx, serverRoot, clientv3.WithPrefix())
	if err != nil {
		return nil, fmt.Errorf("list the servers: %w", err)
	}
	leader, oldest := -1, int64(math.MaxInt64)
	for _, kv := range found.Kvs { // in the order of keys, and so records first
		if name, live := strings.CutPrefix(string(kv.Key), livePrefix); !live {
			roster = append(roster, Server{})
			if err := json.Unmarshal(kv.Value, &roster[len(roster)-1]); err != nil {
				return nil, fmt.Errorf("read %s: %w", kv.Key, err)
			}
		} else if i := slices.IndexFunc(roster, func(server Server) bool { return server.Name == name }); i >= 0 {
			if roster[i].Live = true; kv.CreateRevision < oldest {
				leader, oldest = i, kv.CreateRevision
			}
		}
	}
	if leader >= 0 {
		roster[leader].Leads = true
	}
	return roster, nil
}

func (s *Store) record(ctx context.Context, server Server) error {
	value, err := json.Marshal(server)
	if err == nil {
		_, err = s.client.Put(ctx, recordPrefix+server.Name, string(value))
	}
	return err
}

func (s *Store) forget(ctx context.Context, name string) error {
	_, err := s.client.KV.Txn(ctx).Then(clientv3.OpDelete(recordPrefix+name), clientv3.OpDelete(livePrefix+name)).Commit()
	return err
}

// Attend keeps a server live until ctx ends, and tells it the roster at each
// change. It is told nil before its lease can have run out, so that no two
// servers take themselves for the leader at once.
func (s *Store) Attend(ctx context.Context, self Server, log *slog.Logger, tell func(Roster)) error {
	for recorded := false; ; {
		var err error
		if !recorded {
			err = s.record(ctx, self)
		}
		if recorded = err == nil; recorded {
			err = s.attendOnce(ctx, self.Name, tell)
		}
		if errors.Is(err, ErrRemoved) {
			// Time for the answer to whoever asked this very server to remove it.
			await.Pause(ctx, 2*time.Second)
			return err
		}
		if ctx.Err() != nil {
			return nil
		}
		log.Warn("out of touch with the store", "error", err)
		await.Pause(ctx, renewEvery)
	}
}

func (s *Store) attendOnce(running context.Context, name string, tell func(Roster)) error {
	ctx, lose := context.WithCancelCause(running)
	defer lose(nil)
	lapse := time.AfterFunc(leaseSeconds*time.Second, func() { lose(errors.New("the lease was not renewed in time")) })
	defer lapse.Stop()
	lease, err := s.client.Grant(ctx, leaseSeconds)
	if err != nil {
		return err
	}
	defer func() {
		if tell(nil); running.Err() != nil { // A server that is stopped hands over at once.
			ctx, cancel := context.WithTimeout(context.WithoutCancel(running), renewEvery)
			defer cancel()
			_, _ = s.client.Revoke(ctx, lease.ID) // or else it runs out
		}
	}()
	if _, err := s.client.Put(ctx, livePrefix+name, "", clientv3.WithLease(lease.ID)); err != nil {
		return err
	}
	go s.renew(ctx, lease.ID, lapse)

	// The watch comes first, as etcd is slow to catch up one that starts behind.
	changes := s.client.Watch(ctx, serverRoot, clientv3.WithPrefix(), clientv3.WithCreatedNotify())
	for range changes {
		roster, err := s.Servers(ctx)
		for ; err != nil && await.Pause(ctx, retryPause); roster, err = s.Servers(ctx) {
		}
		if err != nil {
			break
		}
		switch i := slices.IndexFunc(roster, func(server Server) bool { return server.Name == name }); {
		case i < 0:
			return ErrRemoved
		case !roster[i].Live:
			return errors.New("the lease has run out")
		}
		tell(roster)
	}
	return context.Cause(ctx)
}

// renew puts the lapse off, counting from when each renewal was sent.
func (s *Store) renew(ctx context.Context, lease clientv3.LeaseID, lapse *time.Timer) {
	for wait := renewEvery; await.Pause(ctx, wait); {
		sent := time.Now()
		attempt, cancel := context.WithTimeout(ctx, 2*renewEvery)
		_, err := s.client.KeepAliveOnce(attempt, lease)
		cancel()
		if wait = retryPause; err == nil {
			wait = renewEvery
			lapse.Reset(leaseSeconds*time.Second - renewEvery/2 - time.Since(sent))
		}
	}
}
