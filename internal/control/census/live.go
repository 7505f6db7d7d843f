package census

import (
	"context"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/kubernetes/scheme"
)

// A resource is a stored kind, in the version that the API prefers.
type resource struct {
	schema.GroupVersionResource
	kind       string
	namespaced bool
}

func (r resource) custom() bool {
	return r.GroupResource() != definitions && r.Group != "apiregistration.k8s.io" && !scheme.Scheme.IsGroupRegistered(r.Group)
}

func (c *Census) served() (served []resource, err error) {
	lists, err := c.discovery.ServerPreferredResources()
	if err != nil && !discovery.IsGroupDiscoveryFailedError(err) { // an extension server that is away must not stop all cleaning up
		return nil, fmt.Errorf("discover resources: %w", err)
	}
	for _, list := range lists {
		version, err := schema.ParseGroupVersion(list.GroupVersion)
		if err != nil {
			return nil, err
		}
		for _, r := range list.APIResources {
			if slices.Contains(r.Verbs, "watch") && !strings.Contains(r.Name, "/") {
				served = append(served, resource{version.WithResource(r.Name), r.Kind, r.Namespaced})
			}
		}
	}
	c.kindsMu.Lock()
	defer c.kindsMu.Unlock()
	for _, r := range served {
		c.kinds[schema.GroupKind{Group: r.Group, Kind: r.kind}] = r
	}
	return served, nil
}

// Lookup asks the API itself for the object that ref names, as seen from a
// namespace. It is an error if that cannot be known.
func (c *Census) Lookup(ctx context.Context, namespace string, ref metav1.OwnerReference) (item Item, exists bool, err error) {
	r, err := c.resourceFor(schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind).GroupKind())
	if err != nil {
		return Item{}, false, err
	}
	if !r.namespaced {
		namespace = ""
	} else if namespace == "" {
		return Item{}, false, fmt.Errorf("a %s is namespaced and cannot own a cluster-scoped object", ref.Kind)
	}
	obj, err := c.metadata.Resource(r.GroupVersionResource).Namespace(namespace).Get(ctx, ref.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return Item{}, false, nil
	} else if err != nil {
		return Item{}, false, err
	}
	return NewItem(r.GroupVersionResource, obj), obj.UID == ref.UID, nil
}

// ResourceOf returns where objects of a kind are stored.
func (c *Census) ResourceOf(apiVersion, kind string) (schema.GroupVersionResource, error) {
	r, err := c.resourceFor(schema.FromAPIVersionAndKind(apiVersion, kind).GroupKind())
	return r.GroupVersionResource, err
}

// resourceFor remembers its answers, so that it still knows a kind whose
// definition was deleted along with the owners of that kind.
func (c *Census) resourceFor(kind schema.GroupKind) (resource, error) {
	c.kindsMu.Lock()
	r, known := c.kinds[kind]
	c.kindsMu.Unlock()
	if known {
		return r, nil
	}
	served, err := c.served()
	if err != nil {
		return resource{}, err
	}
	for _, r := range served {
		if r.Group == kind.Group && r.kind == kind.Kind {
			return r, nil
		}
	}
	return resource{}, fmt.Errorf("the API serves no kind %s", kind)
}

// List asks the API itself for everything in a namespace.
func (c *Census) List(ctx context.Context, namespace string) (items []Item, err error) {
	used, _ := c.cfg.Used()
	served, err := c.served()
	if err != nil {
		return nil, err
	}
	for _, r := range served {
		if !r.namespaced || !slices.Contains(used, r.GroupResource()) {
			continue
		}
		list, err := c.metadata.Resource(r.GroupVersionResource).Namespace(namespace).List(ctx, metav1.ListOptions{})
		if err != nil {
			return nil, fmt.Errorf("list %s: %w", r.GroupResource(), err)
		}
		for i := range list.Items {
			items = append(items, NewItem(r.GroupVersionResource, &list.Items[i]))
		}
	}
	return items, nil
}
