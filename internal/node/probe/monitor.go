package probe

import (
	"context"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"cluster.local/proa/internal/await"
)

// firstEagerTry is the first of the doubling waits with which a container that
// has never passed is tried between its periods, so that it is seen to be up
// moments after it is. Such tries count only when they pass.
const firstEagerTry = 10 * time.Millisecond

// Health is what the probes have concluded about one run of a container.
type Health struct {
	Started, Ready bool
	// Failed is "startup" or "liveness" once that probe has condemned the run.
	Failed string
}

// A Monitor probes one run of a container.
type Monitor struct {
	Target    Target
	Container *corev1.Container
	StartedAt time.Time
	// Changed is called when Health has a new answer, and Unhealthy for each failed probe.
	Changed   func()
	Unhealthy func(probe string, err error)
	// Known is what an earlier monitor had concluded about this run.
	Known Health

	mu sync.Mutex
}

// Health returns the conclusion so far.
func (m *Monitor) Health() Health {
	m.mu.Lock()
	defer m.mu.Unlock()
	health := m.Known
	health.Started = health.Started || m.Container.StartupProbe == nil
	health.Ready = health.Started && (health.Ready || m.Container.ReadinessProbe == nil)
	return health
}

func (m *Monitor) conclude(change func(*Health)) {
	m.mu.Lock()
	before := m.Known
	change(&m.Known)
	changed := m.Known != before
	m.mu.Unlock()
	if changed {
		m.Changed()
	}
}

// Run probes until ctx is cancelled, or there is nothing left to learn.
func (m *Monitor) Run(ctx context.Context) {
	if !m.Health().Started {
		m.repeat(ctx, "Startup", m.Container.StartupProbe, true, func(passed bool) bool {
			m.conclude(func(h *Health) {
				if h.Started = passed; !passed {
					h.Failed = "startup"
				}
			})
			return false
		})
		if !m.Health().Started {
			return
		}
	}
	var probes sync.WaitGroup
	defer probes.Wait()
	if probe := m.Container.LivenessProbe; probe != nil {
		probes.Go(func() {
			m.repeat(ctx, "Liveness", probe, false, func(passed bool) bool {
				if !passed {
					m.conclude(func(h *Health) { h.Failed = "liveness" })
				}
				return passed
			})
		})
	}
	if probe := m.Container.ReadinessProbe; probe != nil {
		m.repeat(ctx, "Readiness", probe, !m.Health().Ready, func(passed bool) bool {
			m.conclude(func(h *Health) { h.Ready = passed })
			return true
		})
	}
}

// repeat runs a probe, and passes on each result that has reached its threshold,
// until verdict returns false.
func (m *Monitor) repeat(ctx context.Context, name string, probe *corev1.Probe, eager bool, verdict func(passed bool) (more bool)) {
	period := seconds(max(probe.PeriodSeconds, 1))
	due := m.StartedAt.Add(seconds(probe.InitialDelaySeconds))
	wait, eagerWait := time.Until(due), firstEagerTry
	if probe.InitialDelaySeconds == 0 {
		// A process that has only just begun is not yet expected to answer.
		if due = due.Add(period); !eager {
			wait = time.Until(due)
		}
	}
	var passes, failures int32
	for await.Pause(ctx, wait) {
		counts := !time.Now().Before(due)
		if counts {
			due = time.Now().Add(period)
		}
		err := m.try(ctx, probe)
		switch {
		case ctx.Err() != nil:
			return
		case err == nil:
			passes, failures, eager = passes+1, 0, false
		case counts:
			passes, failures = 0, failures+1
			m.Unhealthy(name, err)
		}
		if (passes >= max(probe.SuccessThreshold, 1) || failures >= max(probe.FailureThreshold, 1)) && !verdict(passes > 0) {
			return
		}
		if wait = time.Until(due); eager {
			wait, eagerWait = min(wait, eagerWait), min(2*eagerWait, period)
		}
	}
}

func (m *Monitor) try(ctx context.Context, probe *corev1.Probe) error {
	ctx, cancel := context.WithTimeout(ctx, seconds(max(probe.TimeoutSeconds, 1)))
	defer cancel()
	return m.Target.check(ctx, probe.ProbeHandler)
}

func seconds(n int32) time.Duration { return time.Duration(n) * time.Second }
