package agent

import (
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/node/podspec"
	"cluster.local/proa/internal/podstate"
)

// Back-off after crashes and failed starts, as in Kubernetes.
const (
	firstBackOff   = 10 * time.Second
	longestBackOff = 5 * time.Minute
	// A run that lasted this long wipes the slate.
	steadyRun = 10 * time.Minute
)

// A decision is what to do next for a pod.
type decision struct {
	stop   []stop
	remove []removal
	// start is in order. The sandbox is made first if there is none.
	start []start
	// release gives up the sandbox: nothing runs, and nothing will again.
	release bool
	wake    time.Time
}

type start struct {
	container *corev1.Container
	attempt   int32
	crashes   int
	// target is the run whose processes an ephemeral container is to see.
	target string
}

type stop struct {
	name  string
	run   run
	why   string
	grace time.Duration
}

type removal struct {
	name string
	run  run
}

func (d *decision) wakeAt(t time.Time) {
	if !t.IsZero() && (d.wake.IsZero() || t.Before(d.wake)) {
		d.wake = t
	}
}

func plan(v *view, now time.Time) (d decision) {
	for _, name := range slices.Sorted(maps.Keys(v.runs)) {
		for i, r := range v.runs[name] {
			// The last two runs are kept for their logs. One that never started was cut short.
			if !r.lost && !r.running() && (i >= 2 || !r.exited()) {
				d.remove = append(d.remove, removal{name, r})
			}
		}
	}
	if v.ending(now) {
		d.stop = v.shutDown()
		d.release = len(d.stop) == 0
		return d
	}
	d.wakeAt(v.deadline())
	if d.stop = v.condemned(); len(d.remove) > 0 || v.regrouping() {
		return d
	}
	for _, c := range v.due() {
		next, at := v.nextStart(c)
		if retry := v.setbacks[c.Name].retry; retry.After(at) {
			at = retry
		}
		if at.After(now) {
			d.wakeAt(at)
		} else {
			d.start = append(d.start, next)
		}
	}
	return d
}

// ending tells whether the pod is to start nothing more.
func (v *view) ending(now time.Time) bool {
	return v.gone || v.fate.reason != "" || v.pod.DeletionTimestamp != nil || podstate.Finished(v.pod) || v.overdue(now) || v.outcome() != ""
}

func (v *view) deadline() time.Time {
	if limit, began := v.pod.Spec.ActiveDeadlineSeconds, v.pod.Status.StartTime; limit != nil && began != nil {
		return began.Add(time.Duration(*limit) * time.Second)
	}
	return time.Time{}
}

func (v *view) overdue(now time.Time) bool {
	deadline := v.deadline()
	return !deadline.IsZero() && !now.Before(deadline)
}

// outcome is the phase that the containers have settled on, or "" while any has
// more to do.
func (v *view) outcome() corev1.PodPhase {
	for i := range v.pod.Spec.InitContainers {
		c := &v.pod.Spec.InitContainers[i]
		if r, ok := v.last(c.Name); ok && r.exited() && r.exitCode != 0 && !v.restarts(c, r) {
			return corev1.PodFailed
		}
	}
	outcome := corev1.PodSucceeded
	for i := range v.pod.Spec.Containers {
		c := &v.pod.Spec.Containers[i]
		r, ok := v.last(c.Name)
		if !ok || !r.exited() || v.restarts(c, r) {
			return ""
		}
		if r.exitCode != 0 {
			outcome = corev1.PodFailed
		}
	}
	return outcome
}

func (v *view) isInit(name string) bool {
	return slices.ContainsFunc(v.pod.Spec.InitContainers, func(c corev1.Container) bool { return c.Name == name })
}

func (v *view) isSidecar(c *corev1.Container) bool { return podspec.IsSidecar(v.pod, c) }

func (v *view) container(name string) *corev1.Container {
	for c := range podspec.Containers(&v.pod.Spec) {
		if c.Name == name {
			return c
		}
	}
	return nil
}

func (v *view) ephemeral(name string) *corev1.EphemeralContainer {
	for i, e := range v.pod.Spec.EphemeralContainers {
		if e.Name == name {
			return &v.pod.Spec.EphemeralContainers[i]
		}
	}
	return nil
}

// initializing returns how many init containers have done their part in the
// present sandbox, and whether any is still to do so.
func (v *view) initializing() (done int, pending bool) {
	all := v.pod.Spec.InitContainers
	here := func(c corev1.Container) bool {
		r, ok := v.last(c.Name)
		return ok && !r.lost && r.sandbox == v.sandbox && r.round == v.round
	}
	if slices.ContainsFunc(v.pod.Spec.Containers, here) {
		return len(all), false
	}
	for i := range all {
		r, _ := v.last(all[i].Name)
		passed := r.exited() && r.exitCode == 0 && ruling(&all[i], r) == ""
		if v.isSidecar(&all[i]) {
			passed = r.running() && r.health.Started
		}
		if !slices.ContainsFunc(all[i+1:], here) && (!passed || !here(all[i])) {
			return i, true
		}
	}
	return len(all), false
}

