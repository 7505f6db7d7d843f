package manifest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"cluster.local/proa/internal/await"
)

var definitionKind = schema.GroupKind{Group: "apiextensions.k8s.io", Kind: "CustomResourceDefinition"}

// awaited says of each kind that takes time what an object still lacks, or nothing.
var awaited = map[schema.GroupKind]func(Object) string{
	definitionKind: func(o Object) string { return unless(holds(o, "Established"), "not served yet") },
	{Kind: "Pod"}: func(o Object) string {
		return unless(holds(o, "Ready") || text(o, "status", "phase") == "Succeeded", "not ready")
	},
	{Group: "batch", Kind: "Job"}: func(o Object) string { return unless(holds(o, "Complete") || holds(o, "Suspended"), "not complete") },
	{Group: "apps", Kind: "DaemonSet"}: func(o Object) string {
		return replicas(o, number(o, "status", "desiredNumberScheduled"), "numberReady", "updatedNumberScheduled")
	},
	{Group: "apps", Kind: "Deployment"}: func(o Object) string {
		wanted := number(o, "spec", "replicas")
		return cmp.Or(replicas(o, wanted, "readyReplicas", "updatedReplicas"), unless(number(o, "status", "replicas") <= wanted, "old pods remain"))
	},
	{Group: "apps", Kind: "StatefulSet"}: func(o Object) string {
		return replicas(o, number(o, "spec", "replicas"), "readyReplicas", "replicas")
	},
}

func unless(done bool, lack string) string {
	if done {
		return ""
	}
	return lack
}

func replicas(o Object, wanted int64, readyField, updatedField string) string {
	ready := min(number(o, "status", readyField), number(o, "status", updatedField))
	return unless(ready >= wanted && number(o, "status", "observedGeneration") >= o.GetGeneration(), fmt.Sprintf("%d of %d ready", ready, wanted))
}

// These read what is absent, or of another type, as empty.

func text(o Object, path ...string) string {
	value, _, _ := unstructured.NestedString(o.Object, path...)
	return value
}

func number(o Object, path ...string) int64 {
	value, _, _ := unstructured.NestedInt64(o.Object, path...)
	return value
}

func list(o Object, path ...string) (items []Object) {
	values, _, _ := unstructured.NestedSlice(o.Object, path...)
	for _, value := range values {
		if fields, ok := value.(map[string]any); ok {
			items = append(items, &unstructured.Unstructured{Object: fields})
		}
	}
	return items
}

func holds(o Object, condition string) bool {
	for _, c := range list(o, "status", "conditions") {
		if text(c, "type") == condition {
			return text(c, "status") == "True"
		}
	}
	return false
}

func namespaceOf(o Object) string { return cmp.Or(o.GetNamespace(), metav1.NamespaceDefault) }

// A Waiter follows objects until they are ready.
type Waiter struct {
	Client   dynamic.Interface
	Progress func(string)
}

// Await returns once all are ready, one has failed for good, or ctx has ended.
func (w Waiter) Await(ctx context.Context, objects []Object) error {
	said := map[Object]string{}
	for pause := 10 * time.Millisecond; ; pause = min(pause*5/4, time.Second) {
		var pending []Object
		var lacks []string
		for _, object := range objects {
			if awaited[object.GroupVersionKind().GroupKind()] == nil {
				continue
			}
			name := strings.ToLower(object.GetKind()) + "/" + object.GetName()
			why := "`proa why -n " + namespaceOf(object) + " " + name + "`"
			lack, err := w.lack(context.WithoutCancel(ctx), object)
			if err != nil {
				return fmt.Errorf("%s: %w; see %s", name, err, why)
			} else if lack != "" {
				pending, lacks = append(pending, object), append(lacks, fmt.Sprintf("%s (%s; see %s)", name, lack, why))
			}
			if state := cmp.Or(lack, "ready"); state != said[object] && object.GetKind() != definitionKind.Kind {
				said[object] = state
				w.Progress(name + ": " + state)
			}
		}
		if objects = pending; len(pending) == 0 {
			return nil
		} else if !await.Pause(ctx, pause) {
			return fmt.Errorf("%w for %s", context.Cause(ctx), strings.Join(lacks, ", "))
		}
	}
}

func (w Waiter) lack(ctx context.Context, object Object) (string, error) {
	kind, namespace := object.GroupVersionKind(), namespaceOf(object)
	if kind.GroupKind() == definitionKind {
		namespace = ""
	}
	live, err := w.Client.Resource(kind.GroupVersion().WithResource(strings.ToLower(kind.Kind)+"s")).Namespace(namespace).Get(ctx, object.GetName(), metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err) && kind.Kind == "Job": // It has finished, and been cleaned up.
		return "", nil
	case err != nil:
		return "", err
	case holds(live, "Failed") || text(live, "status", "phase") == "Failed":
		return "", errors.New("it has failed")
	}
	return awaited[kind.GroupKind()](live), nil
}
