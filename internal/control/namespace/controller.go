// Package namespace empties a deleted namespace, and then lets it go.
//
// Pods go first, so that the policies that guard them outlive them.
package namespace

import (
	"context"
	"log/slog"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"

	"cluster.local/proa/internal/control/census"
	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/semantic"
)

var pods = corev1.SchemeGroupVersion.WithResource("pods")

// New returns the controller's loop.
func New(shared informers.SharedInformerFactory, objects *census.Census, client *loop.Client, log *slog.Logger) *loop.Loop {
	namespaces := shared.Core().V1().Namespaces()
	lister := namespaces.Lister()
	ending := func(name string) (*corev1.Namespace, bool) {
		namespace, err := lister.Get(name)
		return namespace, err == nil && namespace.DeletionTimestamp != nil
	}
	l := loop.New(loop.Controller{
		Name:    "namespace-controller",
		Watches: []loop.Watch{loop.On(namespaces.Informer(), loop.Self[*corev1.Namespace])},
		Plan: func(ctx context.Context, pass loop.Pass) ([]loop.Action, error) {
			namespace, ok := ending(pass.Key.Name)
			if !ok {
				return nil, nil
			}
			contents, err := objects.List(ctx, namespace.Name)
			if err != nil {
				return nil, err
			}
			// Had the name passed to a new namespace, these could be its contents.
			self := metav1.OwnerReference{APIVersion: "v1", Kind: "Namespace", Name: namespace.Name, UID: namespace.UID}
			if _, exists, err := objects.Lookup(ctx, "", self); !exists {
				return nil, err
			}
			return plan(namespace, contents, pass.Now), nil
		},
	}, client, log)
	objects.Observe(func(change census.Change) {
		if namespace, ok := ending(change.Item().Namespace); ok {
			l.Wake(loop.Key{Name: namespace.Name})
		}
	})
	return l
}

func plan(namespace *corev1.Namespace, contents []census.Item, now time.Time) (actions []loop.Action) {
	if len(contents) == 0 {
		if !slices.Contains(namespace.Spec.Finalizers, corev1.FinalizerKubernetes) {
			return nil // it waits for someone else's finalizer
		}
		emptied := namespace.DeepCopy()
		emptied.Spec.Finalizers = slices.DeleteFunc(emptied.Spec.Finalizers, func(f corev1.FinalizerName) bool { return f == corev1.FinalizerKubernetes })
		return []loop.Action{{Verb: loop.VerbUpdate, Object: emptied, Subresource: "finalize"}}
	}
	podsRemain := slices.ContainsFunc(contents, func(item census.Item) bool { return item.Resource == pods })
	for _, item := range contents {
		if item.DeletionTimestamp == nil && (item.Resource == pods || !podsRemain) {
			actions = append(actions, loop.Delete(item.PartialObjectMetadata).In(item.Resource))
		}
	}
	if len(actions) > 0 {
		return append(actions, loop.WakeAt(now)) // the census does not report the going of events
	}
	if explained := explain(namespace, contents, now); !semantic.Equal(explained.Status, namespace.Status) {
		return []loop.Action{loop.UpdateStatus(explained)}
	}
	return nil
}
