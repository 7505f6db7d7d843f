package runtime

import (
	"context"
	"encoding/base64"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"cluster.local/proa/internal/node/image"
)

func imageError(err error) error {
	if errors.Is(err, image.ErrNotFound) {
		return status.Error(codes.NotFound, err.Error())
	}
	return err
}

// holdImages holds a container's own image and those of its volumes, and returns them by the names given.
func (r *Runtime) holdImages(id string, config *cri.ContainerConfig) (map[string]image.Image, error) {
	names := []string{config.GetImage().GetImage()}
	for _, m := range config.GetMounts() {
		if name := m.GetImage().GetImage(); name != "" {
			names = append(names, name)
		}
	}
	held, err := r.cfg.Images.Hold(r.cfg.CgroupName, id, names...)
	if err != nil {
		return nil, imageError(err)
	}
	images := map[string]image.Image{}
	for i, name := range names {
		images[name] = held[i]
	}
	return images, nil
}

// imageRef names an image by its manifest's digest, where that is known.
func imageRef(img image.Image) string {
	if len(img.Digests) > 0 {
		return img.Digests[0]
	}
	return img.ID
}

// describeImage never gives a size of zero, which CRI forbids.
func describeImage(img image.Image) *cri.Image {
	described := &cri.Image{
		Id: img.ID, RepoDigests: slices.Clone(img.Digests), Size: uint64(max(img.Size, 1)), Pinned: img.Imported,
		RepoTags: slices.DeleteFunc(slices.Clone(img.Names), func(name string) bool { return strings.Contains(name, "@") }),
		Spec:     &cri.ImageSpec{Image: img.ID},
	}
	user, _, _ := strings.Cut(img.Config.User, ":")
	if uid, err := strconv.ParseInt(user, 10, 64); err == nil {
		described.Uid = &cri.Int64Value{Value: uid}
	} else {
		described.Username = user
	}
	return described
}

// ImageStatus describes an image; one that was imported, not pulled, is Pinned.
// As CRI has it, an absent image gives an empty response and no error.
func (r *Runtime) ImageStatus(_ context.Context, req *cri.ImageStatusRequest) (*cri.ImageStatusResponse, error) {
	img, err := r.cfg.Images.Get(req.GetImage().GetImage())
	if errors.Is(err, image.ErrNotFound) {
		return &cri.ImageStatusResponse{}, nil
	} else if err != nil {
		return nil, err
	}
	return &cri.ImageStatusResponse{Image: describeImage(img)}, nil
}

// ListImages lists every image, or the one that the filter names.
func (r *Runtime) ListImages(ctx context.Context, req *cri.ListImagesRequest) (*cri.ListImagesResponse, error) {
	list := &cri.ListImagesResponse{}
	if wanted := req.GetFilter().GetImage(); wanted.GetImage() != "" {
		found, err := r.ImageStatus(ctx, &cri.ImageStatusRequest{Image: wanted})
		if found.GetImage() != nil {
			list.Images = append(list.Images, found.Image)
		}
		return list, err
	}
	images, err := r.cfg.Images.List()
	for _, img := range images {
		list.Images = append(list.Images, describeImage(img))
	}
	return list, err
}

// PullImage fetches an image, and returns its ID.
func (r *Runtime) PullImage(ctx context.Context, req *cri.PullImageRequest) (*cri.PullImageResponse, error) {
	var auth authn.Authenticator
	if a := req.GetAuth(); a != nil {
		config := authn.AuthConfig{Username: a.Username, Password: a.Password, IdentityToken: a.IdentityToken, RegistryToken: a.RegistryToken}
		if a.Auth != "" && a.Username == "" {
			pair, err := base64.StdEncoding.DecodeString(a.Auth)
			if err != nil {
				return nil, status.Error(codes.InvalidArgument, "the registry's auth field must be USER:PASSWORD in base64")
			}
			config.Username, config.Password, _ = strings.Cut(string(pair), ":")
		}
		auth = authn.FromConfig(config)
	}
	img, err := r.cfg.Images.Pull(ctx, req.GetImage().GetImage(), auth)
	if err != nil {
		return nil, imageError(err)
	}
	return &cri.PullImageResponse{ImageRef: img.ID}, nil
}

// RemoveImage removes an image under all its names. Containers keep its layers.
// An image that does not exist is no error.
func (r *Runtime) RemoveImage(_ context.Context, req *cri.RemoveImageRequest) (*cri.RemoveImageResponse, error) {
	img, err := r.cfg.Images.Get(req.GetImage().GetImage())
	if err == nil {
		err = r.cfg.Images.Remove(img.ID)
	}
	if err != nil && !errors.Is(err, image.ErrNotFound) {
		return nil, err
	}
	return &cri.RemoveImageResponse{}, nil
}
