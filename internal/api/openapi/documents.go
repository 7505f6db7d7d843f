package openapi

import (
	"fmt"
	"net/http"
	"path"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/emicklei/go-restful/v3"
	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	crdbuilder "k8s.io/apiextensions-apiserver/pkg/controller/openapi/builder"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/uuid"
	apiopenapi "k8s.io/apiserver/pkg/endpoints/openapi"
	genericserver "k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/mux"
	"k8s.io/kube-openapi/pkg/builder"
	"k8s.io/kube-openapi/pkg/builder3"
	"k8s.io/kube-openapi/pkg/cached"
	"k8s.io/kube-openapi/pkg/common"
	"k8s.io/kube-openapi/pkg/common/restfuladapter"
	"k8s.io/kube-openapi/pkg/handler"
	"k8s.io/kube-openapi/pkg/handler3"
	"k8s.io/kube-openapi/pkg/spec3"
	"k8s.io/kube-openapi/pkg/validation/spec"
)

// Source is what the OpenAPI documents describe.
type Source struct {
	Version  string
	Schemes  []*runtime.Scheme
	Types    []reflect.Type
	Services []*restful.WebService
	// CRDs returns the current definitions, ordered by name.
	CRDs func() []*apiextensionsv1.CustomResourceDefinition
}

// Documents serves /openapi/v2 and /openapi/v3. Each request sees the CRDs as
// they are then, and only the documents that a change touched are rebuilt.
type Documents struct {
	source Source

	mu       sync.Mutex
	routes   *mux.PathRecorderMux // nil until the first request
	v2       *handler.OpenAPIService
	v3       *handler3.OpenAPIService
	versions map[string]string // what each path of a CRD group was built from
}

// NewDocuments returns a handler for /openapi/.
func NewDocuments(source Source) *Documents { return &Documents{source: source} }

func (d *Documents) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	routes, err := d.refresh()
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	routes.ServeHTTP(w, req)
}

func (d *Documents) refresh() (http.Handler, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	crds := slices.DeleteFunc(d.source.CRDs(), func(crd *apiextensionsv1.CustomResourceDefinition) bool {
		return !apihelpers.IsCRDConditionTrue(crd, apiextensionsv1.Established)
	})
	if d.routes == nil {
		if err := d.install(crds); err != nil {
			return nil, err
		}
	}
	if d.refreshV3(crds) {
		d.v2.UpdateSpecLazy(d.documentV2(crds))
	}
	return d.routes, nil
}

func (d *Documents) install(crds []*apiextensionsv1.CustomResourceDefinition) error {
	routes := mux.NewPathRecorderMux("openapi")
	d.v2, d.v3 = handler.NewOpenAPIServiceLazy(d.documentV2(crds)), handler3.NewOpenAPIService()
	d.v2.RegisterOpenAPIVersionedService("/openapi/v2", routes)
	if err := d.v3.RegisterOpenAPIV3VersionedService("/openapi/v3", routes); err != nil {
		return fmt.Errorf("serve OpenAPI v3: %w", err)
	}
	config := sync.OnceValue(d.configV3)
	for _, service := range d.source.Services {
		d.v3.UpdateGroupVersionLazy(strings.Trim(service.RootPath(), "/"), lazily(func() (*spec3.OpenAPI, error) {
			return builder3.BuildOpenAPISpecFromRoutes(restfuladapter.AdaptWebServices([]*restful.WebService{service}), config())
		}))
	}
	d.routes = routes
	return nil
}

func (d *Documents) configV3() *common.OpenAPIV3Config {
	config := genericserver.DefaultOpenAPIV3Config(Definitions(d.source.Types), d.namer())
	config.Info.Title, config.Info.Version = "Kubernetes", d.source.Version
	return config
}

