package statefulset

import (
	"fmt"
	"slices"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/informers"

	"cluster.local/proa/internal/control/history"
	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/control/looptest"
)

type (
	pods   = []*corev1.Pod
	change = func(*appsv1.StatefulSetSpec)
)

func newSet(image string, changes ...change) *appsv1.StatefulSet {
	set := &appsv1.StatefulSet{
		ObjectMeta: looptest.Meta("db"),
		Spec: appsv1.StatefulSetSpec{
			Replicas: new(int32(3)), Selector: looptest.Selector(), Template: looptest.Template(image), ServiceName: "peers",
			UpdateStrategy: appsv1.StatefulSetUpdateStrategy{RollingUpdate: &appsv1.RollingUpdateStatefulSetStrategy{}},
		},
		Status: appsv1.StatefulSetStatus{CurrentRevision: "old"},
	}
	for _, change := range changes {
		change(&set.Spec)
	}
	return set
}

func parallel(s *appsv1.StatefulSetSpec) { s.PodManagementPolicy = appsv1.ParallelPodManagement }

func onDelete(s *appsv1.StatefulSetSpec) {
	s.UpdateStrategy = appsv1.StatefulSetUpdateStrategy{Type: appsv1.OnDeleteStatefulSetStrategyType}
}

func replicas(n int32) change { return func(s *appsv1.StatefulSetSpec) { s.Replicas = &n } }

func partition(n int32) change {
	return func(s *appsv1.StatefulSetSpec) { s.UpdateStrategy.RollingUpdate.Partition = &n }
}

func maxUnavailable(n int32) change {
	return func(s *appsv1.StatefulSetSpec) {
		s.UpdateStrategy.RollingUpdate.MaxUnavailable = new(intstr.FromInt32(n))
	}
}

func from(n int32) change {
	return func(s *appsv1.StatefulSetSpec) { s.Ordinals = &appsv1.StatefulSetOrdinals{Start: n} }
}

func claims(whenDeleted, whenScaled appsv1.PersistentVolumeClaimRetentionPolicyType) change {
	return func(s *appsv1.StatefulSetSpec) {
		s.VolumeClaimTemplates = []corev1.PersistentVolumeClaim{{ObjectMeta: metav1.ObjectMeta{Name: "data"}}}
		s.PersistentVolumeClaimRetentionPolicy = &appsv1.StatefulSetPersistentVolumeClaimRetentionPolicy{WhenDeleted: whenDeleted, WhenScaled: whenScaled}
	}
}

const old = appsv1.StatefulSetRevisionLabel + "=old"

// pod returns a member of the revision "new", unless its states include old.
func pod(ordinal int, states ...string) *corev1.Pod {
	identity := []string{fmt.Sprint(appsv1.StatefulSetPodNameLabel, "=db-", ordinal), fmt.Sprint(appsv1.PodIndexLabel, "=", ordinal)}
	states = append(append(identity, appsv1.StatefulSetRevisionLabel+"=new"), states...)
	return looptest.Pod(fmt.Sprint("db-", ordinal), metav1.NewControllerRef(newSet(""), kind), states...)
}

func noDefaults(*corev1.PodSpec) {}

// planFor plans a set on its way from the revision "old" to "new", which are also
// their images. The name db-9 is taken, and db-2 alone may have a claim.
func planFor(members pods, claim *corev1.PersistentVolumeClaim, changes ...change) []loop.Action {
	stored := history.Stored{Taken: func(string) bool { return false }, Default: noDefaults}
	for _, image := range []string{"old", "new"} {
		set := newSet(image)
		_, actions := history.Plan(history.Parent{Object: set, Kind: kind, Selector: set.Spec.Selector, Template: &set.Spec.Template}, stored)
		actions[0].Object.SetName(image)
		stored.Candidates = append(stored.Candidates, actions[0].Object.(*appsv1.ControllerRevision))
	}
	return plan(newSet("new", changes...), observed{
		pods: members, revisions: stored, podTaken: func(name string) bool { return name == "db-9" },
		claim: func(name string) *corev1.PersistentVolumeClaim {
			return map[string]*corev1.PersistentVolumeClaim{"data-db-2": claim}[name]
		},
	}, looptest.Now)
}

