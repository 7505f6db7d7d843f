package agent

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/node/probe"
)

var now = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)

func running() run {
	return run{sandbox: "s", state: cri.ContainerState_CONTAINER_RUNNING, health: probe.Health{Started: true, Ready: true}}
}

func exited(code int32, crashes int, lasted time.Duration) run {
	return run{sandbox: "s", state: cri.ContainerState_CONTAINER_EXITED, exitCode: code, crashes: crashes, started: now.Add(-lasted), finished: now}
}

// story tells a decision and the phase in a few words.
func story(v *view) string {
	v.countRounds()
	d := plan(v, now)
	words := []string{string(reporter{view: v, now: now}.status().Phase)}
	for _, s := range d.stop {
		words = append(words, "stop "+s.name)
	}
	for _, s := range d.start {
		words = append(words, "start "+s.container.Name)
	}
	if d.release {
		words = append(words, "release")
	}
	if !d.wake.IsZero() {
		words = append(words, fmt.Sprint("wait ", d.wake.Sub(now)))
	}
	return strings.Join(words, ", ")
}

func TestPlan(t *testing.T) {
	const always, never = corev1.RestartPolicyAlways, corev1.RestartPolicyNever
	done, lost, sick := exited(0, 0, time.Second), exited(137, 0, time.Hour), running()
	lost.lost, lost.sandbox, sick.health.Failed = true, "", "liveness"
	for name, test := range map[string]struct {
		policy  corev1.RestartPolicy
		deleted bool
		runs    []run // of init, sidecar and main
		want    string
	}{
		"init goes first":             {always, false, nil, "Pending, start init"},
		"and is waited for":           {always, false, []run{running()}, "Pending"},
		"then the sidecar":            {always, false, []run{done}, "Pending, start sidecar"},
		"then the rest":               {always, false, []run{done, running()}, "Pending, start main"},
		"a failed init ends the pod":  {never, false, []run{exited(1, 0, 0)}, "Failed, release"},
		"the first restart is prompt": {always, false, []run{done, running(), exited(1, 0, time.Second)}, "Running, start main"},
		"the third is not":            {always, false, []run{done, running(), exited(1, 2, time.Second)}, "Running, wait 20s"},
		"back-off has a ceiling":      {always, false, []run{done, running(), exited(1, 99, time.Second)}, "Running, wait 5m0s"},
		"a steady run is forgiven":    {always, false, []run{done, running(), exited(1, 9, time.Hour)}, "Running, start main"},
		"a sidecar always restarts":   {never, false, []run{done, done, running()}, "Running, start sidecar"},
		"but goes with the rest":      {never, false, []run{done, running(), done}, "Running, stop sidecar"},
		"whose exit decides":          {never, false, []run{done, exited(143, 0, 0), done}, "Succeeded, release"},
		"a sick container is stopped": {always, false, []run{done, running(), sick}, "Running, stop main"},
		"deletion spares the sidecar": {always, true, []run{done, running(), running()}, "Running, stop main"},
		"a reboot begins with init":   {always, false, []run{lost, lost, lost}, "Running, start init"},
		"or ends a one-off pod":       {never, false, []run{done, lost, lost}, "Failed, release"},
	} {
		v := &view{sandbox: "s", runs: map[string][]run{}, pod: &corev1.Pod{Spec: corev1.PodSpec{
			RestartPolicy:  test.policy,
			InitContainers: []corev1.Container{{Name: "init"}, {Name: "sidecar", RestartPolicy: ptr.To(corev1.ContainerRestartPolicyAlways)}},
			Containers:     []corev1.Container{{Name: "main", LivenessProbe: &corev1.Probe{}}},
		}}}
		if test.deleted {
			v.pod.DeletionTimestamp = &metav1.Time{}
		}
		for i, r := range test.runs {
			v.runs[[]string{"init", "sidecar", "main"}[i]] = []run{r}
		}
		if got := story(v); got != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}

func TestRestartRules(t *testing.T) {
	rule := func(action corev1.ContainerRestartRuleAction, operator corev1.ContainerRestartRuleOnExitCodesOperator, code int32) corev1.ContainerRestartRule {
		return corev1.ContainerRestartRule{Action: action, ExitCodes: &corev1.ContainerRestartRuleOnExitCodes{Operator: operator, Values: []int32{code}}}
	}
	before := func(r run) run { r.finished = r.finished.Add(-time.Second); return r }
	second := func(r run) run { r.round = 1; return r }
	done, killed := before(exited(0, 0, time.Minute)), exited(137, 0, time.Minute)
	for name, test := range map[string]struct {
		runs []run // of init, sidecar and main
		want string
	}{
		"a rule restarts its container":          {[]run{done, running(), exited(42, 0, 0)}, "Running, start main"},
		"without one the policy decides":         {[]run{done, running(), exited(7, 0, 0)}, "Running, stop sidecar"},
		"a new round waits for the last to stop": {[]run{done, running(), exited(88, 0, 0)}, "Running, stop sidecar"},
		"and begins with init":                   {[]run{done, killed, before(exited(88, 0, 0))}, "Running, start init"},
		"once only":                              {[]run{second(done), killed, exited(88, 0, 0)}, "Running, start sidecar"},
		"a sidecar may call for one":             {[]run{done, before(exited(1, 0, 0)), killed}, "Running, start init"},
		"but not by being stopped at the end":    {[]run{done, exited(143, 0, 0), done}, "Succeeded, release"},
	} {
		v := &view{sandbox: "s", runs: map[string][]run{}, pod: &corev1.Pod{Spec: corev1.PodSpec{
			RestartPolicy: corev1.RestartPolicyNever,
			InitContainers: []corev1.Container{{Name: "init"}, {
				Name: "sidecar", RestartPolicy: ptr.To(corev1.ContainerRestartPolicyAlways), RestartPolicyRules: []corev1.ContainerRestartRule{rule("RestartAllContainers", "NotIn", 0)},
			}},
			Containers: []corev1.Container{{Name: "main", RestartPolicyRules: []corev1.ContainerRestartRule{rule("Restart", "In", 42), rule("RestartAllContainers", "In", 88)}}},
		}}}
		for i, r := range test.runs {
			v.runs[[]string{"init", "sidecar", "main"}[i]] = []run{r}
		}
		if got := story(v); got != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}

func TestOnlyImagesThatHaveRestedUnpinnedAreCollected(t *testing.T) {
	record := imageRecord{used: map[string]time.Time{}}
	images := []*cri.Image{{Id: "recent"}, {Id: "older"}, {Id: "pinned", Pinned: true}, {Id: "busy"}, {Id: "oldest"}, {Id: "unseen"}}
	for id, age := range map[string]time.Duration{"recent": time.Second, "older": time.Hour, "pinned": time.Hour, "busy": time.Hour, "oldest": 2 * time.Hour} {
		record.used[id] = now.Add(-age)
	}
	var got []string
	for _, image := range record.unused(images, []*cri.Container{{ImageId: "busy"}}, now, time.Minute) {
		got = append(got, image.Id)
	}
	if want := "oldest older"; strings.Join(got, " ") != want {
		t.Errorf("got %v, want %s", got, want)
	}
}

func TestALoginGoesOnlyToItsOwnRegistry(t *testing.T) {
	logins := map[string]authn.AuthConfig{}
	for _, key := range []string{"https://index.docker.io/v1/", "r.example", "r.example/team", "*.wild.example"} {
		logins[key] = authn.AuthConfig{Username: key}
	}
	for image, want := range map[string]string{
		"nginx": "https://index.docker.io/v1/", "r.example/app": "r.example", "r.example/team/app": "r.example/team",
		"r.example/teammate/app": "r.example", "a.wild.example/app": "*.wild.example",
		"a.b.wild.example/app": "", "r.example.org/app": "", "r.example:5000/app": "",
	} {
		if got, _ := loginFor(image, logins); got.Username != want {
			t.Errorf("%s gets the login for %q, want %q", image, got.Username, want)
		}
	}
}