// namer labels definitions with their kinds, leaving out the internal versions.
func (d *Documents) namer() *apiopenapi.DefinitionNamer {
	served := runtime.NewScheme()
	for _, scheme := range d.source.Schemes {
		for gvk, t := range scheme.AllKnownTypes() {
			if gvk.Version != runtime.APIVersionInternal {
				served.AddKnownTypeWithName(gvk, reflect.New(t).Interface().(runtime.Object))
			}
		}
	}
	return apiopenapi.NewDefinitionNamer(served)
}

// refreshV3 replaces the documents of the CRD groups that have changed, and
// reports whether any had.
func (d *Documents) refreshV3(crds []*apiextensionsv1.CustomResourceDefinition) (changed bool) {
	versions := map[string]string{}
	members := map[string][]*apiextensionsv1.CustomResourceDefinition{}
	for _, crd := range crds {
		for _, version := range servedVersions(crd) {
			groupPath := path.Join("apis", crd.Spec.Group, version)
			members[groupPath] = append(members[groupPath], crd)
			versions[groupPath] += crd.Name + "@" + crd.ResourceVersion + " "
		}
	}
	for _, service := range d.source.Services {
		delete(versions, strings.Trim(service.RootPath(), "/")) // A CRD cannot displace a built-in group.
	}
	for groupPath := range d.versions {
		if versions[groupPath] == "" {
			d.v3.DeleteGroupVersion(groupPath)
			changed = true
		}
	}
	for groupPath, version := range versions {
		if d.versions[groupPath] != version {
			d.v3.UpdateGroupVersionLazy(groupPath, customDocumentV3(members[groupPath], path.Base(groupPath)))
			changed = true
		}
	}
	d.versions = versions
	return changed
}

func customDocumentV3(crds []*apiextensionsv1.CustomResourceDefinition, version string) cached.Value[*spec3.OpenAPI] {
	return lazily(func() (*spec3.OpenAPI, error) {
		var parts []*spec3.OpenAPI
		for _, crd := range crds {
			part, err := crdbuilder.BuildOpenAPIV3(crd, version, crdbuilder.Options{IncludeSelectableFields: true})
			if err != nil {
				return nil, fmt.Errorf("describe %s: %w", crd.Name, err)
			}
			parts = append(parts, part)
		}
		return crdbuilder.MergeSpecsV3(parts...)
	})
}

func (d *Documents) documentV2(crds []*apiextensionsv1.CustomResourceDefinition) cached.Value[*spec.Swagger] {
	return lazily(func() (*spec.Swagger, error) {
		config := genericserver.DefaultOpenAPIConfig(Definitions(d.source.Types), d.namer())
		config.Info.Title, config.Info.Version = "Kubernetes", d.source.Version
		builtIn, err := builder.BuildOpenAPISpecFromRoutes(restfuladapter.AdaptWebServices(d.source.Services), config)
		if err != nil {
			return nil, err
		}
		var parts []*spec.Swagger
		for _, crd := range crds {
			for _, version := range servedVersions(crd) {
				part, err := crdbuilder.BuildOpenAPIV2(crd, version, crdbuilder.Options{V2: true, IncludeSelectableFields: true})
				if err != nil {
					return nil, fmt.Errorf("describe %s: %w", crd.Name, err)
				}
				parts = append(parts, part)
			}
		}
		document, err := crdbuilder.MergeSpecs(builtIn, parts...)
		if err != nil {
			return nil, err
		}
		document.Definitions = handler.PruneDefaults(document.Definitions)
		return document, nil
	})
}

func servedVersions(crd *apiextensionsv1.CustomResourceDefinition) (names []string) {
	for _, version := range crd.Spec.Versions {
		if version.Served {
			names = append(names, version.Name)
		}
	}
	return names
}

// lazily builds a document when it is first read.
func lazily[T any](build func() (T, error)) cached.Value[T] {
	return cached.Once(cached.Func(func() (T, string, error) {
		document, err := build()
		return document, string(uuid.NewUUID()), err
	}))
}
