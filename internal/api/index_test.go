package api

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
)

// stir creates, binds, labels and deletes pods at random, and ends with one called "last" on the node "a".
func stir(t *testing.T, pods typedcorev1.PodInterface) error {
	ctx, random := t.Context(), rand.New(rand.NewPCG(1, 2))
	for step := range 300 {
		pod, node := newPod(fmt.Sprint("p", random.IntN(12))), []string{"", "a", "b"}[random.IntN(3)]
		switch pod.Spec.NodeName = node; random.IntN(5) { // Many of these are refused, which is as good.
		case 0, 1:
			_, _ = pods.Create(ctx, pod, metav1.CreateOptions{})
		case 2:
			_ = pods.Bind(ctx, &corev1.Binding{ObjectMeta: named(pod.Name), Target: corev1.ObjectReference{Name: node}}, metav1.CreateOptions{})
		case 3:
			_, _ = pods.Patch(ctx, pod.Name, types.MergePatchType, fmt.Appendf(nil, `{"metadata":{"labels":{"step":"%d"}}}`, step), metav1.PatchOptions{})
		default:
			_ = pods.Delete(ctx, pod.Name, *metav1.NewDeleteOptions(0))
		}
	}
	last := newPod("last")
	last.Spec.NodeName = "a"
	_, err := pods.Create(ctx, last, metav1.CreateOptions{})
	return err
}

func TestANodesPodsAreThoseThatAScanFinds(t *testing.T) {
	ctx, pods := t.Context(), shared.admin.CoreV1().Pods(newNamespace(t))
	var stirring errgroup.Group
	stirring.Go(func() error { return stir(t, pods) })
	own := metav1.ListOptions{FieldSelector: "spec.nodeName=a"}
	changes := must(pods.Watch(ctx, own))(t)
	defer changes.Stop()
	watched, listed := map[string]string{}, map[string]string{}
	for watched["last"] == "" {
		event := next(t, changes)
		pod := event.Object.(*corev1.Pod)
		if _, known := watched[pod.Name]; known == (event.Type == watch.Added) {
			t.Fatalf("%s of %s does not follow from %v", event.Type, pod.Name, watched)
		}
		if watched[pod.Name] = pod.ResourceVersion; event.Type == watch.Deleted {
			delete(watched, pod.Name)
		}
		got := must(pods.List(ctx, own))(t)
		all := must(pods.List(ctx, metav1.ListOptions{ResourceVersion: got.ResourceVersion, ResourceVersionMatch: metav1.ResourceVersionMatchExact}))(t)
		want := slices.DeleteFunc(all.Items, func(p corev1.Pod) bool { return p.Spec.NodeName != "a" })
		if diff := cmp.Diff(want, got.Items); diff != "" {
			t.Fatalf("at revision %s: %s", got.ResourceVersion, diff)
		}
	}
	succeed(t, stirring.Wait())
	for _, pod := range must(pods.List(ctx, own))(t).Items {
		listed[pod.Name] = pod.ResourceVersion
	}
	if diff := cmp.Diff(listed, watched); diff != "" || len(listed) < 2 {
		t.Errorf("the watch ends apart from the list %v: %s", listed, diff)
	}
	own.Limit = 1
	if page := must(pods.List(ctx, own))(t); len(page.Items) != 1 || page.Continue == "" {
		t.Errorf("a page of one is %v", page)
	}
}
