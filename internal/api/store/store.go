// Package store keeps the API's objects in etcd, which is embedded by default.
//
// A write is synced to disk before it is acknowledged. Reads go to etcd, so
// all are consistent and no kind has a cache. Watches share one etcd watch, the
// feed. A claim, such as a cluster IP, is written in the same transaction as
// the object that holds it, so no crash can give it out twice or strand it.
package store

import (
	"context"
	"fmt"
	"log/slog"
	"path"
	"strings"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/kubernetes"
	"go.etcd.io/etcd/server/v3/embed"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/storage/value"
)

// An object's key is /registry/RESOURCE.GROUP[/NAMESPACE]/NAME.
const objectRoot = "/registry"

// A Store is a running etcd member and the watches on it.
type Store struct {
	member *embed.Etcd // nil with an external etcd
	shared bool
	log    *slog.Logger
	client *kubernetes.Client
	usage  *Usage

	transformers func(schema.GroupResource) value.Transformer // nil without encryption

	feed    *feed
	changes clientv3.WatchChan
}

// Open starts the store, and reports to usage which resources hold objects.
func Open(ctx context.Context, config Config, usage *Usage, log *slog.Logger) (*Store, error) {
	etcd, member, err := config.connect(ctx, log)
	if err != nil {
		return nil, fmt.Errorf("start the store %s: %w", config, err)
	}
	client := &kubernetes.Client{Client: etcd}
	client.Kubernetes = claimingClient{Interface: client, kv: client.KV}
	if member != nil {
		client.Kubernetes = &roomyClient{Interface: client.Kubernetes, member: member.Server, log: log}
	}
	s := &Store{member: member, shared: config.shared(), log: log, client: client, usage: usage}

	stored, err := client.KV.Get(ctx, objectRoot+"/", clientv3.WithPrefix(), clientv3.WithKeysOnly())
	if err == nil {
		err = s.makeRoom(ctx, stored.Header.Revision)
	}
	if err != nil {
		s.Close()
		return nil, fmt.Errorf("read the store %s: %w", config, err)
	}
	for _, kv := range stored.Kvs {
		usage.mark(schema.ParseGroupResource(resourceOf(string(kv.Key))))
	}
	s.feed = newFeed(client.Client, usage, stored.Header.Revision)
	if s.changes = s.feed.follow(); !s.shared {
		client.KV = loneKV{client.KV, s.feed}
	}
	return s, nil
}

// Run delivers changes to watchers until ctx ends or etcd fails.
func (s *Store) Run(ctx context.Context) error {
	var tidying sync.WaitGroup
	defer tidying.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	tidying.Go(func() { s.keepTidy(ctx, s.log) })
	if s.member == nil {
		return s.feed.run(ctx, s.changes, nil)
	}
	return s.feed.run(ctx, s.changes, s.member.Server.StopNotify())
}

// Close stops etcd.
func (s *Store) Close() {
	_ = s.client.Close() // An in-process client only reports its own cancellation.
	if s.member != nil {
		// A leader hands over first, which takes long if the others are stopping too.
		defer time.AfterFunc(time.Second/2, s.member.Server.HardStop).Stop()
		s.member.Close()
	}
}

// Check reports whether the store answers a consistent read.
func (s *Store) Check(ctx context.Context) error {
	_, err := s.client.KV.Get(ctx, objectRoot)
	return err
}

func objectKey(resource schema.GroupResource, namespace, name string) string {
	return path.Join(objectRoot, resource.String(), namespace, name)
}

// resourceOf returns the RESOURCE.GROUP element of an object's key.
func resourceOf(key string) string {
	resource, _, _ := strings.Cut(strings.TrimPrefix(key, objectRoot+"/"), "/")
	return resource
}
