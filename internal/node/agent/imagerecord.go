package agent

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// An imageRecord knows when each image was last used, and who has shown a right to it.
//
// A repository that was pulled from with a login has a folder, with a file for
// each login that worked. The folder is made before the pull, so no crash leaves
// a private image open to all.
type imageRecord struct {
	dir string

	mu   sync.Mutex
	used map[string]time.Time // by ID
}

func digest(words ...string) string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q", words)))
}

func (r *imageRecord) folder(image string) string {
	if ref, err := name.ParseReference(image); err == nil {
		image = ref.Context().Name()
	}
	return filepath.Join(r.dir, digest(image))
}

// proof takes nil for no login, which proves that the repository is public.
func (r *imageRecord) proof(image string, login *cri.AuthConfig) string {
	return filepath.Join(r.folder(image), digest(login.GetUsername(), login.GetPassword(), login.GetIdentityToken(), login.GetRegistryToken()))
}

func (r *imageRecord) guard(image string) error { return os.MkdirAll(r.folder(image), 0o700) }

func (r *imageRecord) trust(image string, login *cri.AuthConfig) error {
	return errors.Join(r.guard(image), os.WriteFile(r.proof(image, login), nil, 0o600))
}

// allows tells whether a pod with these logins could have pulled an image, under any of its names.
func (r *imageRecord) allows(image *cri.Image, logins func() []*cri.AuthConfig) bool {
	names := slices.Concat(image.RepoTags, image.RepoDigests)
	return image.Pinned || slices.ContainsFunc(names, func(name string) bool {
		proven := func(login *cri.AuthConfig) bool {
			_, err := os.Stat(r.proof(name, login))
			return err == nil
		}
		_, err := os.Stat(r.folder(name))
		return errors.Is(err, fs.ErrNotExist) || proven(nil) || slices.ContainsFunc(logins(), proven)
	})
}

func (r *imageRecord) use(image *cri.Image) *cri.Image {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.used[image.Id] = time.Now()
	return image
}

// unused returns the images that have rested long enough, the longest first.
// One that this agent has not seen used has rested since it was first listed.
func (r *imageRecord) unused(images []*cri.Image, containers []*cri.Container, now time.Time, rest time.Duration) (unused []*cri.Image) {
	busy := map[string]bool{}
	for _, c := range containers {
		busy[c.ImageId], busy[c.ImageRef], busy[c.GetImage().GetImage()] = true, true, true
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.used, func(id string, _ time.Time) bool {
		return !slices.ContainsFunc(images, func(image *cri.Image) bool { return image.Id == id })
	})
	for _, image := range images {
		// An old containerd does not pin the image of its sandboxes.
		pinned := image.Pinned || slices.ContainsFunc(image.RepoTags, func(tag string) bool { return strings.Contains(tag, "/pause:") })
		if last, seen := r.used[image.Id]; !seen || busy[image.Id] {
			r.used[image.Id] = now
		} else if !pinned && now.Sub(last) >= rest {
			unused = append(unused, image)
		}
	}
	slices.SortFunc(unused, func(a, b *cri.Image) int { return r.used[a.Id].Compare(r.used[b.Id]) })
	return unused
}
