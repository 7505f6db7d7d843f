package repair

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	dto "github.com/prometheus/client_model/go"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"cluster.local/proa/internal/mesh/inject"
	"cluster.local/proa/internal/network/podnet"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func running() *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web", UID: "u"},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "app"}}}, Status: corev1.PodStatus{PodIP: "10.0.0.1"},
	}
}

func TestPlan(t *testing.T) {
	with := func(change func(*corev1.Pod)) *corev1.Pod { pod := running(); change(pod); return pod }
	exited := func(code int32) corev1.ContainerState {
		return corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: code}}
	}
	sidecar := func(now, before corev1.ContainerState) *corev1.Pod {
		return with(func(pod *corev1.Pod) {
			must(t, inject.Pod(pod, inject.Settings{Image: "proa", NodeCaptures: true}, inject.ParseConfig(nil, nil)))
			pod.Status.InitContainerStatuses = []corev1.ContainerStatus{{Name: inject.ValidationContainer, State: now, LastTerminationState: before}}
		})
	}
	var waiting corev1.ContainerState
	for name, c := range map[string]struct {
		sighting
		want Remedy
	}{
		"missed":           {sighting{pod: running(), ambient: true}, Delete},
		"treated":          {sighting{pod: running(), ambient: true, treated: true}, None},
		"announced":        {sighting{pod: running(), ambient: true, attached: true}, None},
		"outside":          {sighting{pod: running()}, adopt},
		"not started":      {sighting{pod: with(func(p *corev1.Pod) { p.Status.PodIP = "" }), ambient: true}, None},
		"finished":         {sighting{pod: with(func(p *corev1.Pod) { p.Status.Phase = corev1.PodSucceeded }), ambient: true}, None},
		"terminating":      {sighting{pod: with(func(p *corev1.Pod) { p.DeletionTimestamp = &metav1.Time{} }), ambient: true}, None},
		"on the host":      {sighting{pod: with(func(p *corev1.Pod) { p.Spec.HostNetwork = true })}, None},
		"not checked yet":  {sighting{pod: sidecar(waiting, waiting)}, None},
		"held back":        {sighting{pod: sidecar(exited(126), waiting)}, Delete},
		"backing off":      {sighting{pod: sidecar(waiting, exited(126)), attached: true}, Delete},
		"failed otherwise": {sighting{pod: sidecar(exited(137), waiting)}, None},
		"passed since":     {sighting{pod: sidecar(exited(0), exited(126))}, None},
	} {
		if got := plan(c.sighting, Delete); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

type ledger struct {
	pods    map[string]podnet.Pod
	refusal error
}

func (l *ledger) Pods() []podnet.Pod                { return slices.Collect(maps.Values(l.pods)) }
func (l *ledger) Pod(uid string) (podnet.Pod, bool) { pod, ok := l.pods[uid]; return pod, ok }
func (l *ledger) Wants(*corev1.Pod) bool            { return true }

func (l *ledger) Attach(_ context.Context, pod podnet.Pod, _ netip.Addr) error {
	l.pods[pod.PodUID] = pod
	return l.refusal
}

func (l *ledger) Detach(_ context.Context, id string) error {
	maps.DeleteFunc(l.pods, func(_ string, pod podnet.Pod) bool { return pod.ID == id })
	return nil
}

func TestAPodIsRepairedOnceAndForgottenWhenItGoes(t *testing.T) {
	node, pods := &ledger{pods: map[string]podnet.Pod{}, refusal: errors.New("no proxy")}, cache.NewSharedInformer(&cache.ListWatch{}, &corev1.Pod{}, 0)
	cfg := Config{Remedy: InPlace, Excludes: func(_, _ string) bool { return false }, NetNS: func(string) string { return os.DevNull }}
	c := New(cfg, node, nil, pods, slog.New(slog.DiscardHandler))
	defer c.queue.ShutDown()
	web := key{cache.NewObjectName("shop", "web"), "u"}
	must(t, pods.GetStore().Add(running()))
	if err := c.examine(t.Context(), web); !errors.Is(err, node.refusal) || len(node.pods) > 0 {
		t.Fatalf("a failed repair gave %v, and left %v", err, node.pods)
	}
	node.refusal = nil
	must(t, errors.Join(c.examine(t.Context(), web), c.examine(t.Context(), web)))
	for _, result := range []string{"fail", "success"} {
		var metric dto.Metric
		if must(t, c.Treated.WithLabelValues("repair", result).Write(&metric)); metric.Counter.GetValue() != 1 || node.pods["u"].NetNS != os.DevNull {
			t.Errorf("%s was counted as %v, with %v", result, metric.Counter, node.pods)
		}
	}
	must(t, pods.GetStore().Delete(running()))
	if must(t, c.examine(t.Context(), web)); len(node.pods)+len(c.treated) > 0 {
		t.Errorf("left: %v, %v", node.pods, c.treated)
	}
}

func TestTheNamespaceIsThatOfTheOldestProcessOffTheHost(t *testing.T) {
	host, spaces := Host{Proc: t.TempDir(), NetNSDir: t.TempDir()}, t.TempDir()
	for pid, process := range map[string]struct {
		cgroup, namespace string
		started           int
	}{
		"1": {"/init", "host", 1}, "20": {"/kubepods-poda_b.slice/conmon", "host", 5}, "30": {"/kubepods-poda_b.slice/app", "own", 100},
		"40": {"/kubepods-poda_b.slice/pause", "sandbox", 9}, "50": {"/kubepods/podc-d/pause", "other", 2},
	} {
		dir, namespace := filepath.Join(host.Proc, pid), filepath.Join(spaces, process.namespace)
		stat := fmt.Sprintf("%s (a) b) S%s %d 0", pid, strings.Repeat(" 0", 18), process.started)
		must(t, errors.Join(os.MkdirAll(dir+"/ns", 0o700), os.WriteFile(namespace, nil, 0o600), os.Symlink(namespace, dir+"/ns/net"),
			os.WriteFile(dir+"/cgroup", []byte("0::"+process.cgroup), 0o600), os.WriteFile(dir+"/stat", []byte(stat), 0o600)))
	}
	must(t, os.Link(spaces+"/other", host.NetNSDir+"/cni-1"))
	for uid, want := range map[string]string{"a-b": host.Proc + "/40/ns/net", "c-d": host.NetNSDir + "/cni-1", "e-f": ""} {
		if got := host.NetNS(uid); got != want {
			t.Errorf("pod %s: got %q, want %q", uid, got, want)
		}
	}
}
