package admit

import (
	"context"
	"fmt"
	"hash/maphash"
	"maps"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/admission"
	quotamath "k8s.io/apiserver/pkg/quota/v1"
	resourcehelper "k8s.io/component-helpers/resource"

	"cluster.local/proa/internal/api/kinds"
	"cluster.local/proa/internal/quota"
)

// Quota returns the step that charges an object to its namespace's
// ResourceQuotas. It must be the last, so that what it charges is stored.
func Quota(registry *kinds.Registry) admission.Interface {
	q := &quotas{registry: registry, seed: maphash.MakeSeed()}
	return validator(q.admit)
}

type quotas struct {
	registry *kinds.Registry
	// A charge is conditional on the quota's version. The locks, a namespace to
	// one, only spare this server's requests from losing to each other.
	seed  maphash.Seed
	turns [16]sync.Mutex
}

func (q *quotas) admit(ctx context.Context, a admission.Attributes) error {
	resource, sub := a.GetResource().GroupResource(), a.GetSubresource()
	grows := a.GetOperation() == admission.Update && (resource == quota.Pods || resource == quota.Services || resource == quota.Claims)
	if a.GetNamespace() == "" || sub != "" && sub != "resize" || !grows && a.GetOperation() != admission.Create || resource.Resource == "events" {
		return nil
	}
	all, err := kinds.List[*corev1.ResourceQuota](ctx, q.registry, a.GetNamespace())
	if err != nil || len(all) == 0 {
		return err
	}
	turn := &q.turns[maphash.String(q.seed, a.GetNamespace())%uint64(len(q.turns))]
	turn.Lock()
	defer turn.Unlock()
	for paid := map[string]bool{}; ; {
		if err := q.chargeAll(ctx, a, paid); !apierrors.IsConflict(err) {
			return err
		}
	}
}

// chargeAll charges no quota unless every one has room. It skips those that an
// earlier try has paid.
func (q *quotas) chargeAll(ctx context.Context, a admission.Attributes, paid map[string]bool) error {
	all, err := kinds.List[*corev1.ResourceQuota](ctx, q.registry, a.GetNamespace())
	if err != nil {
		return err
	}
	var due []*corev1.ResourceQuota
	for _, limit := range all {
		if paid[limit.Name] {
			continue
		}
		if charged, err := charge(limit, a); err != nil {
			return admission.NewForbidden(a, err)
		} else if charged && !a.IsDryRun() {
			due = append(due, limit)
		}
	}
	for _, limit := range due {
		if err := kinds.UpdateStatus(ctx, q.registry, limit); err != nil && !apierrors.IsNotFound(err) {
			return err
		}
		paid[limit.Name] = true
	}
	return nil
}

// charge adds to the quota's usage what the request adds, or says why it cannot.
func charge(limit *corev1.ResourceQuota, a admission.Attributes) (charged bool, err error) {
	resource := a.GetResource().GroupResource()
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(limit.Status.Hard)), func(name corev1.ResourceName) bool { return quota.ResourceOf(name) != resource })
	usage := func(obj runtime.Object) corev1.ResourceList {
		if obj == nil || !quota.Covers(limit, obj) {
			return nil
		}
		return quotamath.Mask(quota.Usage(resource, obj), names)
	}
	if pod, ok := created[*corev1.Pod](a); ok && quota.Covers(limit, pod) {
		if missing := unstated(pod, names); missing != "" {
			return false, fmt.Errorf("failed quota: %s: must specify %s", limit.Name, missing)
		}
	}
	more := quotamath.RemoveZeros(quotamath.SubtractWithNonNegativeResult(usage(a.GetObject()), usage(a.GetOldObject())))
	total := quotamath.Add(limit.Status.Used, more)
	var over []corev1.ResourceName
	for _, name := range slices.Sorted(maps.Keys(more)) {
		if _, known := limit.Status.Used[name]; !known {
			return false, fmt.Errorf("status unknown for quota: %s, resources: %s", limit.Name, name)
		}
		if sum := total[name]; sum.Cmp(limit.Status.Hard[name]) > 0 {
			over = append(over, name)
		}
	}
	if len(over) > 0 {
		return false, fmt.Errorf("exceeded quota: %s, requested: %s, used: %s, limited: %s",
			limit.Name, spell(more, over), spell(limit.Status.Used, over), spell(limit.Status.Hard, over))
	}
	limit.Status.Used = total
	return len(more) > 0, nil
}

// unstated names the CPU and memory that a quota limits and a container does
// not state, and so could use without being charged.
func unstated(pod *corev1.Pod, names []corev1.ResourceName) string {
	if resourcehelper.IsPodLevelResourcesSet(pod) {
		return ""
	}
	var missing []string
	for _, name := range names {
		bare, isLimit := strings.CutPrefix(strings.TrimPrefix(string(name), "requests."), "limits.")
		var silent []string
		for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
			stated := c.Resources.Requests
			if isLimit {
				stated = c.Resources.Limits
			}
			if _, ok := stated[corev1.ResourceName(bare)]; !ok && (bare == "cpu" || bare == "memory") {
				silent = append(silent, c.Name)
			}
		}
		if len(silent) > 0 {
			missing = append(missing, fmt.Sprintf("%s for: %s", name, strings.Join(silent, ",")))
		}
	}
	return strings.Join(missing, "; ")
}

func spell(list corev1.ResourceList, names []corev1.ResourceName) string {
	var parts []string
	for _, name := range names {
		amount := list[name]
		parts = append(parts, fmt.Sprintf("%s=%s", name, &amount))
	}
	return strings.Join(parts, ",")
}
