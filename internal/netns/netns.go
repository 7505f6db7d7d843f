// Package netns runs code inside another network namespace.
//
// A socket belongs for life to the namespace that it was made in, so callers
// make their sockets inside and use them from anywhere.
package netns

import (
	"fmt"
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

// Do runs f in the network namespace that the file at path refers to.
// Goroutines that f starts are not in that namespace.
func Do(path string, f func() error) error {
	ns, err := os.Open(path)
	if err != nil {
		return fmt.Errorf("open network namespace: %w", err)
	}
	defer ns.Close()
	return DoFile(ns, f)
}

// DoFile is Do for a namespace that is already open.
func DoFile(ns *os.File, f func() error) error {
	return OnSpareThread(func() error {
		if err := unix.Setns(int(ns.Fd()), unix.CLONE_NEWNET); err != nil {
			return fmt.Errorf("enter network namespace %s: %w", ns.Name(), err)
		}
		return f()
	})
}

// OnSpareThread runs f on a thread that ends with it, so that f may move the
// thread into other namespaces and no other goroutine ever runs there.
func OnSpareThread(f func() error) error {
	done := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() != unix.Getpid() {
			done <- f() // still locked, so the thread ends with this goroutine
			return
		}
		// The main thread cannot end, and /proc/self shows its namespaces.
		// Occupy it, so that the next try lands on another.
		defer runtime.UnlockOSThread()
		done <- OnSpareThread(f)
	}()
	return <-done
}
