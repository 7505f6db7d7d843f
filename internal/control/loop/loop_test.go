package loop

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"cluster.local/proa/internal/panics"
	"cluster.local/proa/internal/wallclock"
)

// run starts a loop whose plans report their keys once they have ended.
func run(t *testing.T, plan func(context.Context, Pass) []Action) (l *Loop, expect func(name string)) {
	planned := make(chan string, 100)
	l = New(Controller{Plan: func(ctx context.Context, pass Pass) ([]Action, error) {
		actions := plan(ctx, pass)
		planned <- pass.Key.Name
		return actions, nil
	}}, nil, slog.New(slog.DiscardHandler))
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() { _ = l.Run(t.Context()) })
	return l, func(name string) {
		t.Helper()
		select {
		case got := <-planned:
			if got != name {
				t.Fatalf("%s was planned, and not %s", got, name)
			}
		case <-time.After(time.Minute):
			t.Fatalf("%s was not planned", name)
		}
	}
}

func TestAPanicFailsOnlyItsKeyAndIsTriedAgain(t *testing.T) {
	l, expect := run(t, func(_ context.Context, pass Pass) []Action {
		if !errors.Is(pass.Failure, panics.ErrFault) {
			panic("bug")
		}
		return nil
	})
	l.Wake(Key{Name: "a"})
	expect("a")
	Handler(func(_, _ Object) { panic("bug") }).OnAdd(&corev1.Pod{}, false)
}

func TestKeysThatHangHoldUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, expect := run(t, func(ctx context.Context, pass Pass) []Action {
			if pass.Key.Namespace == "stuck" {
				<-ctx.Done()
			}
			return nil
		})
		for i := range 10 * workers {
			l.Wake(Key{Namespace: "stuck", Name: strconv.Itoa(i)})
		}
		l.Wake(Key{Name: "sound"})
		expect("sound")
	})
}

func TestSleepersArePlannedAfterTheClockJumps(t *testing.T) {
	wallclock.Watch()
	l, expect := run(t, func(context.Context, Pass) []Action { return nil })
	l.wakeAt(Key{Name: "asleep"}, time.Now().Add(time.Hour))
	l.Wake(Key{Name: "awake"})
	expect("awake")
	if err := unix.Kill(os.Getpid(), unix.SIGCONT); err != nil {
		t.Fatal(err)
	}
	expect("asleep")
}
