// Package nstest keeps tests away from the machine's own network and mounts.
package nstest

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

const isolatedVariable = "PROA_TEST_ISOLATED"

// Main runs the tests in new network and mount namespaces, and exits.
// Call it from TestMain.
func Main(m *testing.M) {
	Isolate()
	os.Exit(m.Run())
}

// Isolate returns only in a copy of this process that has network and mount
// namespaces of its own, with loopback up and no other link. The original
// waits for the copy and exits as it does.
func Isolate() {
	if os.Getenv(isolatedVariable) != "" {
		if err := raiseLoopback(); err != nil {
			fail(err)
		}
		return
	}
	runtime.LockOSThread() // Pdeathsig follows the thread that forks
	self, err := os.Executable()
	if err != nil {
		fail(err)
	}
	cmd := exec.Command(self, os.Args[1:]...)
	cmd.Env = append(os.Environ(), isolatedVariable+"=1")
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: unix.CLONE_NEWNET | unix.CLONE_NEWNS, Pdeathsig: unix.SIGKILL}
	err = cmd.Run()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		os.Exit(exit.ExitCode())
	} else if err != nil {
		fail(err)
	}
	os.Exit(0)
}

func raiseLoopback() error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP | unix.IFF_LOOPBACK | unix.IFF_RUNNING)
	return unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, request)
}

func fail(err error) {
	fmt.Fprintf(os.Stderr, "these tests make namespaces, which takes root (`make test` arranges it): %v\n", err)
	os.Exit(1)
}
