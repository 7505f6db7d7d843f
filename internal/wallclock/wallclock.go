// Package wallclock tells a process when the time of day has jumped.
//
// Timers stand still while a machine sleeps, and take no notice when its clock is
// set. Certificates, tokens and schedules go by the wall, so whoever waits for one
// of them must look again.
package wallclock

import (
	"errors"
	"log/slog"
	"math"
	"os"
	"os/signal"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// leastJump is above the steps by which a clock is kept right.
const leastJump = 30 * time.Second

// A process has one clock, and so one set of these.
var followers sync.Map // of *func()

// OnJump has f called after each jump, until stop is. It must not block.
func OnJump(f func()) (stop func()) {
	followers.Store(&f, nil)
	return func() { followers.Delete(&f) }
}

// Watch begins to look out for jumps, for as long as the process lives. Being
// continued by SIGCONT counts as one, as waking from sleep does.
func Watch() {
	jumps := make(chan os.Signal, 1)
	signal.Notify(jumps, unix.SIGCONT)
	go func() {
		for range jumps {
			for f := range followers.Range {
				(*f.(*func()))()
			}
		}
	}()
	go func() {
		err := followSteps(func() { jumps <- unix.SIGCONT })
		slog.Warn("sleep and changes of the clock will go unnoticed", "error", err)
	}()
}

// followSteps waits on a timer that never rings, and that the kernel cancels
// whenever the clock is set or the machine wakes.
func followSteps(jumped func()) error {
	fd, err := unix.TimerfdCreate(unix.CLOCK_REALTIME, unix.TFD_CLOEXEC|unix.TFD_NONBLOCK)
	if err != nil {
		return err
	}
	timer := os.NewFile(uintptr(fd), "clock")
	defer timer.Close()
	never := &unix.ItimerSpec{Value: unix.NsecToTimespec(math.MaxInt64)}
	for last := time.Now(); ; {
		if err := unix.TimerfdSettime(fd, unix.TFD_TIMER_ABSTIME|unix.TFD_TIMER_CANCEL_ON_SET, never, nil); err != nil && !errors.Is(err, unix.ECANCELED) {
			return err
		}
		now := time.Now()
		if byWall, byTimers := now.Round(0).Sub(last), now.Sub(last); (byWall - byTimers).Abs() >= leastJump {
			last = now
			jumped()
		}
		if _, err := timer.Read(make([]byte, 8)); !errors.Is(err, unix.ECANCELED) {
			return err
		}
	}
}