func TestPlan(t *testing.T) {
	outdated := pods{pod(0, old), pod(1, old), pod(2, old)}
	for name, c := range map[string]struct {
		changes []change
		pods    pods
		want    string
	}{
		"starts with the first":        {nil, nil, "Create db-0"},
		"starts at its start ordinal":  {[]change{from(5)}, pods{pod(0)}, "Create db-5"},
		"waits for a predecessor":      {nil, pods{pod(0, "unready")}, ""},
		"waits for a pod to leave":     {nil, pods{pod(0, "deleted"), pod(1), pod(2)}, ""},
		"waits for a foreign namesake": {[]change{from(9)}, nil, ""},
		"waits out minReadySeconds":    {[]change{func(s *appsv1.StatefulSetSpec) { s.MinReadySeconds = 70 }}, pods{pod(0)}, "Wake 10s"},
		"clears away a failed pod":     {nil, pods{pod(0), pod(1, "failed")}, "Delete db-1"},
		"restores a pod's identity":    {nil, pods{pod(0), pod(1, appsv1.PodIndexLabel+"=7"), pod(2)}, "Update db-1"},
		"parallel does not wait":       {[]change{parallel}, pods{pod(0, "unready")}, "Create db-1, Create db-2"},
		"makes claims before pods":     {[]change{parallel, replicas(2), claims("", "")}, nil, "Create data-db-0, Create data-db-1, Create db-0, Create db-1"},

		"shrinks from the top":        {[]change{replicas(1)}, pods{pod(0), pod(1), pod(2)}, "Delete db-2"},
		"shrinks one at a time":       {[]change{replicas(1)}, pods{pod(0), pod(1), pod(2, "deleted")}, ""},
		"does not shrink when unwell": {[]change{replicas(0)}, pods{pod(0, "unready"), pod(1, "unready")}, ""},
		"drops a lone unwell pod":     {[]change{replicas(0)}, pods{pod(0), pod(1, "unready")}, "Delete db-1"},
		"parallel shrinks at once":    {[]change{parallel, replicas(1)}, pods{pod(0, "unready"), pod(1), pod(2)}, "Delete db-2, Delete db-1"},

		"updates from the top":             {nil, outdated, "Delete db-2"},
		"updates several if it may":        {[]change{maxUnavailable(2)}, outdated, "Delete db-2, Delete db-1"},
		"stops at the partition":           {[]change{maxUnavailable(3), partition(2)}, outdated, "Delete db-2"},
		"stops at a broken pod":            {[]change{parallel}, pods{pod(0, old), pod(1, old), pod(2, "unready")}, ""},
		"parallel replaces the unready":    {[]change{parallel}, pods{pod(0, old, "unready"), pod(1, old), pod(2, old)}, "Delete db-0"},
		"OnDelete leaves the outdated":     {[]change{onDelete}, outdated, ""},
		"adopts only what bears its names": {nil, pods{pod(0, "orphan"), looptest.Pod("db-01", &metav1.OwnerReference{}, "orphan")}, "Confirm db, SetMetadata db-0"},
	} {
		t.Run(name, func(t *testing.T) { looptest.Expect(t, planFor(c.pods, nil, c.changes...), c.want) })
	}
}

func TestPodsHaveTheirIdentityAndRevision(t *testing.T) {
	var got []string
	for _, p := range looptest.Written[*corev1.Pod](planFor(nil, nil, parallel, from(4), replicas(2), partition(1), claims("", "")), loop.VerbCreate) {
		got = append(got, fmt.Sprintf("%s.%s %s %s %s %s", p.Spec.Hostname, p.Spec.Subdomain, p.Labels[appsv1.PodIndexLabel],
			revisionOf(p), p.Spec.Containers[0].Image, p.Spec.Volumes[0].PersistentVolumeClaim.ClaimName))
	}
	if want := []string{"db-4.peers 4 old old data-db-4", "db-5.peers 5 new new data-db-5"}; !slices.Equal(got, want) {
		t.Errorf("made %q, want %q", got, want)
	}
}

func TestRetention(t *testing.T) {
	set, member := *metav1.NewControllerRef(newSet(""), kind), *metav1.NewControllerRef(pod(2), corev1.SchemeGroupVersion.WithKind("Pod"))
	foreign := metav1.OwnerReference{Name: "operator", Controller: new(true)}
	type refs = []metav1.OwnerReference
	for name, c := range map[string]struct {
		changes []change
		before  refs
		want    string
	}{
		"goes with the set":       {[]change{claims("Delete", "Retain")}, nil, "db"},
		"goes with a surplus pod": {[]change{claims("Delete", "Delete"), replicas(2)}, refs{set}, "db-2"},
		"is wanted again":         {[]change{claims("Retain", "Delete")}, refs{member}, ""},
		"is retained after all":   {[]change{claims("Retain", "Retain"), replicas(2)}, refs{set}, ""},
		"is another's":            {[]change{claims("Delete", "Delete"), replicas(2)}, refs{foreign}, "operator"},
	} {
		claim := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{OwnerReferences: c.before}}
		if written := looptest.Written[*corev1.PersistentVolumeClaim](planFor(pods{pod(0), pod(1), pod(2)}, claim, c.changes...), loop.VerbSetMetadata); written != nil {
			claim = written[0]
		}
		var got string
		for _, ref := range claim.OwnerReferences {
			got += ref.Name
		}
		if got != c.want {
			t.Errorf("%s: owned by %q, want %q", name, got, c.want)
		}
	}
	doomed := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{OwnerReferences: refs{member}}}
	looptest.Expect(t, planFor(pods{pod(0), pod(1)}, doomed, claims("Retain", "Delete")), "")
}

