package store

import (
	"context"
	"log/slog"
	"net/http"
	"os"
	"sync"
	"time"

	"go.etcd.io/etcd/client/v3/kubernetes"
	"go.etcd.io/etcd/server/v3/etcdserver"
	"golang.org/x/sys/unix"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cluster.local/proa/internal/disk"
)

// The disk is looked at again after so much time, or so many bytes, of writing.
// The database has blocks in hand for what may come between two looks.
const (
	lookEvery     = time.Second
	lookEveryByte = 1 << 20
	headroom      = 4 << 20
)

// A roomyClient refuses writes while the disk is nearly full, since etcd does not
// outlive one that fails. Deletions pass, as they are the way to make room.
type roomyClient struct {
	kubernetes.Interface
	member *etcdserver.EtcdServer
	log    *slog.Logger

	mu       sync.Mutex
	looked   time.Time
	written  int
	reserved int64 // the database's blocks reach this far
	refusal  error
}

func (c *roomyClient) OptimisticPut(ctx context.Context, key string, value []byte, revision int64, opts kubernetes.PutOptions) (kubernetes.PutResponse, error) {
	if err := c.admit(len(value)); err != nil {
		return kubernetes.PutResponse{}, err
	}
	return c.Interface.OptimisticPut(ctx, key, value, revision, opts)
}

func (c *roomyClient) admit(size int) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.written += size; c.refusal == nil && c.written < lookEveryByte && time.Since(c.looked) < lookEvery {
		return nil
	}
	c.looked, c.written = time.Now(), 0
	err := disk.Check(c.member.Cfg.DataDir, disk.Reserve)
	switch {
	case err == nil:
		if c.reserve(); c.refusal != nil {
			c.log.Info("the store takes writes again")
		}
		c.refusal = nil
	case len(c.member.Cluster().Members()) > 1:
		// Its peers' writes would reach it all the same. It drops out when one fails.
		c.refusal = nil
	default:
		if c.refusal == nil {
			c.log.Error("the store takes no writes", "error", err)
		}
		c.refusal = &apierrors.StatusError{ErrStatus: metav1.Status{
			Status: metav1.StatusFailure, Code: http.StatusInsufficientStorage, Reason: "InsufficientStorage", Message: err.Error(),
		}}
	}
	return c.refusal
}

// reserve takes blocks for the database ahead of need, since it catches up with
// the log only seconds after a write, when someone else may have filled the disk.
func (c *roomyClient) reserve() {
	want := c.member.Backend().Size() + headroom
	if want <= c.reserved && c.reserved-want <= headroom { // It shrinks only by being replaced.
		return
	}
	if file, err := os.OpenFile(c.member.Cfg.BackendPath(), os.O_WRONLY, 0); err == nil {
		c.reserved = want + lookEveryByte
		_ = unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_KEEP_SIZE, 0, c.reserved) // Without it, see alarm.
		file.Close()
	}
}
