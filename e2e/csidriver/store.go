package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// A disk is what is known of a volume.
type disk struct {
	Size      int64
	Attached  map[string]bool   // by node: whether it may be shared
	Staged    map[string]string // by node
	Published map[string]string // the node, by node and path
	dir       string
	deleted   bool
}

func (k *disk) data() string { return filepath.Join(k.dir, "data") }

func (d *driver) volumeDir(id string) string {
	return filepath.Join(d.dir, "volumes", filepath.Base(id))
}

func (d *driver) write(file, line string) {
	if log, err := os.OpenFile(filepath.Join(d.dir, file), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644); err == nil {
		fmt.Fprintln(log, d.node, line)
		log.Close()
	}
}

// fault refuses a call that a correct cluster never makes.
func (d *driver) fault(what string) error {
	d.write("faults", what)
	return status.Error(codes.FailedPrecondition, what)
}

// require refuses a request that lacks something.
func require(present ...bool) error {
	for i, ok := range present {
		if !ok {
			return status.Errorf(codes.InvalidArgument, "required field %d is missing", i+1)
		}
	}
	return nil
}

func ignoreNotFound(err error) error {
	if status.Code(err) == codes.NotFound {
		return nil
	}
	return err
}

// change does a call's work on a disk, notes the call, and holds it if the scenario asks.
func (d *driver) change(ctx context.Context, method, id, details string, work func(*disk) error) error {
	if err := d.open(id, work); err != nil {
		return err
	}
	d.write("calls", method+" "+id+" "+details)
	for pace, said := time.Tick(20*time.Millisecond), false; ctx.Err() == nil; <-pace {
		if _, err := os.Stat(filepath.Join(d.dir, "hold-"+method)); err != nil {
			break
		} else if !said {
			d.write("held", method)
			said = true
		}
	}
	return ctx.Err()
}

// open works on a disk under a lock that all the driver's processes share.
func (d *driver) open(id string, work func(*disk) error) error {
	lock, err := os.Open(d.dir)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX); err != nil {
		return err
	}
	k := &disk{Attached: map[string]bool{}, Staged: map[string]string{}, Published: map[string]string{}, dir: d.volumeDir(id)}
	if _, err := os.Stat(k.data()); err != nil {
		return status.Errorf(codes.NotFound, "there is no volume %s", id)
	}
	record := filepath.Join(k.dir, "state")
	if data, err := os.ReadFile(record); err == nil {
		if err := json.Unmarshal(data, k); err != nil {
			return err
		}
	}
	if err := work(k); err != nil {
		return err
	} else if k.deleted {
		return os.RemoveAll(k.dir)
	}
	data, err := json.Marshal(k)
	if err != nil {
		return err
	}
	if err := os.WriteFile(record+".new", data, 0o644); err != nil {
		return err
	}
	return os.Rename(record+".new", record)
}
