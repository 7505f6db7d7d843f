package store

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/kubernetes"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/storage"
)

// A claim's key is this prefix and its name; its value is its holder's key.
const claimPrefix = "/claims/"

// Claimed reports whether some object holds the claim.
func (s *Store) Claimed(ctx context.Context, claim string) (bool, error) {
	found, err := s.client.KV.Get(ctx, claimPrefix+claim, clientv3.WithCountOnly())
	if err != nil {
		return false, fmt.Errorf("look up %s: %w", claim, err)
	}
	return found.Count > 0, nil
}

// A claimChange is what an object holds on either side of a write. It travels
// by context from claimingResource, which sees objects, through the library's
// storage to claimingClient, which sees transactions.
type claimChange struct{ before, after []string }

type claimChangeKey struct{}

type claimingResource struct {
	storage.Interface
	claims func(runtime.Object) []string
}

func (r claimingResource) Create(ctx context.Context, key string, obj, out runtime.Object, ttl uint64) error {
	ctx = context.WithValue(ctx, claimChangeKey{}, &claimChange{after: r.claims(obj)})
	return r.Interface.Create(ctx, key, obj, out, ttl)
}

func (r claimingResource) GuaranteedUpdate(ctx context.Context, key string, out runtime.Object, mayCreate bool,
	preconditions *storage.Preconditions, update storage.UpdateFunc, cached runtime.Object,
) error {
	change := &claimChange{}
	noteClaims := func(old runtime.Object, meta storage.ResponseMeta) (runtime.Object, *uint64, error) {
		change.before = r.claims(old)
		obj, ttl, err := update(old, meta)
		if err == nil {
			change.after = r.claims(obj)
		}
		return obj, ttl, err
	}
	return r.Interface.GuaranteedUpdate(context.WithValue(ctx, claimChangeKey{}, change), key, out, mayCreate, preconditions, noteClaims, cached)
}

func (r claimingResource) Delete(ctx context.Context, key string, out runtime.Object, preconditions *storage.Preconditions,
	validate storage.ValidateObjectFunc, cached runtime.Object, opts storage.DeleteOptions,
) error {
	change := &claimChange{}
	noteClaims := func(ctx context.Context, old runtime.Object) error {
		change.before = r.claims(old)
		return validate(ctx, old)
	}
	return r.Interface.Delete(context.WithValue(ctx, claimChangeKey{}, change), key, out, preconditions, noteClaims, cached, opts)
}

type claimingClient struct {
	kubernetes.Interface
	kv clientv3.KV
}

func (c claimingClient) OptimisticPut(ctx context.Context, key string, value []byte, revision int64, opts kubernetes.PutOptions) (kubernetes.PutResponse, error) {
	change, ok := ctx.Value(claimChangeKey{}).(*claimChange)
	if !ok {
		return c.Interface.OptimisticPut(ctx, key, value, revision, opts)
	}
	return c.commit(ctx, key, revision, clientv3.OpPut(key, string(value), clientv3.WithLease(opts.LeaseID)), change)
}

func (c claimingClient) OptimisticDelete(ctx context.Context, key string, revision int64, opts kubernetes.DeleteOptions) (kubernetes.DeleteResponse, error) {
	change, ok := ctx.Value(claimChangeKey{}).(*claimChange)
	if !ok {
		return c.Interface.OptimisticDelete(ctx, key, revision, opts)
	}
	result, err := c.commit(ctx, key, revision, clientv3.OpDelete(key), change)
	return kubernetes.DeleteResponse(result), err
}

// commit applies the write and moves the claims, provided that the key is still
// at the given revision and the new claims are free.
func (c claimingClient) commit(ctx context.Context, key string, revision int64, write clientv3.Op, change *claimChange) (kubernetes.PutResponse, error) {
	conditions := []clientv3.Cmp{clientv3.Compare(clientv3.ModRevision(key), "=", revision)}
	writes := []clientv3.Op{write}
	taken := without(change.after, change.before)
	for _, claim := range taken {
		conditions = append(conditions, clientv3.Compare(clientv3.ModRevision(claimPrefix+claim), "=", 0))
		writes = append(writes, clientv3.OpPut(claimPrefix+claim, key))
	}
	for _, claim := range without(change.before, change.after) {
		writes = append(writes, clientv3.OpDelete(claimPrefix+claim))
	}
	result, err := c.kv.Txn(ctx).If(conditions...).Then(writes...).Else(clientv3.OpGet(key)).Commit()
	if err != nil {
		return kubernetes.PutResponse{}, err
	}
	if result.Succeeded {
		return kubernetes.PutResponse{Succeeded: true, Revision: result.Header.Revision}, nil
	}
	var current *mvccpb.KeyValue
	if found := result.Responses[0].GetResponseRange().Kvs; len(found) > 0 {
		current = found[0]
	}
	if current.GetModRevision() == revision {
		return kubernetes.PutResponse{}, &apierrors.StatusError{ErrStatus: metav1.Status{
			Status: metav1.StatusFailure, Code: http.StatusConflict, Reason: metav1.StatusReasonConflict,
			Message: fmt.Sprintf("another request has just taken one of %s; try again", strings.Join(taken, ", ")),
		}}
	}
	return kubernetes.PutResponse{KV: current, Revision: result.Header.Revision}, nil
}

// without returns the distinct claims that are not among the others.
func without(claims, others []string) []string {
	claims = slices.Compact(slices.Sorted(slices.Values(claims)))
	return slices.DeleteFunc(claims, func(claim string) bool { return slices.Contains(others, claim) })
}
