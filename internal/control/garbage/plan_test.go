package garbage

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/control/census"
	"cluster.local/proa/internal/control/loop"
)

// item makes an object. An owner whose name ends in ! is blocked by it.
func item(name string, owners ...string) census.Item {
	meta := &metav1.ObjectMeta{Name: name, UID: types.UID(name)}
	for _, owner := range owners {
		uid, blocks := strings.CutSuffix(owner, "!")
		meta.OwnerReferences = append(meta.OwnerReferences, metav1.OwnerReference{UID: types.UID(uid), BlockOwnerDeletion: ptr.To(blocks)})
	}
	return census.NewItem(corev1.SchemeGroupVersion.WithResource("configmaps"), meta)
}

func deleted(i census.Item, finalizer string) census.Item {
	i.DeletionTimestamp, i.Finalizers = &metav1.Time{}, []string{finalizer}
	return i
}

func summary(actions []loop.Action) string {
	var lines []string
	for _, a := range actions {
		lines = append(lines, fmt.Sprintf("%s%s %s owners=%d finalizers=%d",
			a.Verb, a.Propagation, a.Object.GetName(), len(a.Object.GetOwnerReferences()), len(a.Object.GetFinalizers())))
	}
	return strings.Join(lines, "; ")
}

func TestPlans(t *testing.T) {
	const foreground, orphan = metav1.FinalizerDeleteDependents, metav1.FinalizerOrphanDependents
	type owners = map[types.UID]census.Item
	for name, test := range map[string]struct {
		got  []loop.Action
		want string
	}{
		"a living owner keeps it": {planDependent(item("x", "a"), owners{"a": item("a")}, false), ""},
		"no owner is left":        {planDependent(item("x", "a"), nil, false), "DeleteBackground x owners=1 finalizers=0"},
		"one of two is left":      {planDependent(item("x", "a", "b"), owners{"a": item("a")}, false), "SetMetadata x owners=1 finalizers=0"},
		"an orphaning owner":      {planDependent(item("x", "a"), owners{"a": deleted(item("a"), orphan)}, false), ""},
		"a waiting owner": {
			planDependent(item("x", "a"), owners{"a": deleted(item("a"), foreground)}, true), "DeleteForeground x owners=1 finalizers=0",
		},
		"orphaning frees dependents first": {planOwner(deleted(item("a"), orphan), []census.Item{item("x", "a")}, nil), "SetMetadata x owners=0 finalizers=0"},
		"and then the owner":               {planOwner(deleted(item("a"), orphan), nil, nil), "SetMetadata a owners=0 finalizers=0"},
		"a blocking dependent holds it":    {planOwner(deleted(item("a"), foreground), []census.Item{item("x", "a!")}, nil), ""},
		"another does not":                 {planOwner(deleted(item("a"), foreground), []census.Item{item("x", "a")}, nil), "SetMetadata a owners=0 finalizers=0"},
		"nor does one that waits in turn":  {planOwner(deleted(item("a"), foreground), []census.Item{item("x", "a!")}, map[types.UID]bool{"x": true}), "SetMetadata a owners=0 finalizers=0"},
		"someone else's finalizer":         {planOwner(deleted(item("a"), "example.com/hold"), nil, nil), ""},
	} {
		if got := summary(test.got); got != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}
