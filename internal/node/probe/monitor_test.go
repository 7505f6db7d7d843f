package probe

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// watch monitors a container whose probes pass while the result holds true.
func watch(t *testing.T, c *corev1.Container) (*Monitor, *atomic.Bool) {
	var healthy atomic.Bool
	m := &Monitor{
		Container: c, StartedAt: time.Now(), Changed: func() {}, Unhealthy: func(string, error) {},
		Target: Target{Exec: func(context.Context, []string) error {
			if !healthy.Load() {
				return errors.New("not well")
			}
			return nil
		}},
	}
	go m.Run(t.Context())
	return m, &healthy
}

func everyTenSeconds() *corev1.Probe {
	return &corev1.Probe{ProbeHandler: corev1.ProbeHandler{Exec: &corev1.ExecAction{}}, PeriodSeconds: 10, FailureThreshold: 3}
}

func after(t *testing.T, d time.Duration, m *Monitor, want Health) {
	t.Helper()
	time.Sleep(d) // fake time
	synctest.Wait()
	if got := m.Health(); got != want {
		t.Fatalf("%s after the start: got %+v, want %+v", time.Since(m.StartedAt), got, want)
	}
}

func TestReadinessComesAtOnceAndGoesByTheThreshold(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, healthy := watch(t, &corev1.Container{ReadinessProbe: everyTenSeconds()})
		after(t, 100*time.Millisecond, m, Health{Started: true})
		healthy.Store(true)
		after(t, 100*time.Millisecond, m, Health{Started: true, Ready: true})
		healthy.Store(false)
		after(t, 29*time.Second, m, Health{Started: true, Ready: true})
		after(t, time.Second, m, Health{Started: true})
	})
}

func TestEagerTriesDoNotUseUpTheStartupBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, _ := watch(t, &corev1.Container{StartupProbe: everyTenSeconds(), LivenessProbe: everyTenSeconds()})
		after(t, 29*time.Second, m, Health{})
		after(t, 2*time.Second, m, Health{Failed: "startup"})
	})
}
