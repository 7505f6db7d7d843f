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
	return onOwnThread(func() (spoiled bool, err error) {
		home, homeErr := unix.Open("/proc/thread-self/ns/net", unix.O_RDONLY|unix.O_CLOEXEC, 0)
		if homeErr == nil {
			defer unix.Close(home)
		}
		if err := unix.Setns(int(ns.Fd()), unix.CLONE_NEWNET); err != nil {
			return false, fmt.Errorf("enter network namespace %s: %w", ns.Name(), err)
		}
		err = f()
		return homeErr != nil || unix.Setns(home, unix.CLONE_NEWNET) != nil, err
	})
}

// OnSpareThread runs f on a thread that ends with it, so that f may move the
// thread into other namespaces and no other goroutine ever runs there.
func OnSpareThread(f func() error) error {
	return onOwnThread(func() (bool, error) { return true, f() })
}

// onOwnThread runs f alone on a thread, which ends if f has spoiled it.
func onOwnThread(f func() (spoiled bool, err error)) error {
	done := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == unix.Getpid() {
			// The main thread cannot end, and /proc/self shows its namespaces.
			// Occupy it, so that the next try lands on another.
			defer runtime.UnlockOSThread()
			done <- onOwnThread(f)
			return
		}
		spoiled, err := f()
		if !spoiled { // A locked thread ends with its goroutine.
			runtime.UnlockOSThread()
		}
		done <- err
	}()
	return <-done
}
