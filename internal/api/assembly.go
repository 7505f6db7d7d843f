package api

import (
	"context"
	"crypto/sha256"
	"encoding/base32"
	"fmt"
	"path/filepath"
	"strings"
	"sync"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	internalv1alpha1 "k8s.io/api/apiserverinternal/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	flowcontrolv1 "k8s.io/api/flowcontrol/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	storagev1 "k8s.io/api/storage/v1"
	migrationv1 "k8s.io/api/storagemigration/v1"
	extensions "k8s.io/apiextensions-apiserver/pkg/apiserver"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/storage/value"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"cluster.local/proa/internal/api/admit"
	"cluster.local/proa/internal/api/apiservice"
	"cluster.local/proa/internal/api/authn"
	"cluster.local/proa/internal/api/backend"
	"cluster.local/proa/internal/api/configfile"
	"cluster.local/proa/internal/api/fairness"
	"cluster.local/proa/internal/api/hooks"
	"cluster.local/proa/internal/api/kinds"
	"cluster.local/proa/internal/api/nodeauth"
	"cluster.local/proa/internal/api/rbac"
	"cluster.local/proa/internal/api/routing"
	"cluster.local/proa/internal/api/storageversion"
	"cluster.local/proa/internal/api/store"
	"cluster.local/proa/internal/api/token"
	"cluster.local/proa/internal/api/upkeep"
	"cluster.local/proa/internal/pki"
)

// An assembly is the parts of a running server.
type assembly struct {
	*Server
	client kubernetes.Interface
	self   storageversion.Server

	// From the configuration files.
	authentication authn.Settings
	audit          configfile.Audit
	encryption     func(schema.GroupResource) value.Transformer

	objects     *store.Store
	policy      *rbac.Authorizer
	registry    *kinds.Registry
	proxy       authn.FrontProxy
	backends    *backend.Resolver
	apiServices apiservice.Kind
	aggregator  *apiservice.Aggregator
	builtIn     routing.Table
	gate        *fairness.Gate
	routes      *extensions.CustomResourceDefinitions
}

// newAssembly reads the configuration files, so that a bad one stops the server
// before anything is written.
func (s *Server) newAssembly(ctx context.Context) (a *assembly, err error) {
	a = &assembly{Server: s, apiServices: apiservice.NewKind(), client: kubernetes.NewForConfigOrDie(s.ownConfig())}
	sum := sha256.Sum256(append(s.config.CA.CertPEM(), s.config.Advertise.Addr().AsSlice()...))
	a.self = storageversion.Server{Client: a.client, ID: "apiserver-" + strings.ToLower(base32.StdEncoding.EncodeToString(sum[:15]))}
	if a.authentication, err = authn.Load(ctx, s.config.AuthenticationConfig); err != nil {
		return nil, err
	}
	if a.encryption, err = configfile.Encryption(ctx, s.config.EncryptionConfig, a.self.ID); err != nil {
		return nil, err
	}
	a.audit, err = configfile.OpenAudit(s.config.AuditPolicy, s.config.AuditLog)
	return a, err
}

// start returns when the handler can take anyone's requests.
func (a *assembly) start(ctx context.Context) error {
	if err := a.makeParts(ctx); err != nil {
		return err
	}
	if err := a.objects.Plant(ctx, a.seeds()); err != nil {
		return err
	}
	if err := a.makeRoutes(ctx); err != nil {
		return fmt.Errorf("assemble the API: %w", err)
	}
	a.handler = a.caughtUp(a.routes.GenericAPIServer.Handler)
	close(a.wired)

	a.informers.Start(ctx.Done())
	if err := startCustomResources(ctx, a.routes, a.config.CRDs); err != nil {
		return err
	}
	if err := a.aggregator.Load(ctx, a.routes.GenericAPIServer.AggregatedDiscoveryGroupManager); err != nil {
		return fmt.Errorf("load the APIServices: %w", err)
	}
	if !a.policy.WaitForPolicy(ctx) {
		return ctx.Err()
	}
	return nil
}

