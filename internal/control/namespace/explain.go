package namespace

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cluster.local/proa/internal/control/census"
)

// explain returns the namespace with conditions that say what it waits for.
func explain(namespace *corev1.Namespace, contents []census.Item, now time.Time) *corev1.Namespace {
	resources, finalizers := map[string]int{}, map[string]int{}
	for _, item := range contents {
		resources[item.Resource.Resource+"."+item.Resource.Group]++
		for _, finalizer := range item.Finalizers {
			finalizers[finalizer]++
		}
	}
	explained := namespace.DeepCopy()
	say := func(kind corev1.NamespaceConditionType, reason, opening, format string, counts map[string]int) {
		var parts []string
		for _, name := range slices.Sorted(maps.Keys(counts)) {
			parts = append(parts, fmt.Sprintf(format, name, counts[name]))
		}
		conditions := &explained.Status.Conditions
		c := corev1.NamespaceCondition{Type: kind, Status: corev1.ConditionTrue, Reason: reason, Message: opening + strings.Join(parts, ", "), LastTransitionTime: metav1.NewTime(now)}
		switch i := slices.IndexFunc(*conditions, func(c corev1.NamespaceCondition) bool { return c.Type == kind }); {
		case i >= 0 && len(parts) == 0:
			*conditions = slices.Delete(*conditions, i, i+1)
		case i >= 0:
			(*conditions)[i].Message = c.Message
		case len(parts) > 0:
			*conditions = append(*conditions, c)
		}
	}
	say(corev1.NamespaceContentRemaining, "SomeResourcesRemain", "Some resources are remaining: ", "%s has %d resource instances", resources)
	say(corev1.NamespaceFinalizersRemaining, "SomeFinalizersRemain", "Some content in the namespace has finalizers remaining: ", "%s in %d resource instances", finalizers)
	return explained
}
