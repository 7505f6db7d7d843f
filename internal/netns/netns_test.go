package netns

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"golang.org/x/sys/unix"

	"cluster.local/proa/internal/nstest"
)

func TestMain(m *testing.M) { nstest.Main(m) }

func TestNoThreadStaysInTheNamespace(t *testing.T) {
	const own = "/proc/thread-self/ns/net"
	var ns *os.File
	var maker int
	err := OnSpareThread(func() (err error) {
		if maker, err = unix.Gettid(), unix.Unshare(unix.CLONE_NEWNET); err == nil {
			ns, err = os.Open(own)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	defer ns.Close()
	there, _ := ns.Stat()
	isThere := func(path string) bool {
		info, err := os.Stat(path)
		return err == nil && os.SameFile(info, there)
	}
	refusal := errors.New("refusal")
	for range 50 {
		var entered bool
		if err := DoFile(ns, func() error { entered = isThere(own); return refusal }); !entered || !errors.Is(err, refusal) {
			t.Fatalf("entered = %v, with the error %v", entered, err)
		}
	}
	threads, _ := filepath.Glob("/proc/self/task/*")
	for _, thread := range threads {
		if filepath.Base(thread) != strconv.Itoa(maker) && isThere(thread+"/ns/net") { // which may still be ending
			t.Errorf("%s is still there", thread)
		}
	}
}
