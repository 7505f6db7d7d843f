package zds

import (
	"context"
	"errors"
	"net"
	"os"
	"testing"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	"cluster.local/proa/internal/mesh/wire/zdspb"
	"cluster.local/proa/internal/panics"
)

type counter struct{ added int }

func (c *counter) Add(_ context.Context, _ Workload, namespace *os.File) error {
	c.added++
	return namespace.Close()
}
func (*counter) Delete(string)          {}
func (*counter) Retain(map[string]bool) {}

// A proxy answers every message that it can read, and takes no pod without its namespace.
func FuzzRequest(f *testing.F) {
	for _, request := range []*zdspb.WorkloadRequest{
		{Payload: &zdspb.WorkloadRequest_Add{Add: &zdspb.AddWorkload{Uid: "a", WorkloadInfo: &zdspb.WorkloadInfo{Name: "a"}}}},
		{Payload: &zdspb.WorkloadRequest_Keep{Keep: &zdspb.KeepWorkload{Uid: "a"}}},
		{Payload: &zdspb.WorkloadRequest_Del{Del: &zdspb.DelWorkload{}}},
	} {
		seed, _ := proto.Marshal(request)
		f.Add(seed, uint8(1))
		f.Add(seed, uint8(3))
	}
	f.Fuzz(func(t *testing.T, message []byte, files uint8) {
		fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET, 0)
		if err != nil {
			t.Fatal(err)
		}
		defer unix.Close(fds[0])
		end := os.NewFile(uintptr(fds[1]), "proxy")
		conn, err := net.FileConn(end)
		if end.Close(); err != nil {
			t.Fatal(err)
		}
		_ = unix.Sendmsg(fds[0], message, unix.UnixRights(make([]int, files%4)...), nil, 0) // It may be too long.
		_ = unix.Shutdown(fds[0], unix.SHUT_WR)
		var proxy counter
		if err := obey(t.Context(), conn.(*net.UnixConn), &proxy); errors.Is(err, panics.ErrFault) || files%4 == 0 && proxy.added > 0 {
			t.Fatalf("it took %d pods: %v", proxy.added, err)
		}
	})
}
