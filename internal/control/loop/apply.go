package loop

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"sync"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cluster.local/proa/internal/panics"
)

const (
	namespaceTerminating = corev1.NamespaceTerminatingCause
	// Writes that are in flight together share a flush of the store's log.
	parallelWrites = 16
)

// apply carries out a plan, and returns once the caches show what it wrote.
func (l *Loop) apply(ctx context.Context, key Key, actions []Action) (failure error) {
	for len(actions) > 0 {
		n := 1
		for n < len(actions) && alike(actions[0], actions[n]) {
			n++
		}
		err := l.applyBatch(ctx, key, actions[:n])
		if failure = cmp.Or(failure, err); err != nil && !actions[0].Apart {
			break
		}
		actions = actions[n:]
	}
	return failure
}

func alike(a, b Action) bool {
	return a.Verb == b.Verb && a.Resource == b.Resource && a.Subresource == b.Subresource && a.Apart == b.Apart &&
		reflect.TypeOf(a.Object) == reflect.TypeOf(b.Object)
}

// applyBatch returns once the caches show what it wrote, even if some writes failed.
func (l *Loop) applyBatch(ctx context.Context, key Key, batch []Action) error {
	written, failures := make([]Object, len(batch)), make([]error, len(batch))
	var next atomic.Int64
	// Creates that the API refuses tend to be refused alike, so one goes first.
	if batch[0].Verb == VerbCreate && !batch[0].Apart {
		if written[0], failures[0] = l.applyOne(ctx, key, batch[0]); failures[0] != nil {
			return failures[0]
		}
		next.Store(1)
	}
	work := func() {
		for i := int(next.Add(1)) - 1; i < len(batch); i = int(next.Add(1)) - 1 {
			written[i], failures[i] = l.applyOne(ctx, key, batch[i])
		}
	}
	var helpers sync.WaitGroup
	for range min(len(batch)-int(next.Load()), parallelWrites) - 1 {
		helpers.Go(work)
	}
	work()
	helpers.Wait()
	l.mu.Lock()
	watches := l.watches
	l.mu.Unlock()
	for i, action := range batch {
		for _, watch := range watches {
			if written[i] != nil && watch.kind == reflect.TypeOf(action.Object) {
				watch.awaitWrite(ctx, action, written[i])
			}
		}
	}
	return cmp.Or(failures...)
}

// applyOne returns the object that it wrote, if any.
func (l *Loop) applyOne(ctx context.Context, key Key, action Action) (_ Object, err error) {
	defer panics.Into(&err)
	switch action.Verb {
	case VerbWake:
		l.wakeAt(key, action.At)
		return nil, nil
	case VerbRest:
		return nil, nil // see release
	case VerbReport:
		l.client.recorder(l.controller.Name).Event(action.Event.About, action.Event.Type, action.Event.Reason, action.Event.Message)
		return nil, nil
	}
	written, err := l.client.do(ctx, action)
	if err != nil {
		if action.Verb == VerbCreate && !stale(err) {
			l.reportFailedCreate(action.Object, err)
		}
		return nil, fmt.Errorf("%s %s: %w", action.Verb, describe(action), err)
	}
	if event := action.Event; event != nil {
		message := event.Message
		if event.Named {
			message += written.GetName()
		}
		l.client.recorder(l.controller.Name).Event(event.About, event.Type, event.Reason, message)
	}
	return written, nil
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
