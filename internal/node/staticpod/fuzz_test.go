package staticpod

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func FuzzParse(f *testing.F) {
	f.Add(clean)
	f.Add("---\n{apiVersion: v1, kind: Pod, metadata: {name: a}, spec: {volumes: [{projected: {sources: [{}]}}], containers: [{env: [{valueFrom: {}}]}]}}")
	folder := &Folder{NodeName: "n", Complete: func(*corev1.Pod) error { return nil }}
	f.Fuzz(func(t *testing.T, text string) {
		pods, _ := folder.parse([]byte(text))
		for _, pod := range pods {
			if pod.Spec.NodeName != "n" || pod.UID == "" || pod.Spec.ServiceAccountName != "" {
				t.Fatalf("%v would run", pod)
			}
		}
	})
}
