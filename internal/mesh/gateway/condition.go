package gateway

import (
	"fmt"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// A fault is why a condition does not hold. Its reason is one of Gateway API's.
type fault struct{ reason, message string }

func faultf(reason, format string, args ...any) *fault {
	return &fault{reason, fmt.Sprintf(format, args...)}
}

// holds returns a condition that is true unless there is a fault.
func holds(name string, unless *fault) metav1.Condition {
	if unless != nil {
		return metav1.Condition{Type: name, Status: metav1.ConditionFalse, Reason: unless.reason, Message: unless.message}
	}
	return metav1.Condition{Type: name, Status: metav1.ConditionTrue, Reason: name}
}

// raised returns a condition whose being true is the fault.
func raised(name string, by *fault) metav1.Condition {
	return metav1.Condition{Type: name, Status: metav1.ConditionTrue, Reason: by.reason, Message: by.message}
}

// stamp dates new conditions of an object. One that has not changed keeps its time.
func stamp(old []metav1.Condition, object metav1.Object, now metav1.Time, conditions ...metav1.Condition) []metav1.Condition {
	for i := range conditions {
		c := &conditions[i]
		c.ObservedGeneration, c.LastTransitionTime = object.GetGeneration(), now
		if before := meta.FindStatusCondition(old, c.Type); before != nil && before.Status == c.Status {
			c.LastTransitionTime = before.LastTransitionTime
		}
	}
	return conditions
}
