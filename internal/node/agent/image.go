package agent

import (
	"context"
	"encoding/json"
	"fmt"
	"path"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

const reasonPull = "ErrImagePull"

// ensureImage returns the container's image, pulling it as its policy says.
func (a *Agent) ensureImage(ctx context.Context, pod *corev1.Pod, c *corev1.Container) (*cri.Image, *startError) {
	spec := &cri.ImageSpec{Image: c.Image}
	present, err := a.runtime.ImageStatus(ctx, &cri.ImageStatusRequest{Image: spec})
	switch image := present.GetImage(); {
	case err != nil:
		return nil, &startError{"InvalidImageName", "InspectFailed", err}
	case image != nil && c.ImagePullPolicy != corev1.PullAlways:
		return image, nil
	case image != nil && image.Pinned && a.cfg.ImportedSatisfiesAlways:
		a.events.Eventf(pod, corev1.EventTypeNormal, "Pulled", "Container image %q was imported into this local cluster, and is used in place of a pull", c.Image)
		return image, nil
	case c.ImagePullPolicy == corev1.PullNever:
		return nil, &startError{"ErrImageNeverPull", "ErrImageNeverPull", fmt.Errorf("container image %q is not present with pull policy of Never", c.Image)}
	}
	a.events.Eventf(pod, corev1.EventTypeNormal, "Pulling", "Pulling image %q", c.Image)
	began := time.Now()
	pulled, err := a.runtime.PullImage(ctx, &cri.PullImageRequest{Image: spec, Auth: a.credentials(ctx, pod, c.Image)})
	if err == nil {
		present, err = a.runtime.ImageStatus(ctx, &cri.ImageStatusRequest{Image: &cri.ImageSpec{Image: pulled.ImageRef}})
	}
	if err != nil || present.Image == nil {
		return nil, &startError{reasonPull, "Failed", fmt.Errorf("failed to pull image %q: %s", c.Image, status.Convert(err).Message())}
	}
	a.events.Eventf(pod, corev1.EventTypeNormal, "Pulled", "Successfully pulled image %q in %s", c.Image, time.Since(began).Round(time.Millisecond))
	return present.Image, nil
}

// credentials returns the login for an image from the first pull secret that has one.
func (a *Agent) credentials(ctx context.Context, pod *corev1.Pod, image string) *cri.AuthConfig {
	for _, ref := range pod.Spec.ImagePullSecrets {
		secret, err := a.client.CoreV1().Secrets(pod.Namespace).Get(ctx, ref.Name, metav1.GetOptions{})
		var logins map[string]authn.AuthConfig
		if err == nil {
			logins, err = parseLogins(secret)
		}
		if err != nil {
			a.events.Eventf(pod, corev1.EventTypeWarning, "FailedToRetrieveImagePullSecret", "Unable to use image pull secret %s: %v", ref.Name, err)
		} else if login, ok := loginFor(image, logins); ok {
			return &cri.AuthConfig{Username: login.Username, Password: login.Password, IdentityToken: login.IdentityToken, RegistryToken: login.RegistryToken}
		}
	}
	return nil
}

func parseLogins(secret *corev1.Secret) (map[string]authn.AuthConfig, error) {
	var config struct {
		Auths map[string]authn.AuthConfig `json:"auths"`
	}
	var err error
	if legacy, ok := secret.Data[corev1.DockerConfigKey]; ok {
		err = json.Unmarshal(legacy, &config.Auths)
	} else {
		err = json.Unmarshal(secret.Data[corev1.DockerConfigJsonKey], &config)
	}
	return config.Auths, err
}

// loginFor picks the login with the longest key that covers the image. A key is
// a registry, perhaps with wildcards, a scheme or the start of a repository.
func loginFor(image string, logins map[string]authn.AuthConfig) (login authn.AuthConfig, found bool) {
	ref, err := name.ParseReference(image)
	if err != nil {
		return login, false
	}
	longest := -1
	for key, candidate := range logins {
		host, prefix, _ := strings.Cut(strings.TrimPrefix(strings.TrimPrefix(key, "https://"), "http://"), "/")
		if prefix = strings.Trim(prefix, "/"); prefix == "v1" || prefix == "v2" {
			prefix = ""
		}
		if host == "docker.io" {
			host = name.DefaultRegistry
		}
		// As paths, a wildcard matches within one label of the name.
		sameHost, _ := path.Match(strings.ReplaceAll(host, ".", "/"), strings.ReplaceAll(ref.Context().RegistryStr(), ".", "/"))
		covers := prefix == "" || strings.HasPrefix(ref.Context().RepositoryStr()+"/", prefix+"/")
		if length := len(host) + len(prefix); sameHost && covers && length > longest {
			login, longest = candidate, length
		}
	}
	return login, longest >= 0
}
