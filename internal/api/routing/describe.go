package routing

import (
	"maps"
	"net/http"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints"
	"k8s.io/apiserver/pkg/endpoints/discovery"
	"k8s.io/apiserver/pkg/registry/rest"
)

// describe lists a group version's endpoints as compiling their routes would,
// and tells admission which of them are equivalent.
func describe(v endpoints.APIGroupVersion) (listed []metav1.APIResource, err error) {
	for _, path := range slices.Sorted(maps.Keys(v.Storage)) {
		endpoint := v.Storage[path]
		kind, err := endpoints.GetResourceKind(v.GroupVersion, endpoint, v.Typer)
		if err != nil {
			return nil, err
		}
		resource, subresource, _ := strings.Cut(path, "/")
		v.EquivalentResourceRegistry.RegisterKindFor(v.GroupVersion.WithResource(resource), subresource, kind)
		entry := metav1.APIResource{Name: path, Kind: kind.Kind, Namespaced: v.Storage[resource].(rest.Scoper).NamespaceScoped(), Verbs: verbs(endpoint)}
		if is[rest.GroupVersionKindProvider](endpoint) {
			entry.Group, entry.Version = kind.Group, kind.Version
		}
		if named, ok := endpoint.(rest.SingularNameProvider); ok && subresource == "" {
			entry.SingularName = named.GetSingularName()
		}
		if named, ok := endpoint.(rest.ShortNamesProvider); ok {
			entry.ShortNames = named.ShortNames()
		}
		if grouped, ok := endpoint.(rest.CategoriesProvider); ok {
			entry.Categories = grouped.Categories()
		}
		if stored, ok := endpoint.(rest.StorageVersionProvider); ok && stored.StorageVersion() != nil {
			as, _ := stored.StorageVersion().KindForGroupVersionKinds([]schema.GroupVersionKind{kind})
			entry.StorageVersionHash = discovery.StorageVersionHash(as.Group, as.Version, as.Kind)
		}
		listed = append(listed, entry)
	}
	return listed, nil
}

func is[T any](endpoint rest.Storage) bool {
	_, ok := endpoint.(T)
	return ok
}

func verbs(endpoint rest.Storage) (offered []string) {
	connects := func(method string) bool {
		connecter, ok := endpoint.(rest.Connecter)
		return ok && slices.Contains(connecter.ConnectMethods(), method)
	}
	for verb, offers := range map[string]bool{
		"create":           is[rest.Creater](endpoint) || is[rest.NamedCreater](endpoint) || connects(http.MethodPost), //nolint:misspell // The names are upstream's.
		"delete":           is[rest.GracefulDeleter](endpoint) || connects(http.MethodDelete),
		"deletecollection": is[rest.CollectionDeleter](endpoint),
		"get":              is[rest.Getter](endpoint) || is[rest.GetterWithOptions](endpoint) || connects(http.MethodGet),
		"list":             is[rest.Lister](endpoint),
		"patch":            is[rest.Patcher](endpoint) || connects(http.MethodPatch),
		"update":           is[rest.Updater](endpoint) || connects(http.MethodPut),
		"watch":            is[rest.Watcher](endpoint),
	} {
		if offers {
			offered = append(offered, verb)
		}
	}
	slices.Sort(offered)
	return offered
}
