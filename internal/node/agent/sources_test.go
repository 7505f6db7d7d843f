package agent

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
)

func TestAPodWithoutServiceLinksHearsOnlyOfTheAPI(t *testing.T) {
	services := cache.NewIndexer(cache.MetaNamespaceKeyFunc, cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc})
	for _, namespace := range []string{"default", "own", "other"} {
		if err := services.Add(&corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "kubernetes"}}); err != nil {
			t.Fatal(err)
		}
	}
	for links, want := range map[bool]string{true: "default own", false: "default"} {
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "own"}, Spec: corev1.PodSpec{EnableServiceLinks: &links}}
		var namespaces []string
		for _, service := range linkedServices(corelisters.NewServiceLister(services), pod) {
			namespaces = append(namespaces, service.Namespace)
		}
		if got := strings.Join(namespaces, " "); got != want {
			t.Errorf("with enableServiceLinks: %t, it hears of the Services in %q, want %q", links, got, want)
		}
	}
}
