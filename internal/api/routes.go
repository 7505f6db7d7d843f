package api

import (
	"context"
	"fmt"
	"net/http"
	"reflect"
	"time"

	"github.com/emicklei/go-restful/v3"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	extensions "k8s.io/apiextensions-apiserver/pkg/apiserver"
	generatedopenapi "k8s.io/apiextensions-apiserver/pkg/generated/openapi"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	apiopenapi "k8s.io/apiserver/pkg/endpoints/openapi"
	genericserver "k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/filters"
	"k8s.io/apiserver/pkg/server/healthz"
	serverstorage "k8s.io/apiserver/pkg/server/storage"
	registrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"

	"cluster.local/proa/internal/api/authn"
	"cluster.local/proa/internal/api/kinds"
	"cluster.local/proa/internal/api/openapi"
	"cluster.local/proa/internal/api/stack"
	"cluster.local/proa/internal/api/store"
	"cluster.local/proa/internal/api/token"
	_ "cluster.local/proa/internal/api/unmetered" // for its effect on the controllers of CRDs
)

// makeRoutes builds one generic server, the one that serves CRDs, and adds
// everything else to it.
func (a *assembly) makeRoutes(ctx context.Context) (err error) {
	generic := a.genericConfig(ctx)
	config := extensions.Config{GenericConfig: generic, ExtraConfig: extensions.ExtraConfig{
		CRDRESTOptionsGetter: store.Options{Store: a.objects, Codec: unstructured.UnstructuredJSONScheme},
		MasterCount:          1,
		ServiceResolver:      a.backends,
		AuthResolverWrapper:  a.backends.ForWebhooks,
	}}
	if a.routes, err = config.Complete().New(genericserver.NewEmptyDelegateWithCustomHandler(notFound(a.registry))); err != nil {
		return err
	}
	registration := []reflect.Type{reflect.TypeFor[registrationv1.APIService](), reflect.TypeFor[registrationv1.APIServiceList]()}
	if err := a.install(&generic.Config, a.registry.Scheme, a.registry.Codecs, a.registry.Types(), a.registry.Groups...); err != nil {
		return err
	}
	services := kinds.Group{Version: registrationv1.SchemeGroupVersion, Endpoints: a.apiServices.Endpoints(a.objects)}
	if err := a.install(&generic.Config, a.apiServices.Scheme, a.apiServices.Codecs, registration, services); err != nil {
		return err
	}
	a.installDiscoveryRoots(generic.DiscoveryAddresses)

	handler := a.routes.GenericAPIServer.Handler
	mux := handler.NonGoRestfulMux
	described := a.builtIn.Services()
	for _, service := range handler.GoRestfulContainer.RegisteredWebServices() {
		described[service.RootPath()] = func() (*restful.WebService, error) { return service, nil }
	}
	mux.HandlePrefix("/openapi/", a.aggregator.WrapOpenAPI(openapi.NewDocuments(openapi.Source{
		Version:  gitVersion,
		Schemes:  []*runtime.Scheme{a.registry.Scheme, extensions.Scheme, a.apiServices.Scheme},
		Types:    append(a.registry.Types(), registration...),
		Services: described,
		CRDs:     currentCRDs(a.routes),
	})))
	storeCheck := healthz.NamedCheck("etcd", func(req *http.Request) error { return a.objects.Check(req.Context()) })
	healthz.InstallHandler(mux, healthz.PingHealthz, storeCheck)
	healthz.InstallLivezHandler(mux, healthz.PingHealthz, storeCheck)
	healthz.InstallReadyzHandler(mux, healthz.PingHealthz, storeCheck)
	issuer, err := a.registry.Tokens.Discovery(generic.ExternalAddress)
	for path, document := range issuer {
		mux.Handle(path, document)
		mux.UnlistedHandle(path+"/", document)
	}
	return err
}