// due returns the containers that should be running and are not.
func (v *view) due() (due []*corev1.Container) {
	done, pending := v.initializing()
	for i := range v.pod.Spec.InitContainers {
		c := &v.pod.Spec.InitContainers[i]
		if r, _ := v.last(c.Name); !r.running() && (i == done || i < done && v.isSidecar(c)) {
			due = append(due, c)
		}
	}
	for i := range v.pod.Spec.Containers {
		c := &v.pod.Spec.Containers[i]
		if r, ok := v.last(c.Name); !pending && (!ok || r.exited() && v.restarts(c, r)) {
			due = append(due, c)
		}
	}
	for _, e := range v.pod.Spec.EphemeralContainers {
		if len(v.runs[e.Name]) == 0 && v.sandbox != "" {
			due = append(due, v.container(e.Name))
		}
	}
	return due
}

// nextStart returns a container's next run, and the earliest time for it. The
// first restart is immediate; each further one waits twice as long.
func (v *view) nextStart(c *corev1.Container) (next start, at time.Time) {
	r, ok := v.last(c.Name)
	if e := v.ephemeral(c.Name); e != nil {
		target, _ := v.last(e.TargetContainerName)
		return start{container: c, target: target.id}, time.Time{}
	} else if !ok {
		return start{container: c}, time.Time{}
	}
	next = start{container: c, attempt: r.attempt + 1}
	if r.lost || v.superseded(c, r) {
		return next, time.Time{}
	}
	// A run that could not start has no start time.
	if r.started.Unix() > 0 && r.finished.Sub(r.started) >= steadyRun {
		r.crashes = 0
	}
	next.crashes = r.crashes + 1
	return next, r.finished.Add(backOff(r.crashes))
}

func backOff(failures int) time.Duration {
	if failures == 0 {
		return 0
	}
	return min(firstBackOff<<min(failures-1, 10), longestBackOff)
}

// condemned returns the running containers that must make way for a new run.
func (v *view) condemned() (stops []stop) {
	for c := range podspec.Containers(&v.pod.Spec) {
		r, _ := v.last(c.Name)
		s := stop{name: c.Name, run: r, grace: v.grace()}
		switch {
		case !r.running():
			continue
		case v.straggles(c):
			s.why, s.grace = "All containers of the pod will be restarted", 0
		case r.health.Failed != "":
			s.why = "Container " + c.Name + " failed " + r.health.Failed + " probe, will be restarted"
			failed := map[string]*corev1.Probe{"startup": c.StartupProbe, "liveness": c.LivenessProbe}[r.health.Failed]
			if seconds := failed.TerminationGracePeriodSeconds; seconds != nil {
				s.grace = time.Duration(*seconds) * time.Second
			}
		case r.image != c.Image:
			s.why = "Container " + c.Name + " definition changed, will be restarted"
		case v.outgrown(c, r):
			s.why = "Container " + c.Name + " resize requires restart"
		case r.sandbox != v.sandbox:
			s.why = "Pod sandbox changed, container " + c.Name + " will be restarted"
		default:
			continue
		}
		stops = append(stops, s)
	}
	return stops
}

// shutDown returns the containers to stop now: all but the sidecars, and once
// those have gone, the sidecars one by one from the last.
func (v *view) shutDown() (stops []stop) {
	add := func(name string) {
		if r, _ := v.last(name); r.running() {
			stops = append(stops, stop{name: name, run: r, why: "Stopping container " + name, grace: v.grace()})
		}
	}
	for _, name := range slices.Sorted(maps.Keys(v.runs)) {
		if !v.isSidecar(v.container(name)) {
			add(name)
		}
	}
	for _, c := range slices.Backward(v.pod.Spec.InitContainers) {
		if len(stops) == 0 {
			add(c.Name)
		}
	}
	return stops
}

func (v *view) grace() time.Duration {
	seconds := ptr.Deref(v.pod.Spec.TerminationGracePeriodSeconds, corev1.DefaultTerminationGracePeriodSeconds)
	seconds = ptr.Deref(v.pod.DeletionGracePeriodSeconds, seconds)
	if v.fate.reason != "" {
		seconds = min(seconds, 1)
	}
	return time.Duration(min(seconds, 1<<32)) * time.Second
}
