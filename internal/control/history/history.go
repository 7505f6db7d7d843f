// Package history keeps the pod templates of a StatefulSet or a DaemonSet as
// ControllerRevisions, in the form that `kubectl rollout` reads.
//
// Revisions are compared by what they mean, with today's defaults filled in,
// and never by their bytes or hashes. So a change of serialisation or of
// defaults makes no revision, and restarts no pod.
package history

import (
	"cmp"
	"encoding/json"
	"fmt"
	"hash/fnv"
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/control/owner"
	"cluster.local/proa/internal/semantic"
)

const defaultLimit = 10

// A Parent is the object whose templates are kept.
type Parent struct {
	loop.Object
	Kind     schema.GroupVersionKind
	Selector *metav1.LabelSelector
	Template *corev1.PodTemplateSpec
}

// Stored is what a plan observes of the ControllerRevisions.
type Stored struct {
	Candidates []*appsv1.ControllerRevision
	// Taken tells whether any revision in the namespace has a name.
	Taken func(name string) bool
	// Default fills in a pod spec as the API does.
	Default func(*corev1.PodSpec)
}

// A History is a parent's revisions, oldest first. The last holds the parent's template.
type History []*appsv1.ControllerRevision

// Plan returns the parent's history, or else the actions that must come before
// there is one. For a parent that is being deleted it returns neither.
func Plan(parent Parent, stored Stored) (History, []loop.Action) {
	h, actions := owner.Claim(parent.Object, parent.Kind, parent.Selector, stored.Candidates)
	if len(actions) > 0 || parent.GetDeletionTimestamp() != nil {
		return nil, actions
	}
	slices.SortFunc(h, func(a, b *appsv1.ControllerRevision) int {
		return cmp.Or(cmp.Compare(a.Revision, b.Revision), cmp.Compare(a.Name, b.Name))
	})
	next := int64(1)
	if len(h) > 0 {
		next = History(h).Latest().Revision + 1
	}
	for i, revision := range slices.Backward(h) {
		if !holds(revision, parent.Template, stored.Default) {
			continue
		}
		if i == len(h)-1 {
			return h, nil
		}
		revived := revision.DeepCopy()
		revived.Revision = next
		return nil, []loop.Action{loop.Update(revived)}
	}
	return nil, []loop.Action{loop.Create(newRevision(parent, next, stored.Taken))}
}

// Latest returns the revision that holds the parent's template.
func (h History) Latest() *appsv1.ControllerRevision { return h[len(h)-1] }

// Prune deletes the oldest of the revisions that are not in use, down to limit.
func (h History) Prune(limit *int32, inUse func(*appsv1.ControllerRevision) bool) (actions []loop.Action) {
	unused := slices.DeleteFunc(slices.Clone(h[:len(h)-1]), func(revision *appsv1.ControllerRevision) bool {
		return revision.DeletionTimestamp != nil || inUse(revision)
	})
	keep := max(int(ptr.Deref(limit, defaultLimit)), 0)
	for _, revision := range unused[:max(len(unused)-keep, 0)] {
		actions = append(actions, loop.Delete(revision))
	}
	return actions
}

// Hash returns the short name by which a DaemonSet's pods refer to a revision.
func Hash(revision *appsv1.ControllerRevision) string {
	if hash := revision.Labels[appsv1.ControllerRevisionHashLabelKey]; hash != "" {
		return hash
	}
	return string(revision.UID)
}

// Template returns the template in a revision, or nil if it holds something else.
func Template(revision *appsv1.ControllerRevision) *corev1.PodTemplateSpec {
	var patch struct {
		Spec struct{ Template *corev1.PodTemplateSpec }
	}
	if json.Unmarshal(revision.Data.Raw, &patch) != nil {
		return nil
	}
	return patch.Spec.Template
}

func holds(revision *appsv1.ControllerRevision, want *corev1.PodTemplateSpec, setDefaults func(*corev1.PodSpec)) bool {
	have := Template(revision)
	if have == nil {
		return false
	}
	want = want.DeepCopy()
	setDefaults(&have.Spec)
	setDefaults(&want.Spec)
	return semantic.Equal(have, want)
}

func newRevision(parent Parent, number int64, taken func(name string) bool) *appsv1.ControllerRevision {
	data := patchOf(parent.Template)
	var name, hash string
	for collisions := 0; name == "" || taken(name); collisions++ {
		sum := fnv.New32a()
		fmt.Fprintf(sum, "%s%d", data, collisions)
		hash = rand.SafeEncodeString(fmt.Sprint(sum.Sum32()))
		name = parent.GetName()[:min(len(parent.GetName()), validation.DNS1123SubdomainMaxLength-1-len(hash))] + "-" + hash
	}
	annotations := maps.Clone(parent.GetAnnotations()) // for the change cause
	delete(annotations, corev1.LastAppliedConfigAnnotation)
	return &appsv1.ControllerRevision{
		ObjectMeta: metav1.ObjectMeta{
			Namespace:       parent.GetNamespace(),
			Name:            name,
			Labels:          labels.Merge(parent.Template.Labels, labels.Set{appsv1.ControllerRevisionHashLabelKey: hash}),
			Annotations:     annotations,
			OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(parent, parent.Kind)},
		},
		Data:     runtime.RawExtension{Raw: data},
		Revision: number,
	}
}

// patchOf returns the strategic merge patch that puts a template back. Its keys
// are sorted, because kubectl compares it with its own byte for byte.
func patchOf(template *corev1.PodTemplateSpec) []byte {
	fields, _ := runtime.DefaultUnstructuredConverter.ToUnstructured(template) // a template always converts,
	fields["$patch"] = "replace"
	data, _ := json.Marshal(fields) // and encodes
	return fmt.Appendf(nil, `{"spec":{"template":%s}}`, data)
}
