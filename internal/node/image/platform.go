package image

import (
	"errors"
	"fmt"
	"runtime"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

var errOtherPlatform = errors.New("it has no image for linux/" + runtime.GOARCH)

// runsHere reports whether a platform is this machine's, or unstated.
func runsHere(p *v1.Platform) bool {
	return p == nil || (p.OS == "" || p.OS == "linux") && (p.Architecture == "" || p.Architecture == runtime.GOARCH)
}

// candidates returns the entries of an index that may lead to an image for this machine, the best first.
func candidates(entries []v1.Descriptor) []v1.Descriptor {
	entries = slices.DeleteFunc(slices.Clone(entries), func(d v1.Descriptor) bool {
		return !runsHere(d.Platform) || d.MediaType != "" && !d.MediaType.IsImage() && !d.MediaType.IsIndex()
	})
	rank := func(d v1.Descriptor) int {
		switch {
		case d.Platform == nil:
			return 2
		case slices.Contains([]string{"", "v1", "v8", "v8.0"}, d.Platform.Variant):
			return 0
		}
		return 1 // It needs instructions that this processor may lack.
	}
	slices.SortStableFunc(entries, func(a, b v1.Descriptor) int { return rank(a) - rank(b) })
	return entries
}

// requireImage refuses the other things that registries hold, such as charts and signatures.
func requireImage(m *v1.Manifest) error {
	switch m.Config.MediaType {
	case types.OCIConfigJSON, types.DockerConfigJSON, "application/octet-stream", "":
		return nil
	}
	return fmt.Errorf("it is not a container image: its configuration has the type %.100q", m.Config.MediaType)
}
