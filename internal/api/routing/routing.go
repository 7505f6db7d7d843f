// Package routing leads requests to the endpoints of the built-in kinds.
//
// k8s.io/apiserver compiles a resource's routes at some cost in time and memory,
// so that happens at the resource's first request. Discovery needs no routes.
package routing

import (
	"fmt"
	"maps"
	"net/http"
	"path"
	"strings"
	"sync"

	"github.com/emicklei/go-restful/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints"
	"k8s.io/apiserver/pkg/endpoints/discovery"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/rest"
	genericserver "k8s.io/apiserver/pkg/server"
)

// A Table is filled before its first request. The zero value is empty.
type Table struct {
	versions  map[string]version // by path, such as /apis/apps/v1
	resources map[schema.GroupVersionResource]func() (*restful.Container, error)
}

type version struct {
	endpoints.APIGroupVersion
	discovery http.Handler
}

// Add adds a group version, and returns what discovery says of it.
func (t *Table) Add(v endpoints.APIGroupVersion) ([]metav1.APIResource, error) {
	listed, err := describe(v)
	if err != nil {
		return nil, fmt.Errorf("describe %s: %w", v.GroupVersion, err)
	}
	if t.versions == nil {
		t.versions, t.resources = map[string]version{}, map[schema.GroupVersionResource]func() (*restful.Container, error){}
	}
	lister := discovery.APIResourceListerFunc(func() []metav1.APIResource { return listed })
	t.versions[path.Join(v.Root, v.GroupVersion.String())] = version{v, discovery.NewAPIVersionHandler(v.Serializer, v.GroupVersion, lister)}
	for resource := range v.Storage {
		if strings.Contains(resource, "/") {
			continue
		}
		t.resources[v.GroupVersion.WithResource(resource)] = sync.OnceValues(func() (*restful.Container, error) {
			part := v
			part.Storage = maps.Clone(v.Storage)
			maps.DeleteFunc(part.Storage, func(path string, _ rest.Storage) bool { return !strings.HasPrefix(path+"/", resource+"/") })
			container, err := compile(part)
			if err == nil {
				dropDescriptions(container.RegisteredWebServices()[0].Routes())
			}
			return container, err
		})
	}
	return listed, nil
}

func compile(v endpoints.APIGroupVersion) (*restful.Container, error) {
	unfiltered := func(handler http.Handler) http.Handler { return handler }
	container := genericserver.NewAPIServerHandler(v.GroupVersion.String(), v.Serializer, unfiltered, nil).GoRestfulContainer
	if _, _, err := v.InstallREST(container); err != nil {
		return nil, fmt.Errorf("install %s: %w", v.GroupVersion, err)
	}
	return container, nil
}

// dropDescriptions leaves of routes what serves requests, which is the smaller part.
func dropDescriptions(routes []restful.Route) {
	for i := range routes {
		r := &routes[i]
		r.Doc, r.ParameterDocs, r.ResponseErrors, r.Metadata, r.ReadSample, r.WriteSample, r.WriteSamples = "", nil, nil, nil, nil, nil, nil
	}
}

// Wrap returns a handler that leaves to next what is not in the table.
func (t *Table) Wrap(next http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, req *http.Request) {
		info, _ := request.RequestInfoFrom(req.Context())
		if routes := t.resources[schema.GroupVersionResource{Group: info.APIGroup, Version: info.APIVersion, Resource: info.Resource}]; routes != nil {
			if container, err := routes(); err != nil {
				responsewriters.InternalError(w, req, err)
			} else {
				container.Dispatch(w, req)
			}
		} else if v, ok := t.versions[strings.TrimSuffix(req.URL.Path, "/")]; ok && req.Method == http.MethodGet {
			v.discovery.ServeHTTP(w, req)
		} else {
			next.ServeHTTP(w, req)
		}
	}
}

// Services returns, by path, a function that compiles all of a group version's
// routes anew, for OpenAPI to describe and then drop.
func (t *Table) Services() map[string]func() (*restful.WebService, error) {
	services := map[string]func() (*restful.WebService, error){}
	for path, v := range t.versions {
		v.EquivalentResourceRegistry = runtime.NewEquivalentResourceRegistry() // These routes serve nothing.
		services[path] = func() (*restful.WebService, error) {
			container, err := compile(v.APIGroupVersion)
			if err != nil {
				return nil, err
			}
			return container.RegisteredWebServices()[0], nil
		}
	}
	return services
}