func build(shared informers.SharedInformerFactory) (loop.Controller, error) {
	return New(shared, noDefaults)
}

func TestRollingUpdateKeepsItsBound(t *testing.T) {
	looptest.Explore(t, func(t *testing.T, w *looptest.World) {
		size, limit := 1+w.Rand.Int32N(5), 1+w.Rand.Int32N(3)
		set := newSet("v0", replicas(size), maxUnavailable(limit), claims("Delete", "Retain"))
		if w.Rand.IntN(2) == 0 {
			parallel(&set.Spec)
		}
		w.Create(set)
		w.Settle(time.Minute)
		w.OnWrite = func(_, _ loop.Object) {
			all := looptest.List[*corev1.Pod](w)
			expectDistinct(t, all)
			if n := int32(looptest.Count(all, looptest.Serving)); !w.Harmful && n < size-limit {
				t.Fatalf("%d of %d pods serve, and only %d may not", n, size, limit)
			}
		}
		for _, image := range []string{"v1", "v0", "v2"} {
			looptest.Edit(w, set, func(s *appsv1.StatefulSet) { s.Spec.Template = looptest.Template(image) })
			w.Churn(w.Rand.IntN(100))
		}
		expectRolledOut(t, w, set)
		if n := len(looptest.List[*corev1.PersistentVolumeClaim](w)); n != int(size) {
			t.Errorf("%d claims for %d pods", n, size)
		}
	}, build)
}

func TestScalingInMidUpdateConverges(t *testing.T) {
	looptest.Explore(t, func(t *testing.T, w *looptest.World) {
		set := newSet("v0", func(s *appsv1.StatefulSetSpec) {
			s.MinReadySeconds, s.RevisionHistoryLimit = w.Rand.Int32N(3), new(int32(0))
		})
		w.Create(set)
		w.OnWrite = func(_, _ loop.Object) { expectDistinct(t, looptest.List[*corev1.Pod](w)) }
		for range 5 {
			w.Churn(w.Rand.IntN(80))
			looptest.Edit(w, set, func(s *appsv1.StatefulSet) {
				s.Spec = newSet(fmt.Sprint("v", w.Rand.IntN(3)), replicas(w.Rand.Int32N(5)), from(w.Rand.Int32N(2))).Spec
				s.Spec.MinReadySeconds, s.Spec.RevisionHistoryLimit = set.Spec.MinReadySeconds, set.Spec.RevisionHistoryLimit
			})
		}
		expectRolledOut(t, w, set)
		if n := len(looptest.List[*appsv1.ControllerRevision](w)); n != 1 {
			t.Errorf("%d revisions are left, want 1", n)
		}
	}, build)
}

func expectDistinct(t *testing.T, all pods) {
	hosts := map[string]bool{}
	for _, p := range all {
		hosts[p.Spec.Hostname] = true
	}
	if len(hosts) != len(all) {
		t.Fatalf("%d pods share the identities %v", len(all), hosts)
	}
}

func expectRolledOut(t *testing.T, w *looptest.World, set *appsv1.StatefulSet) {
	t.Helper()
	w.Settle(time.Minute)
	set = looptest.Get(w, set)
	all, want := looptest.List[*corev1.Pod](w), *set.Spec.Replicas
	updated := looptest.Count(all, func(p *corev1.Pod) bool {
		return looptest.Serving(p) && p.Spec.Containers[0].Image == set.Spec.Template.Spec.Containers[0].Image
	})
	if s := set.Status; len(all) != int(want) || updated != int(want) || s.AvailableReplicas != want || s.CurrentRevision != s.UpdateRevision {
		t.Errorf("%d pods, %d of them updated, want %d; status %+v", len(all), updated, want, s)
	}
}
