package deployment

import (
	"encoding/json"
	"fmt"
	"hash/fnv"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/semantic"
)

const (
	revisionAnnotation = "deployment.kubernetes.io/revision"
	// historyAnnotation lists the revisions that a ReplicaSet served before rollbacks.
	historyAnnotation = "deployment.kubernetes.io/revision-history"
	longestHistory    = 2000 // bytes
	hashLabel         = appsv1.DefaultDeploymentUniqueLabelKey
)

func revision(set *appsv1.ReplicaSet) int {
	n, _ := strconv.Atoi(set.Annotations[revisionAnnotation])
	return n
}

// currentRevision is higher than every old one, also after a rollback.
func (r rollout) currentRevision() string {
	n := max(revision(r.current), 1)
	if len(r.old) > 0 {
		n = max(n, revision(r.old[len(r.old)-1])+1)
	}
	return strconv.Itoa(n)
}

// hasTemplate compares templates and not hashes, so a change in how they are
// hashed starts no rollout.
func (r rollout) hasTemplate(set *appsv1.ReplicaSet) bool {
	want, have := r.Spec.Template, set.Spec.Template
	anyHash := labels.Set{hashLabel: ""}
	want.Labels, have.Labels = labels.Merge(want.Labels, anyHash), labels.Merge(have.Labels, anyHash)
	return semantic.Equal(want, have)
}

// newReplicaSet returns an empty ReplicaSet for the Deployment's template.
func (r rollout) newReplicaSet() *appsv1.ReplicaSet {
	hash := templateHash(&r.Spec.Template, ptr.Deref(r.Status.CollisionCount, 0))
	template, selector := r.Spec.Template.DeepCopy(), r.Spec.Selector.DeepCopy()
	template.Labels = labels.Merge(template.Labels, labels.Set{hashLabel: hash})
	selector.MatchLabels = labels.Merge(selector.MatchLabels, labels.Set{hashLabel: hash})
	prefix := r.Name[:min(len(r.Name), validation.DNS1123SubdomainMaxLength-1-len(hash))]
	return &appsv1.ReplicaSet{
		ObjectMeta: metav1.ObjectMeta{
			Namespace:       r.Namespace,
			Name:            prefix + "-" + hash,
			Labels:          template.Labels,
			OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(r.Deployment, kind)},
		},
		Spec: appsv1.ReplicaSetSpec{Replicas: ptr.To[int32](0), Selector: selector, Template: *template},
	}
}

// stamp gives the current ReplicaSet what it takes from the Deployment besides
// the template. `kubectl rollout history` reads these annotations.
func (r rollout) stamp(set *appsv1.ReplicaSet) {
	set.Spec.MinReadySeconds = r.Spec.MinReadySeconds
	own := []string{corev1.LastAppliedConfigAnnotation, revisionAnnotation, historyAnnotation, desiredAnnotation, maxAnnotation}
	for key, value := range r.Annotations {
		if !slices.Contains(own, key) {
			metav1.SetMetaDataAnnotation(&set.ObjectMeta, key, value)
		}
	}
	if was := set.Annotations[revisionAnnotation]; was != "" && was != r.currentRevision() {
		history := strings.TrimPrefix(set.Annotations[historyAnnotation]+","+was, ",")
		for len(history) > longestHistory {
			_, history, _ = strings.Cut(history, ",")
		}
		set.Annotations[historyAnnotation] = history
	}
	metav1.SetMetaDataAnnotation(&set.ObjectMeta, revisionAnnotation, r.currentRevision())
}

func templateHash(template *corev1.PodTemplateSpec, collisions int32) string {
	hash := fnv.New32a()
	_ = json.NewEncoder(hash).Encode(template) // neither side can fail
	fmt.Fprint(hash, collisions)
	return rand.SafeEncodeString(fmt.Sprint(hash.Sum32()))
}
