package main

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// finalizer lets the operator delete the ConfigMap itself: the API alone collects no garbage.
const finalizer = "example.com/configmap"

type reconciler struct {
	name   string
	client client.Client
	events events.EventRecorder
}

func (r reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	var g Greeting
	if err := r.client.Get(ctx, request.NamespacedName, &g); err != nil {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	card := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: g.Namespace, Name: g.Name}}
	if g.DeletionTimestamp != nil {
		return reconcile.Result{}, r.withdraw(ctx, &g, card)
	}
	return reconcile.Result{}, r.write(ctx, &g, card)
}

func (r reconciler) write(ctx context.Context, g *Greeting, card *corev1.ConfigMap) error {
	if controllerutil.AddFinalizer(g, finalizer) {
		if err := r.client.Update(ctx, g); err != nil {
			return err
		}
	}
	done, err := controllerutil.CreateOrPatch(ctx, r.client, card, func() error {
		card.Data = map[string]string{"text": g.Spec.Word + ", " + g.Spec.To}
		return controllerutil.SetControllerReference(g, card, r.client.Scheme())
	})
	if err != nil {
		return err
	}
	if done != controllerutil.OperationResultNone {
		r.events.Eventf(g, card, corev1.EventTypeNormal, "Written", "Write", "the ConfigMap was %s", done)
	}
	g.Status.ObservedGeneration, g.Status.By = g.Generation, r.name
	return r.client.Status().Update(ctx, g)
}

func (r reconciler) withdraw(ctx context.Context, g *Greeting, card *corev1.ConfigMap) error {
	if err := r.client.Delete(ctx, card); client.IgnoreNotFound(err) != nil {
		return err
	}
	controllerutil.RemoveFinalizer(g, finalizer)
	return client.IgnoreNotFound(r.client.Update(ctx, g))
}
