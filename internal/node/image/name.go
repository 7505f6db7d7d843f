package image

import (
	"fmt"

	"github.com/distribution/reference"
)

// Normalize spells a reference in full, as Docker does: "nginx" becomes
// "docker.io/library/nginx:latest". A digest displaces a tag.
func Normalize(ref string) (string, error) {
	named, err := reference.ParseDockerRef(ref)
	if err != nil {
		return "", fmt.Errorf("image name %q: %w", ref, err)
	}
	return named.String(), nil
}

// digestReferences returns REPOSITORY@digest for each of the full names.
func digestReferences(names []string, digest string) []string {
	var refs []string
	for _, name := range names {
		if named, err := reference.ParseNamed(name); err == nil {
			refs = append(refs, named.Name()+"@"+digest)
		}
	}
	return union(refs, nil)
}
