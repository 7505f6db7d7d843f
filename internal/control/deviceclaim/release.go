package deviceclaim

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"

	"cluster.local/proa/internal/control/loop"
	"cluster.local/proa/internal/podstate"
)

// A PodGetter asks the API itself, and not a cache.
type PodGetter func(ctx context.Context, namespace, name string) (*corev1.Pod, error)

// Release returns the controller that ends the reservations of pods that will
// never run again, and frees a claim that has none left.
func Release(shared informers.SharedInformerFactory, livePod PodGetter) loop.Controller {
	pods, claims := shared.Core().V1().Pods(), shared.Resource().V1().ResourceClaims()
	podLister, claimLister := pods.Lister(), claims.Lister()
	return loop.Controller{
		Name: controllerName,
		Watches: []loop.Watch{
			loop.On(claims.Informer(), loop.Self[*claim]),
			loop.OnChange(pods.Informer(), func(before, after *corev1.Pod) bool {
				return before.UID != after.UID || podstate.Over(before) != podstate.Over(after)
			}, claimsOf),
		},
		Plan: func(ctx context.Context, pass loop.Pass) ([]loop.Action, error) {
			c, err := claimLister.ResourceClaims(pass.Key.Namespace).Get(pass.Key.Name)
			if err != nil {
				return nil, nil
			}
			neighbours := podLister.Pods(c.Namespace)
			var failure error
			actions := planRelease(c, func(name string, uid types.UID) bool {
				pod, err := neighbours.Get(name)
				if err != nil || pod.UID != uid { // the cache may not have it yet
					if pod, err = livePod(ctx, c.Namespace, name); err != nil && !apierrors.IsNotFound(err) {
						failure = err
					} else if err == nil && pod.UID == uid && !podstate.Over(pod) {
						failure = loop.ErrStale // should the cache miss its whole life, no event would come
					}
				}
				return err != nil || pod.UID != uid || podstate.Over(pod)
			}, func() bool {
				all, _ := neighbours.List(labels.Everything()) // a cache does not fail
				return slices.ContainsFunc(all, func(pod *corev1.Pod) bool { return !podstate.Over(pod) && slices.Contains(claimsOf(pod), pass.Key) })
			})
			if failure != nil {
				return nil, failure
			}
			return actions, nil
		},
	}
}

// planRelease takes one step at a time. A claim without the finalizer was
// allocated by someone else, and keeps its devices.
func planRelease(c *claim, isOver func(pod string, uid types.UID) bool, wanted func() bool) []loop.Action {
	users := slices.DeleteFunc(slices.Clone(c.Status.ReservedFor), func(user resourcev1.ResourceClaimConsumerReference) bool {
		return isPod(user) && isOver(user.Name, user.UID)
	})
	ended, deleted := len(users) < len(c.Status.ReservedFor), c.DeletionTimestamp != nil
	owner := metav1.GetControllerOfNoCopy(c)
	owned := owner != nil && owner.APIVersion == "v1" && owner.Kind == "Pod"
	switch {
	case len(users) == 0 && c.Status.Allocation != nil && protected(c) && (ended || deleted):
		return []loop.Action{deallocate(c)}
	case ended:
		c = c.DeepCopy()
		c.Status.ReservedFor = users
		return []loop.Action{loop.UpdateStatus(c)}
	case len(users) > 0:
	case owned && !deleted:
		if isOver(owner.Name, owner.UID) {
			return []loop.Action{loop.Delete(c)}
		}
	case c.Status.Allocation == nil && protected(c) && (deleted || !wanted()):
		return []loop.Action{loop.RemoveFinalizer(c, resourcev1.Finalizer)}
	}
	return nil
}
