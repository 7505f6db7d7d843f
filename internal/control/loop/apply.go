package loop

import (
	"context"
	"fmt"
	"reflect"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	namespaceTerminating = corev1.NamespaceTerminatingCause
	// Writes that are in flight together share a flush of the store's log.
	parallelWrites = 16
)

// apply carries out a plan, and returns once the caches show what it wrote.
func (l *Loop) apply(ctx context.Context, key Key, actions []Action) error {
	for len(actions) > 0 {
		n := 1
		for n < len(actions) && alike(actions[0], actions[n]) {
			n++
		}
		if err := l.applyBatch(ctx, key, actions[:n]); err != nil {
			return err
		}
		actions = actions[n:]
	}
	return nil
}

func alike(a, b Action) bool {
	return a.Verb == b.Verb && a.Resource == b.Resource && a.Subresource == b.Subresource &&
		reflect.TypeOf(a.Object) == reflect.TypeOf(b.Object)
}

func (l *Loop) applyBatch(ctx context.Context, key Key, batch []Action) error {
	// Creates that the API refuses tend to be refused alike, so one goes first.
	if batch[0].Verb == VerbCreate {
		if err := l.applyOne(ctx, key, batch[0]); err != nil {
			return err
		}
		batch = batch[1:]
	}
	var writes errgroup.Group
	writes.SetLimit(parallelWrites)
	for _, action := range batch {
		writes.Go(func() error { return l.applyOne(ctx, key, action) })
	}
	return writes.Wait()
}

func (l *Loop) applyOne(ctx context.Context, key Key, action Action) error {
	switch action.Verb {
	case VerbWake:
		l.queue.AddAfter(key, time.Until(action.At))
		return nil
	case VerbRest:
		return nil // see release
	case VerbReport:
		l.client.recorder(l.controller.Name).Event(action.Event.About, action.Event.Type, action.Event.Reason, action.Event.Message)
		return nil
	}
	written, err := l.client.do(ctx, action)
	if err != nil {
		if action.Verb == VerbCreate && !stale(err) {
			l.reportFailedCreate(action.Object, err)
		}
		return fmt.Errorf("%s %s: %w", action.Verb, describe(action), err)
	}
	if event := action.Event; event != nil {
		message := event.Message
		if event.Named {
			message += written.GetName()
		}
		l.client.recorder(l.controller.Name).Event(event.About, event.Type, event.Reason, message)
	}
	for _, watch := range l.controller.Watches {
		if watch.kind == reflect.TypeOf(action.Object) {
			watch.awaitWrite(ctx, action, written)
		}
	}
	return nil
}

func (l *Loop) reportFailedCreate(obj Object, err error) {
	if owner := metav1.GetControllerOfNoCopy(obj); owner != nil {
		about := &corev1.ObjectReference{
			APIVersion: owner.APIVersion, Kind: owner.Kind, Namespace: obj.GetNamespace(), Name: owner.Name, UID: owner.UID,
		}
		l.client.recorder(l.controller.Name).Eventf(about, corev1.EventTypeWarning, "FailedCreate", "Error creating: %v", err)
	}
}

func describe(action Action) string {
	return resourceOf(action).Resource + "/" + action.Object.GetName() + action.Object.GetGenerateName()
}
