package quota

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

func TestAFreshChargeIsNotGivenBack(t *testing.T) {
	pods := func(n string) corev1.ResourceList {
		return corev1.ResourceList{corev1.ResourcePods: resource.MustParse(n)}
	}
	changed := time.Unix(1000, 0)
	for _, test := range []struct {
		counted string
		after   time.Duration
		want    int64
	}{{"2", 0, 3}, {"2", chargeSettles, 2}, {"4", 0, 4}} {
		q := &corev1.ResourceQuota{Spec: corev1.ResourceQuotaSpec{Hard: pods("5")}, Status: corev1.ResourceQuotaStatus{Hard: pods("5"), Used: pods("3")}}
		for _, action := range plan(q, pods(test.counted), changed, changed.Add(test.after)) {
			if updated, ok := action.Object.(*corev1.ResourceQuota); ok {
				q = updated
			}
		}
		if got := q.Status.Used.Pods().Value(); got != test.want {
			t.Errorf("%s counted, %s after 3 were charged: the status says %d, want %d", test.counted, test.after, got, test.want)
		}
	}
}
