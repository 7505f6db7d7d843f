package hooks

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/admission/initializer"
	"k8s.io/apiserver/pkg/admission/plugin/policy/mutating"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/apiserver/pkg/util/webhook"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/retry"
)

// A replaced plugin is kept running for the requests that are still in it.
const retirement = time.Minute

// A builder makes one kind of plugin, each in the place of the last.
type builder struct {
	config    Config
	create    func() (admission.Interface, error)
	resources []string
	retire    func()
}

// build returns nil if one of the resources is empty: a policy needs a binding.
func (b *builder) build(ctx context.Context) (*plugin, error) {
	b.retire()
	b.retire = func() {}
	client, err := kubernetes.NewForConfig(b.config.Client)
	if err != nil {
		return nil, err
	}
	factory := informers.NewSharedInformerFactory(client, 0)
	for _, resource := range b.resources {
		list, err := client.AdmissionregistrationV1().RESTClient().Get().Resource(resource).Do(ctx).Get()
		if err != nil {
			return nil, err
		}
		stored, err := meta.ExtractList(list)
		if err != nil || len(stored) == 0 {
			return nil, err
		}
		if err := freeze(factory, stored); err != nil {
			return nil, err
		}
	}
	install(factory, &corev1.Namespace{}, namespaces{newIndexer(), ctx, client, b.config.Namespace})

	ctx, cancel := context.WithCancel(ctx)
	b.retire = func() { time.AfterFunc(retirement, cancel) }
	return b.start(ctx, client, factory)
}

func (b *builder) start(ctx context.Context, client *kubernetes.Clientset, factory informers.SharedInformerFactory) (*plugin, error) {
	stock, err := b.create()
	if err != nil {
		return nil, err
	}
	untyped, err := dynamic.NewForConfig(b.config.Client)
	if err != nil {
		return nil, err
	}
	initializer.New(client, untyped, factory, b.config.Authorizer, utilfeature.DefaultFeatureGate, nil, ctx.Done(), newMapper(client)).Initialize(stock)
	if caller, ok := stock.(interface {
		SetServiceResolver(webhook.ServiceResolver)
		SetAuthenticationInfoResolverWrapper(webhook.AuthenticationInfoResolverWrapper)
	}); ok {
		caller.SetServiceResolver(b.config.Services)
		caller.SetAuthenticationInfoResolverWrapper(b.config.Clients)
	}
	if err := admission.ValidateInitialization(stock); err != nil {
		return nil, err
	}
	return &plugin{stock}, nil
}

// A plugin is one of k8s.io/apiserver's, which either mutates or validates.
type plugin struct{ admission.Interface }

func (p plugin) admit(ctx context.Context, a admission.Attributes, o admission.ObjectInterfaces) error {
	switch stock := p.Interface.(type) {
	case *mutating.Plugin:
		// It fetches schemas in the background, every five seconds, and is
		// unavailable for a kind until it has that kind's.
		untilFetched := wait.Backoff{Duration: 5 * time.Millisecond, Factor: 2, Steps: 12}
		return retry.OnError(untilFetched, apierrors.IsServiceUnavailable, func() error { return stock.Admit(ctx, a, o) })
	case admission.MutationInterface:
		return stock.Admit(ctx, a, o)
	}
	return nil
}

func (p plugin) validate(ctx context.Context, a admission.Attributes, o admission.ObjectInterfaces) error {
	if stock, ok := p.Interface.(admission.ValidationInterface); ok {
		return stock.Validate(ctx, a, o)
	}
	return nil
}
