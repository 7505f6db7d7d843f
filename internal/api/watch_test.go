package api

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
)

func expect(t *testing.T, w watch.Interface, kind watch.EventType, name string) metav1.Object {
	t.Helper()
	event := next(t, w)
	obj, ok := event.Object.(metav1.Object)
	if !ok || event.Type != kind || obj.GetName() != name {
		t.Fatalf("got %s of %v, want %s of %q", event.Type, event.Object, kind, name)
	}
	return obj
}

func TestWatchFollowsASelector(t *testing.T) {
	for name, client := range map[string]kubernetes.Interface{
		"network":    shared.admin,
		"in-process": kubernetes.NewForConfigOrDie(shared.ClientConfig("admin", "system:masters")),
	} {
		t.Run(name, func(t *testing.T) {
			ctx, maps := t.Context(), client.CoreV1().ConfigMaps(newNamespace(t))
			label := func(value string) {
				must(maps.Patch(ctx, "a", types.MergePatchType, fmt.Appendf(nil, `{"metadata":{"labels":{"tier":%q}}}`, value), metav1.PatchOptions{}))(t)
			}
			first := must(maps.Create(ctx, &corev1.ConfigMap{ObjectMeta: named("a")}, metav1.CreateOptions{}))(t)
			label("web") // before the watch begins
			w := must(maps.Watch(ctx, metav1.ListOptions{LabelSelector: "tier in (web,api)", ResourceVersion: first.ResourceVersion}))(t)
			defer w.Stop()
			label("api")
			label("db")
			label("web")
			succeed(t, maps.Delete(ctx, "a", metav1.DeleteOptions{}))
			for _, want := range []watch.EventType{watch.Added, watch.Modified, watch.Deleted, watch.Added, watch.Deleted} {
				expect(t, w, want, "a")
			}
		})
	}
}

func TestWatchStreamsTheListFirst(t *testing.T) {
	ctx, maps := t.Context(), shared.admin.CoreV1().ConfigMaps(newNamespace(t))
	must(maps.Create(ctx, &corev1.ConfigMap{ObjectMeta: named("old")}, metav1.CreateOptions{}))(t)
	w := must(maps.Watch(ctx, metav1.ListOptions{
		SendInitialEvents: new(true), AllowWatchBookmarks: true, ResourceVersionMatch: metav1.ResourceVersionMatchNotOlderThan,
	}))(t)
	defer w.Stop()
	must(maps.Create(ctx, &corev1.ConfigMap{ObjectMeta: named("new")}, metav1.CreateOptions{}))(t)
	expect(t, w, watch.Added, "old")
	if end := expect(t, w, watch.Bookmark, ""); end.GetAnnotations()[metav1.InitialEventsAnnotationKey] != "true" {
		t.Errorf("the bookmark does not end the list: %v", end)
	}
	expect(t, w, watch.Added, "new")
}

func TestWatchBeginsWithWhatItSelects(t *testing.T) {
	ctx, maps := t.Context(), shared.admin.CoreV1().ConfigMaps(newNamespace(t))
	for name, tier := range map[string]string{"a": "web", "ab": "db", "b": "web"} {
		must(maps.Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"tier": tier}}}, metav1.CreateOptions{}))(t)
	}
	options := metav1.ListOptions{SendInitialEvents: new(true), AllowWatchBookmarks: true, ResourceVersionMatch: metav1.ResourceVersionMatchNotOlderThan}
	for _, c := range []struct{ fields, labels, want string }{
		{"", "", "a ab b"}, {"metadata.name=a", "", "a"}, {"metadata.name=c", "", ""}, {"", "tier=web", "a b"}, {"metadata.name=ab", "tier=web", ""},
	} {
		options.FieldSelector, options.LabelSelector = c.fields, c.labels
		w := must(maps.Watch(ctx, options))(t)
		for name := range strings.FieldsSeq(c.want) {
			expect(t, w, watch.Added, name)
		}
		expect(t, w, watch.Bookmark, "")
		w.Stop()
	}
	options.ResourceVersion = "1000000000"
	if _, err := maps.Watch(ctx, options); !apierrors.HasStatusCause(err, metav1.CauseTypeResourceVersionTooLarge) {
		t.Errorf("a watch from the future: %v", err)
	}
}

