package history

import (
	"cmp"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/control/looptest"
)

func parent(image string) Parent {
	return Parent{
		Object: &appsv1.DaemonSet{ObjectMeta: looptest.Meta("d")}, Kind: appsv1.SchemeGroupVersion.WithKind("DaemonSet"),
		Selector: looptest.Selector(), Template: new(looptest.Template(image)),
	}
}

func untaken(string) bool { return false }

func revision(image string, number int64) *appsv1.ControllerRevision {
	r := newRevision(parent(image), number, untaken)
	r.Name = image
	return r
}

func stored(revisions ...*appsv1.ControllerRevision) Stored {
	return Stored{Candidates: revisions, Taken: untaken, Default: func(spec *corev1.PodSpec) {
		spec.DNSPolicy = cmp.Or(spec.DNSPolicy, corev1.DNSClusterFirst)
	}}
}

func TestPlanNumbersTheTemplateLast(t *testing.T) {
	for image, verb := range map[string]loop.Verb{"new": loop.VerbCreate, "v1": loop.VerbUpdate} {
		h, actions := Plan(parent(image), stored(revision("v2", 5), revision("v1", 1)))
		written := looptest.Written[*appsv1.ControllerRevision](actions, verb)
		if h != nil || len(written) != 1 || written[0].Revision != 6 || Template(written[0]).Spec.Containers[0].Image != image {
			t.Errorf("%s: planned %v", image, actions)
		}
	}
}

func TestOtherBytesAndNewDefaultsMakeNoRevision(t *testing.T) {
	old := revision("v1", 1)
	old.Data.Raw = []byte(`{"spec": {"template": {"spec": {"volumes": [], "containers": [{"image": "v1", "name": "c"}]},
		"metadata": {"creationTimestamp": null, "labels": {"app": "test"}}, "$patch": "replace"}}}`)
	p := parent("v1")
	p.Template.Spec.DNSPolicy = corev1.DNSClusterFirst
	if h, actions := Plan(p, stored(old)); len(actions) > 0 || h.Latest() != old {
		t.Errorf("planned %v", actions)
	}
}

func TestTakenNameIsAvoided(t *testing.T) {
	first := newRevision(parent("v1"), 1, untaken).Name
	if second := newRevision(parent("v1"), 1, func(name string) bool { return name == first }).Name; second == first {
		t.Errorf("%s was used again", first)
	}
}

func TestPruneSparesWhatIsInUse(t *testing.T) {
	h := History{revision("v1", 1), revision("v2", 2), revision("v3", 3), revision("v4", 4)}
	inUse := func(r *appsv1.ControllerRevision) bool { return r.Name == "v1" }
	looptest.Expect(t, h.Prune(nil, inUse), "")
	looptest.Expect(t, h.Prune(new(int32(1)), inUse), "Delete v2")
	looptest.Expect(t, h.Prune(new(int32(0)), inUse), "Delete v2, Delete v3")
}
