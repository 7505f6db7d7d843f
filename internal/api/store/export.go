package store

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3client"
	"go.etcd.io/etcd/server/v3/storage/backend"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.uber.org/zap"
	"google.golang.org/protobuf/encoding/protodelim"
)

const (
	exportPage  = 200
	importBytes = 512 << 10 // in one transaction, unless one value is larger
	// maxWriteRate is more revisions than any store makes in a second.
	maxWriteRate = 100_000
)

// ownKeys say where the servers are. A restored cluster must not look for them there.
var ownKeys = []string{objectRoot + "/endpoints/default/kubernetes", objectRoot + "/endpointslices.discovery.k8s.io/default/kubernetes"}

// Export writes the store as it was at one moment: each key and value as etcd's
// KeyValue after its length, and last one without a key that has the revision.
// What expires by itself, as events do, is left out.
func (s *Store) Export(ctx context.Context, w io.Writer) error {
	out := bufio.NewWriterSize(w, 64<<10)
	var revision int64
	for from, more := "/", true; more; {
		page, err := s.client.KV.Get(ctx, from, clientv3.WithRange("0"), clientv3.WithLimit(exportPage), clientv3.WithRev(revision))
		if err != nil {
			return fmt.Errorf("read the store: %w", err)
		}
		if more = page.More; revision == 0 {
			revision = page.Header.Revision
		}
		for _, kv := range page.Kvs {
			key := string(kv.Key)
			if from = key + "\x00"; kv.Lease != 0 || strings.HasPrefix(key, serverRoot) || slices.Contains(ownKeys, key) {
				continue
			}
			if _, err := protodelim.MarshalTo(out, &mvccpb.KeyValue{Key: kv.Key, Value: kv.Value}); err != nil {
				return err
			}
		}
	}
	_, err := protodelim.MarshalTo(out, &mvccpb.KeyValue{ModRevision: revision})
	return errors.Join(err, out.Flush())
}

// Import makes a lone member in a new folder, from what Export wrote. Its revisions
// begin above any that the cluster can have had, so every watcher must list again.
func Import(ctx context.Context, dir string, r io.Reader, log *slog.Logger) error {
	member, err := startLone(ctx, dir, log)
	if err != nil {
		return err
	}
	last, err := load(ctx, v3client.New(member.Server), bufio.NewReader(r))
	last = max(last, member.Server.KV().Rev())
	// A write that is only in the log would be made again, at a revision that is then long gone.
	member.Server.Backend().ForceCommit()
	if member.Close(); err != nil {
		return fmt.Errorf("load the snapshot's objects: %w", err)
	}
	file := backend.NewDefaultBackend(zap.NewNop(), filepath.Join(dir, "member", "snap", "db"))
	tx := file.BatchTx()
	tx.LockOutsideApply()
	mvcc.UnsafeSetFinishedCompact(tx, max(time.Now().Unix()*maxWriteRate, last+1e9))
	tx.Unlock()
	return file.Close()
}

func load(ctx context.Context, client *clientv3.Client, r *bufio.Reader) (revision int64, err error) {
	defer client.Close()
	var batch []clientv3.Op
	for size := 0; ; {
		kv := &mvccpb.KeyValue{}
		if err := protodelim.UnmarshalFrom(r, kv); err != nil {
			return 0, err
		}
		if size += len(kv.Value); len(batch) > 0 && (len(kv.Key) == 0 || size > importBytes || len(batch) == maxTransactionOps) {
			if _, err := client.Txn(ctx).Then(batch...).Commit(); err != nil {
				return 0, err
			}
			batch, size = nil, len(kv.Value)
		}
		if len(kv.Key) == 0 {
			return kv.ModRevision, nil
		}
		batch = append(batch, clientv3.OpPut(string(kv.Key), string(kv.Value)))
	}
}