func TestQuietWatchEndsWithABookmark(t *testing.T) {
	ctx, ns := t.Context(), newNamespace(t)
	start := must(shared.admin.CoreV1().Secrets(ns).List(ctx, metav1.ListOptions{}))(t).ResourceVersion
	accounts := must(shared.admin.CoreV1().ServiceAccounts(ns).Watch(ctx, metav1.ListOptions{ResourceVersion: start}))(t)
	defer accounts.Stop()
	other := must(shared.admin.CoreV1().ServiceAccounts(ns).Create(ctx, &corev1.ServiceAccount{ObjectMeta: named("other")}, metav1.CreateOptions{}))(t)
	expect(t, accounts, watch.Added, "other")

	w := must(shared.admin.CoreV1().Secrets(ns).Watch(ctx, metav1.ListOptions{ResourceVersion: start, AllowWatchBookmarks: true, TimeoutSeconds: new(int64(2))}))(t)
	defer w.Stop()
	if got := expect(t, w, watch.Bookmark, "").GetResourceVersion(); got != other.ResourceVersion {
		t.Errorf("the bookmark is at %s, want %s", got, other.ResourceVersion)
	}
}

func TestWatchFromBeyondTheFeedsHistory(t *testing.T) {
	ctx, maps := t.Context(), shared.admin.CoreV1().ConfigMaps(newNamespace(t))
	start := must(maps.List(ctx, metav1.ListOptions{}))(t).ResourceVersion
	names := []string{"a", "b", "c", "d"}
	for _, name := range names {
		must(maps.Create(ctx, &corev1.ConfigMap{ObjectMeta: named(name), Data: map[string]string{"x": strings.Repeat("x", 900<<10)}}, metav1.CreateOptions{}))(t)
	}
	w := must(maps.Watch(ctx, metav1.ListOptions{ResourceVersion: start}))(t)
	defer w.Stop()
	for _, name := range names {
		expect(t, w, watch.Added, name)
	}
}

func TestPagesShowOneMoment(t *testing.T) {
	ctx, maps := t.Context(), shared.admin.CoreV1().ConfigMaps(newNamespace(t))
	for _, name := range []string{"a", "b", "c"} {
		must(maps.Create(ctx, &corev1.ConfigMap{ObjectMeta: named(name)}, metav1.CreateOptions{}))(t)
	}
	first := must(maps.List(ctx, metav1.ListOptions{Limit: 2}))(t)
	succeed(t, maps.Delete(ctx, "c", metav1.DeleteOptions{}))
	second := must(maps.List(ctx, metav1.ListOptions{Limit: 2, Continue: first.Continue}))(t)
	if len(first.Items) != 2 || len(second.Items) != 1 || second.Items[0].Name != "c" || second.Continue != "" {
		t.Errorf("got the pages %v and %v", first, second)
	}
	_, err := maps.List(ctx, metav1.ListOptions{FieldSelector: "data.x=1"})
	refused(t, err, "field label not supported")
}

func TestSharedInformersDropManagedFields(t *testing.T) {
	ns := newNamespace(t)
	must(shared.admin.CoreV1().Pods(ns).Create(t.Context(), newPod("seen"), metav1.CreateOptions{}))(t)
	pods := shared.Informers().Core().V1().Pods()
	synced := pods.Informer().HasSyncedChecker()
	shared.Informers().Start(shared.stopped)
	cache.WaitFor(t.Context(), "", synced)
	eventually(t, func() error {
		pod, err := pods.Lister().Pods(ns).Get("seen")
		if err == nil && pod.ManagedFields != nil {
			t.Errorf("the cached pod has %v", pod.ManagedFields)
		}
		return err
	})
}
