package openapi

import (
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/emicklei/go-restful/v3"
	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	crdbuilder "k8s.io/apiextensions-apiserver/pkg/controller/openapi/builder"
	"k8s.io/apimachinery/pkg/runtime"
	apiopenapi "k8s.io/apiserver/pkg/endpoints/openapi"
	genericserver "k8s.io/apiserver/pkg/server"
	"k8s.io/kube-openapi/pkg/builder"
	"k8s.io/kube-openapi/pkg/builder3"
	"k8s.io/kube-openapi/pkg/common/restfuladapter"
	"k8s.io/kube-openapi/pkg/handler"
	"k8s.io/kube-openapi/pkg/spec3"
	"k8s.io/kube-openapi/pkg/validation/spec"
)

const title = "Kubernetes"

// Source is what the OpenAPI documents describe.
type Source struct {
	Version string
	Schemes []*runtime.Scheme
	Types   []reflect.Type
	// Services makes the routes below each root path.
	Services map[string]func() (*restful.WebService, error)
	// CRDs returns the current definitions, ordered by name.
	CRDs func() []*apiextensionsv1.CustomResourceDefinition
}

// A customVersion is one served version of an established CRD.
type customVersion struct {
	crd     *apiextensionsv1.CustomResourceDefinition
	version string
}

func (s Source) customVersions() (served []customVersion) {
	for _, crd := range s.CRDs() {
		for _, version := range crd.Spec.Versions {
			if version.Served && apihelpers.IsCRDConditionTrue(crd, apiextensionsv1.Established) {
				served = append(served, customVersion{crd, version.Name})
			}
		}
	}
	return served
}

// namer labels definitions with their kinds, leaving out the internal versions.
func (s Source) namer() *apiopenapi.DefinitionNamer {
	served := runtime.NewScheme()
	for _, scheme := range s.Schemes {
		for gvk, t := range scheme.AllKnownTypes() {
			if gvk.Version != runtime.APIVersionInternal {
				served.AddKnownTypeWithName(gvk, reflect.New(t).Interface().(runtime.Object))
			}
		}
	}
	return apiopenapi.NewDefinitionNamer(served)
}

func (s Source) builtInV3(root string) (*spec3.OpenAPI, error) {
	service, err := s.Services[root]()
	if err != nil {
		return nil, err
	}
	config := genericserver.DefaultOpenAPIV3Config(Definitions(s.Types), s.namer())
	config.Info.Title, config.Info.Version = title, s.Version
	return builder3.BuildOpenAPISpecFromRoutes(restfuladapter.AdaptWebServices([]*restful.WebService{service}), config)
}

func customV3(members []customVersion) (*spec3.OpenAPI, error) {
	var parts []*spec3.OpenAPI
	for _, c := range members {
		part, err := crdbuilder.BuildOpenAPIV3(c.crd, c.version, crdbuilder.Options{IncludeSelectableFields: true})
		if err != nil {
			return nil, fmt.Errorf("describe %s: %w", c.crd.Name, err)
		}
		parts = append(parts, part)
	}
	return crdbuilder.MergeSpecsV3(parts...)
}

func (s Source) wholeV2(custom []customVersion) (*spec.Swagger, error) {
	var services []*restful.WebService
	for _, root := range slices.Sorted(maps.Keys(s.Services)) {
		service, err := s.Services[root]()
		if err != nil {
			return nil, err
		}
		services = append(services, service)
	}
	config := genericserver.DefaultOpenAPIConfig(Definitions(s.Types), s.namer())
	config.Info.Title, config.Info.Version = title, s.Version
	builtIn, err := builder.BuildOpenAPISpecFromRoutes(restfuladapter.AdaptWebServices(services), config)
	if err != nil {
		return nil, err
	}
	var parts []*spec.Swagger
	for _, c := range custom {
		part, err := crdbuilder.BuildOpenAPIV2(c.crd, c.version, crdbuilder.Options{V2: true, IncludeSelectableFields: true})
		if err != nil {
			return nil, fmt.Errorf("describe %s: %w", c.crd.Name, err)
		}
		parts = append(parts, part)
	}
	whole, err := crdbuilder.MergeSpecs(builtIn, parts...)
	if err != nil {
		return nil, err
	}
	whole.Definitions = handler.PruneDefaults(whole.Definitions)
	return whole, nil
}
