package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

const reasonPull = "ErrImagePull"

// ensureImage returns an image that a container needs, pulling it as the policy
// says. One that the pod could not have pulled counts as absent.
func (w *worker) ensureImage(ctx context.Context, pod *corev1.Pod, container, name string, policy corev1.PullPolicy) (*cri.Image, *startError) {
	runtime, subject := w.runtime.Load(), about(pod, container)
	logins := sync.OnceValue(func() []*cri.AuthConfig { return w.logins(ctx, pod, name) })
	present, err := runtime.ImageStatus(ctx, &cri.ImageStatusRequest{Image: &cri.ImageSpec{Image: name}})
	switch image := present.GetImage(); {
	case err != nil:
		return nil, &startError{"InvalidImageName", "InspectFailed", err}
	case image != nil && policy != corev1.PullAlways && w.images.allows(image, logins):
		w.events.Eventf(subject, corev1.EventTypeNormal, "Pulled", "Container image %q already present on machine", name)
		return w.images.use(image), nil
	case image != nil && image.Pinned && w.cfg.ImportedSatisfiesAlways:
		w.events.Eventf(subject, corev1.EventTypeNormal, "Pulled", "Container image %q was imported into this local cluster, and is used in place of a pull", name)
		return image, nil
	case policy == corev1.PullNever:
		return nil, &startError{"ErrImageNeverPull", "ErrImageNeverPull", fmt.Errorf("container image %q is not present with pull policy of Never", name)}
	}
	w.events.Eventf(subject, corev1.EventTypeNormal, "Pulling", "Pulling image %q", name)
	began := time.Now()
	image, err := w.pull(ctx, name, logins())
	if err != nil {
		return nil, &startError{reasonPull, "Failed", fmt.Errorf("failed to pull image %q: %w", name, err)}
	}
	w.events.Eventf(subject, corev1.EventTypeNormal, "Pulled", "Successfully pulled image %q in %s. Image size: %d bytes.", name, time.Since(began).Round(time.Millisecond), image.Size)
	return w.images.use(image), nil
}

// pull tries each login in turn, or none if there are none.
func (w *worker) pull(ctx context.Context, name string, logins []*cri.AuthConfig) (_ *cri.Image, err error) {
	runtime := w.runtime.Load()
	if len(logins) == 0 {
		logins = []*cri.AuthConfig{nil}
	} else if err := w.images.guard(name); err != nil {
		return nil, err
	}
	for _, login := range logins {
		pulled, failure := runtime.PullImage(ctx, &cri.PullImageRequest{Image: &cri.ImageSpec{Image: name}, Auth: login})
		if failure != nil {
			err = cmp.Or(err, errors.New(status.Convert(failure).Message()))
			continue
		}
		present, err := runtime.ImageStatus(ctx, &cri.ImageStatusRequest{Image: &cri.ImageSpec{Image: pulled.ImageRef}})
		if err != nil || present.Image == nil {
			return nil, cmp.Or(err, errors.New("it was removed at once"))
		}
		return present.Image, w.images.trust(name, login)
	}
	return nil, err
}

// removeImages removes unused images, the longest unused first, until it has
// freed so many bytes. It spares those that are pinned, and those that a start may be about to use.
func (a *Agent) removeImages(ctx context.Context, bytes uint64, urgent bool) (some bool) {
	images, imagesErr := a.main.ListImages(ctx, &cri.ListImagesRequest{})
	containers, containersErr := a.main.ListContainers(ctx, &cri.ListContainersRequest{})
	if err := cmp.Or(imagesErr, containersErr); err != nil {
		a.log.Warn("images not collected", "error", err)
		return false
	}
	rest := 2 * time.Minute
	if urgent {
		rest = 5 * time.Second
	}
	for _, image := range a.images.unused(images.Images, containers.Containers, time.Now(), rest) {
		if _, err := a.main.RemoveImage(ctx, &cri.RemoveImageRequest{Image: &cri.ImageSpec{Image: image.Id}}); err != nil {
			a.log.Warn("image not removed", "image", image.Id, "error", err)
			continue
		}
		a.log.Info("unused image removed", "image", image.Id, "names", image.RepoTags)
		if some, bytes = true, bytes-min(bytes, image.Size); bytes == 0 {
			break
		}
	}
	return some
}
