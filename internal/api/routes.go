package api

import (
	"fmt"
	"net/http"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	extensions "k8s.io/apiextensions-apiserver/pkg/apiserver"
	generatedopenapi "k8s.io/apiextensions-apiserver/pkg/generated/openapi"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	apiopenapi "k8s.io/apiserver/pkg/endpoints/openapi"
	genericserver "k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/filters"
	"k8s.io/apiserver/pkg/server/healthz"
	serverstorage "k8s.io/apiserver/pkg/server/storage"
	"k8s.io/apiserver/pkg/util/webhook"

	"cluster.local/proa/internal/api/admit"
	"cluster.local/proa/internal/api/kinds"
	"cluster.local/proa/internal/api/openapi"
	"cluster.local/proa/internal/api/rbac"
	"cluster.local/proa/internal/api/store"
	"cluster.local/proa/internal/api/token"
)

// newRoutes builds one generic server, the one that serves CRDs, and adds the
// built-in kinds to it.
func (s *Server) newRoutes(objects *store.Store, registry *kinds.Registry, policy *rbac.Authorizer) (*extensions.CustomResourceDefinitions, error) {
	generic := s.genericConfig(objects, registry, policy)
	config := extensions.Config{GenericConfig: generic, ExtraConfig: extensions.ExtraConfig{
		CRDRESTOptionsGetter: store.Options{Store: objects, Codec: unstructured.UnstructuredJSONScheme},
		MasterCount:          1,
		ServiceResolver:      webhook.NewDefaultServiceResolver(),
	}}
	routes, err := config.Complete().New(genericserver.NewEmptyDelegateWithCustomHandler(notFound(registry)))
	if err != nil {
		return nil, err
	}
	server := routes.GenericAPIServer
	if err := installKinds(server, &generic.Config, registry); err != nil {
		return nil, err
	}
	crds := currentCRDs(routes)
	installDiscoveryRoots(server, generic.DiscoveryAddresses, registry, crds)

	mux := server.Handler.NonGoRestfulMux
	mux.HandlePrefix("/openapi/", openapi.NewDocuments(openapi.Source{
		Version:  gitVersion,
		Schemes:  []*runtime.Scheme{registry.Scheme, extensions.Scheme},
		Types:    registry.Types(),
		Services: server.Handler.GoRestfulContainer.RegisteredWebServices(),
		CRDs:     crds,
	}))
	storeCheck := healthz.NamedCheck("etcd", func(req *http.Request) error { return objects.Check(req.Context()) })
	healthz.InstallHandler(mux, healthz.PingHealthz, storeCheck)
	healthz.InstallLivezHandler(mux, healthz.PingHealthz, storeCheck)
	healthz.InstallReadyzHandler(mux, healthz.PingHealthz, storeCheck)
	return routes, nil
}

func (s *Server) genericConfig(objects *store.Store, registry *kinds.Registry, policy *rbac.Authorizer) *genericserver.RecommendedConfig {
	c := genericserver.NewRecommendedConfig(registry.Codecs)
	c.EffectiveVersion = newVersion()
	c.ExternalAddress = s.config.Advertise.String()
	c.LoopbackClientConfig = s.ownConfig()
	c.Authentication.Authenticator = newAuthenticator(s.config.CA, registry.Tokens)
	c.Authentication.APIAudiences = []string{token.Issuer}
	c.Authorization.Authorizer = authorizer.AuthorizerFunc(policy.Authorize)
	c.AdmissionControl = admit.Chain(registry, policy, s.config.Warn)
	c.LongRunningFunc = filters.BasicLongRunningRequestCheck(sets.NewString("watch"), sets.NewString("attach", "exec", "log", "portforward"))

	c.RESTOptionsGetter = store.Options{Store: objects, Codec: crdCodec()}
	c.MergedResourceConfig = serverstorage.NewResourceConfig()
	c.MergedResourceConfig.EnableVersions(apiextensionsv1.SchemeGroupVersion)
	c.OpenAPIV3Config = genericserver.DefaultOpenAPIV3Config(generatedopenapi.GetOpenAPIDefinitions, apiopenapi.NewDefinitionNamer(extensions.Scheme))

	// All of these cost something while idle, and nothing reads what they make.
	c.EnableMetrics, c.EnableProfiling = false, false
	c.StorageObjectCountTracker = nil
	c.DisabledPostStartHooks.Insert("max-in-flight-filter", "crd-informer-synced")
	return c
}

// installKinds does what the generic server's InstallAPIGroup would, without
// building OpenAPI models first.
func installKinds(server *genericserver.GenericAPIServer, config *genericserver.Config, registry *kinds.Registry) error {
	scheme := registry.Scheme
	converter := openapi.NewTypeConverter(scheme, registry.Types())
	for i, group := range registry.Groups {
		root := genericserver.APIGroupPrefix
		if group.Version.Group == "" {
			root = genericserver.DefaultLegacyAPIPrefix
		}
		version := endpoints.APIGroupVersion{
			Root: root, GroupVersion: group.Version, Storage: group.Endpoints,
			OptionsExternalVersion: &schema.GroupVersion{Version: "v1"},
			Serializer:             registry.Codecs, ParameterCodec: runtime.NewParameterCodec(scheme),
			Creater: scheme, //nolint:misspell // The name is upstream's.
			Typer:   scheme, Convertor: scheme, ConvertabilityChecker: scheme, Defaulter: scheme,
			UnsafeConvertor: runtime.UnsafeObjectConvertor(scheme), Namer: meta.NewAccessor(), TypeConverter: converter,
			EquivalentResourceRegistry: config.EquivalentResourceRegistry,
			Authorizer:                 config.Authorization.Authorizer,
			Admit:                      config.AdmissionControl,
			MinRequestTimeout:          time.Duration(config.MinRequestTimeout) * time.Second,
			MaxRequestBodyBytes:        config.MaxRequestBodyBytes,
		}
		resources, _, err := version.InstallREST(server.Handler.GoRestfulContainer)
		if err != nil {
			return fmt.Errorf("install %s: %w", group.Version, err)
		}
		announce(server, registry.Groups, i, resources)
	}
	return nil
}

func notFound(registry *kinds.Registry) http.HandlerFunc {
	return func(w http.ResponseWriter, req *http.Request) {
		missing := &apierrors.StatusError{ErrStatus: metav1.Status{
			Status: metav1.StatusFailure, Code: http.StatusNotFound, Reason: metav1.StatusReasonNotFound,
			Message: "the server could not find the requested resource", Details: &metav1.StatusDetails{},
		}}
		responsewriters.ErrorNegotiated(missing, registry.Codecs, schema.GroupVersion{Version: "v1"}, w, req)
	}
}