func (a *assembly) genericConfig(ctx context.Context) *genericserver.RecommendedConfig {
	c := genericserver.NewRecommendedConfig(a.registry.Codecs)
	c.EffectiveVersion, c.APIServerID = newVersion(), a.self.ID
	c.ExternalAddress = a.config.Advertise.String()
	c.LoopbackClientConfig = a.ownConfig()
	c.Authentication.Authenticator = authn.New(a.config.CA, a.proxy, a.registry.Tokens, a.authentication.Guests)
	c.Authentication.APIAudiences = []string{token.Issuer}
	c.Authorization.Authorizer = authorizer.AuthorizerFunc(a.policy.Authorize)
	c.AuditPolicyRuleEvaluator, c.AuditBackend = a.audit.Rules, a.audit.Backend
	c.AdmissionControl = a.admission(ctx)
	c.LongRunningFunc = filters.BasicLongRunningRequestCheck(sets.NewString("watch", "proxy"), sets.NewString("attach", "exec", "log", "portforward", "proxy"))
	c.MaxRequestsInFlight, c.MaxMutatingRequestsInFlight = 0, 0 // The gate takes their place.
	c.BuildHandlerChainFunc = func(local http.Handler, c *genericserver.Config) http.Handler {
		routed := a.withAggregatedGroups(a.aggregator.Wrap(a.builtIn.Wrap(local), c.Serializer))
		return withFilters(a.gate.Wrap(routed, c.LongRunningFunc), c)
	}

	c.RESTOptionsGetter = store.Options{Store: a.objects, Codec: crdCodec()}
	c.MergedResourceConfig = serverstorage.NewResourceConfig()
	c.MergedResourceConfig.EnableVersions(apiextensionsv1.SchemeGroupVersion)
	c.OpenAPIV3Config = genericserver.DefaultOpenAPIV3Config(generatedopenapi.GetOpenAPIDefinitions, apiopenapi.NewDefinitionNamer(extensions.Scheme))

	// These cost something while idle, and nothing reads what they make.
	c.StorageObjectCountTracker = nil
	c.DisabledPostStartHooks.Insert("max-in-flight-filter", "crd-informer-synced")
	return c
}

// install does what the generic server's InstallAPIGroup would, without building
// routes or OpenAPI models first.
func (a *assembly) install(config *genericserver.Config, scheme *runtime.Scheme, codecs serializer.CodecFactory, types []reflect.Type, groups ...kinds.Group) error {
	server, converter := a.routes.GenericAPIServer, openapi.NewTypeConverter(scheme, types)
	for _, group := range groups {
		root := genericserver.APIGroupPrefix
		if group.Version.Group == "" {
			root = genericserver.DefaultLegacyAPIPrefix
		}
		version := endpoints.APIGroupVersion{
			Root: root, GroupVersion: group.Version, Storage: group.Endpoints,
			OptionsExternalVersion: &schema.GroupVersion{Version: "v1"},
			Serializer:             codecs, ParameterCodec: runtime.NewParameterCodec(scheme),
			Creater: maker{scheme}, //nolint:misspell // The name is upstream's.
			Typer:   scheme, Convertor: scheme, ConvertabilityChecker: scheme, Defaulter: scheme,
			UnsafeConvertor: runtime.UnsafeObjectConvertor(scheme), Namer: meta.NewAccessor(), TypeConverter: converter,
			EquivalentResourceRegistry: config.EquivalentResourceRegistry,
			Authorizer:                 config.Authorization.Authorizer,
			Admit:                      config.AdmissionControl,
			MinRequestTimeout:          time.Duration(config.MinRequestTimeout) * time.Second,
			MaxRequestBodyBytes:        config.MaxRequestBodyBytes,
		}
		listed, err := a.builtIn.Add(version)
		if err != nil {
			return err
		}
		resources, err := endpoints.ConvertGroupVersionIntoToDiscovery(listed)
		if err != nil {
			return fmt.Errorf("list %s: %w", group.Version, err)
		}
		announce(server, a.builtInVersions(), group.Version, resources)
	}
	return nil
}

// A maker is the first of our code that a create's goroutine calls.
type maker struct{ *runtime.Scheme }

func (m maker) New(kind schema.GroupVersionKind) (runtime.Object, error) {
	stack.Reserve()
	return m.Scheme.New(kind)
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
