package why

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

const conditionAdvice = "Correct what that message names. The condition then turns by itself."

type conditioned struct {
	Conditions []struct{ Type, Status, Reason, Message string }
}

// A reporter is any object, with the places in which Kubernetes and Gateway API put conditions.
type reporter struct {
	Status struct {
		conditioned
		Parents, Listeners, Ancestors []conditioned
	}
}

// amiss goes by convention: most conditions should be true, and those named for a trouble should not.
func amiss(kind, status string) bool {
	has := func(words ...string) bool {
		return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(kind, word) })
	}
	switch {
	case has("Fail", "Error", "Degraded", "Stalled", "Conflicted", "Invalid", "Denied", "Pressure", "NonStructural"):
		return status == string(metav1.ConditionTrue)
	case has("Ready", "Available", "Accepted", "Programmed", "Resolved", "Established", "Bound", "Synced", "Healthy", "Allowed"):
		return status != string(metav1.ConditionTrue)
	}
	return false
}

// conditions is for the kinds that have no chain of their own.
func (q *inquiry) conditions(object *unstructured.Unstructured) error {
	var r reporter
	if text, err := object.MarshalJSON(); err == nil {
		_ = json.Unmarshal(text, &r) // A status of another shape has no conditions.
	}
	var seen []string
	for _, part := range slices.Concat([]conditioned{r.Status.conditioned}, r.Status.Parents, r.Status.Listeners, r.Status.Ancestors) {
		for _, c := range part.Conditions {
			state := c.Type + " is " + strings.ToLower(c.Status)
			if seen = append(seen, state); amiss(c.Type, c.Status) {
				q.step(object.GetKind(), object.GetName(), state)
				return q.conclude(fmt.Sprintf("%s (%s): %s", state, c.Reason, c.Message), conditionAdvice)
			}
		}
	}
	if len(seen) > 0 {
		return q.well(some(seen))
	} else if warning := q.events(object).warning(); warning != "" {
		return q.conclude("its last warning was: "+warning, "Correct what that message names.")
	}
	return q.well("it reports no conditions and no warnings")
}
