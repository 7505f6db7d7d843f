package agent

import (
	"cmp"
	"context"
	"encoding/json"
	"path"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	corev1 "k8s.io/api/core/v1"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"cluster.local/proa/internal/textfile"
)

// logins returns those for an image from the pod's pull secrets, in their order.
func (w *worker) logins(ctx context.Context, pod *corev1.Pod, image string) (found []*cri.AuthConfig) {
	for _, ref := range pod.Spec.ImagePullSecrets {
		secret, err := w.sources(ctx, pod).Secret(ref.Name)
		var logins map[string]authn.AuthConfig
		if err == nil {
			logins, err = parseLogins(secret)
		}
		if err != nil {
			w.events.Eventf(pod, corev1.EventTypeWarning, "FailedToRetrieveImagePullSecret", "Unable to use image pull secret %s: %v", ref.Name, err)
		} else if login, ok := loginFor(image, logins); ok {
			found = append(found, &cri.AuthConfig{Username: login.Username, Password: login.Password, IdentityToken: login.IdentityToken, RegistryToken: login.RegistryToken})
		}
	}
	return found
}

func parseLogins(secret map[string]string) (map[string]authn.AuthConfig, error) {
	var config struct {
		Auths map[string]authn.AuthConfig `json:"auths"`
	}
	var err error
	if legacy, ok := secret[corev1.DockerConfigKey]; ok {
		err = json.Unmarshal(textfile.Clean([]byte(legacy)), &config.Auths)
	} else {
		err = json.Unmarshal(textfile.Clean([]byte(cmp.Or(secret[corev1.DockerConfigJsonKey], "{}"))), &config)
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