func (a *assembly) makeParts(ctx context.Context) (err error) {
	key, err := pki.LoadOrCreateKey(filepath.Join(a.config.DataDir, TokenKeyFile))
	if err != nil {
		return fmt.Errorf("load the key for service account tokens: %w", err)
	}
	if a.proxy.CA, err = pki.LoadOrCreateAuthority(a.config.DataDir, frontProxyName); err != nil {
		return fmt.Errorf("load the front proxy's authority: %w", err)
	}
	identity, err := a.proxy.Certificate()
	if err != nil {
		return fmt.Errorf("issue the front proxy's certificate: %w", err)
	}
	nodes, err := a.nodeTransport()
	if err != nil {
		return err
	}
	if a.policy, err = rbac.New(a.informers, nodeauth.NewAuthorizer(ctx, a.client, a.informers)); err != nil {
		return err
	}
	a.registry, err = kinds.NewRegistry(kinds.Config{Store: a.objects, Authorizer: a.policy, TokenKey: key, ServiceCIDRs: a.config.ServiceCIDRs, Nodes: nodes, Tunnel: a.config.Tunnel})
	if err != nil {
		return err
	}
	a.registry.Tokens.Others = a.authentication.Issuers
	a.backends, a.gate = backend.NewResolver(a.client, &a.usage, a.config.Tunnel), fairness.NewGate(ctx, a.client)
	a.aggregator, err = apiservice.New(apiservice.Config{Client: a.ownConfig(), Usage: &a.usage, Backends: a.backends, Identity: identity, Groups: a.config.Groups}, a.log)
	return err
}

// admission returns the whole chain. Quota is last, since it charges for what it admits.
func (a *assembly) admission(ctx context.Context) admission.Interface {
	nodes := nodeauth.Restriction{
		Policy: a.policy,
		Pod: func(ctx context.Context, namespace, name string) (*corev1.Pod, error) {
			return kinds.Get[*corev1.Pod](ctx, a.registry, namespace, name)
		},
		Volume: func(ctx context.Context, namespace, name string) (*corev1.PersistentVolume, error) {
			claim, err := a.client.CoreV1().PersistentVolumeClaims(namespace).Get(ctx, name, metav1.GetOptions{})
			if err != nil {
				return nil, err
			}
			return a.client.CoreV1().PersistentVolumes().Get(ctx, claim.Spec.VolumeName, metav1.GetOptions{})
		},
		Driver: func(ctx context.Context, name string) (*storagev1.CSIDriver, error) {
			return a.client.StorageV1().CSIDrivers().Get(ctx, name, metav1.GetOptions{})
		},
	}
	configured := hooks.Config{
		Client: a.ownConfig(), Usage: &a.usage, Authorizer: authorizer.AuthorizerFunc(a.policy.Authorize), Services: a.backends, Clients: a.backends.ForWebhooks,
		Namespace: func(ctx context.Context, name string) (*corev1.Namespace, error) {
			return kinds.Get[*corev1.Namespace](ctx, a.registry, "", name)
		},
	}
	return hooks.Around(ctx, configured, admission.NewChainHandler(nodes, admit.Chain(a.registry, a.policy, a.config.Injector, a.config.Warn)), admit.Quota(a.registry))
}

// startUpkeep starts the server's own controllers, which end with ctx.
func (a *assembly) startUpkeep(ctx context.Context, running *sync.WaitGroup) error {
	run := func(name string, changes *store.Tally, pass upkeep.Pass) {
		running.Go(func() { upkeep.Run(ctx, changes.Changed(), a.log.With("upkeep", name), pass) })
	}
	// sinceSeeds is for what the seeds have just brought up to date.
	sinceSeeds := func(resources ...schema.GroupResource) *store.Tally {
		changes := a.usage.Follow(resources...)
		<-changes.Changed()
		return changes
	}
	run("role aggregation", a.usage.Follow(rbacv1.Resource("clusterroles")), rbac.Aggregation(a.client.RbacV1().ClusterRoles()))
	run("policy type checking", a.usage.Follow(admissionregistrationv1.Resource("validatingadmissionpolicies")), hooks.TypeChecking(a.client))
	run("flow control", sinceSeeds(flowcontrolv1.Resource("flowschemas"), flowcontrolv1.Resource("prioritylevelconfigurations")), a.gate.Upkeep())
	run("storage versions", a.usage.Follow(internalv1alpha1.Resource("storageversions")), a.self.Upkeep)
	run("storage migration", a.usage.Follow(migrationv1.Resource("storageversionmigrations")), storageversion.Migration(a.client, a.ownConfig()))

	secrets := token.Secrets{Authority: a.registry.Tokens, Client: a.client, RootCA: a.config.CA.CertPEM()}
	running.Go(func() { secrets.Run(ctx, &a.usage, a.log.With("upkeep", "token secrets")) })
	running.Go(func() { a.aggregator.Run(ctx, a.routes.GenericAPIServer.AggregatedDiscoveryGroupManager) })

	groups := a.usage.Follow(apiservice.Resource())
	run("group registration", groups, a.aggregator.Registration(func() []schema.GroupVersion { return customVersions(currentCRDs(a.routes)()) }))
	wake := func(any) { groups.Wake() }
	_, err := a.routes.Informers.Apiextensions().V1().CustomResourceDefinitions().Informer().AddEventHandler(
		cache.ResourceEventHandlerFuncs{AddFunc: wake, UpdateFunc: func(_, crd any) { wake(crd) }, DeleteFunc: wake})
	return err
}
