// Package hooks adds to admission what users configure: webhooks and CEL policies.
//
// k8s.io/apiserver's plugins do the work. Each is built when the first write
// arrives after its configuration changed, from what is stored then. So a
// configuration applies to the very next request, and a kind of hook that nobody
// configured costs one comparison per write.
package hooks

import (
	"context"
	"fmt"
	"slices"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/admission/plugin/policy/mutating"
	"k8s.io/apiserver/pkg/admission/plugin/policy/validating"
	mutatingwebhook "k8s.io/apiserver/pkg/admission/plugin/webhook/mutating"
	validatingwebhook "k8s.io/apiserver/pkg/admission/plugin/webhook/validating"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/util/webhook"
	"k8s.io/client-go/rest"

	"cluster.local/proa/internal/api/store"
	"cluster.local/proa/internal/api/upkeep"
)

// Config is what the hooks need of the server.
type Config struct {
	Client     *rest.Config
	Usage      *store.Usage
	Authorizer authorizer.Authorizer
	Services   webhook.ServiceResolver
	Clients    webhook.AuthenticationInfoResolverWrapper
	// Namespace returns a namespace as it is now.
	Namespace func(ctx context.Context, name string) (*corev1.Namespace, error)
}

// Around returns the whole chain: first, then the hooks, then last. If a hook
// asks for it, all the mutating steps run a second time. What the hooks start
// ends with ctx.
func Around(ctx context.Context, config Config, first, last admission.Interface) admission.Interface {
	step := func(create func() (admission.Interface, error), resources ...string) *lazyPlugin {
		var followed []schema.GroupResource
		for _, resource := range resources {
			followed = append(followed, admissionregistrationv1.Resource(resource))
		}
		b := &builder{config: config, create: create, resources: resources, retire: func() {}}
		return &lazyPlugin{followed, upkeep.Derive(config.Usage.Follow(followed...), func(context.Context) (*plugin, error) { return b.build(ctx) })}
	}
	return reinvoker{admission.NewChainHandler(
		first,
		step(func() (admission.Interface, error) { return mutating.NewPlugin(nil) }, "mutatingadmissionpolicies", "mutatingadmissionpolicybindings"),
		step(func() (admission.Interface, error) { return mutatingwebhook.NewMutatingWebhook(nil) }, "mutatingwebhookconfigurations"),
		step(func() (admission.Interface, error) { return validating.NewPlugin(nil) }, "validatingadmissionpolicies", "validatingadmissionpolicybindings"),
		step(func() (admission.Interface, error) { return validatingwebhook.NewValidatingAdmissionWebhook(nil) }, "validatingwebhookconfigurations"),
		last)}
}

type chain interface {
	admission.MutationInterface
	admission.ValidationInterface
}

type reinvoker struct{ chain }

func (r reinvoker) Admit(ctx context.Context, a admission.Attributes, o admission.ObjectInterfaces) error {
	round := a.GetReinvocationContext()
	if err := r.chain.Admit(ctx, a, o); err != nil || !round.ShouldReinvoke() {
		return err
	}
	round.SetIsReinvoke()
	return r.chain.Admit(ctx, a, o)
}

// A lazyPlugin stands for a plugin, which is nil while it has nothing to do.
type lazyPlugin struct {
	configuredBy []schema.GroupResource
	current      *upkeep.Derived[*plugin]
}

func (*lazyPlugin) Handles(admission.Operation) bool { return true }

func (l *lazyPlugin) Admit(ctx context.Context, a admission.Attributes, o admission.ObjectInterfaces) error {
	p, err := l.pluginFor(ctx, a)
	if p == nil {
		return err
	}
	return p.admit(ctx, a, objects{o})
}

func (l *lazyPlugin) Validate(ctx context.Context, a admission.Attributes, o admission.ObjectInterfaces) error {
	p, err := l.pluginFor(ctx, a)
	if p == nil {
		return err
	}
	return p.validate(ctx, a, objects{o})
}

func (l *lazyPlugin) pluginFor(ctx context.Context, a admission.Attributes) (*plugin, error) {
	// No hook may stand in the way of its own removal, or of the reviews on which
	// authorisation depends.
	resource := a.GetResource().GroupResource()
	if slices.Contains(l.configuredBy, resource) || resource.Group == "authentication.k8s.io" || resource.Group == "authorization.k8s.io" {
		return nil, nil
	}
	p, err := l.current.Get(ctx)
	if err != nil {
		return nil, apierrors.NewInternalError(fmt.Errorf("load the admission hooks: %w", err))
	}
	if p == nil || !p.Handles(a.GetOperation()) {
		return nil, nil
	}
	return p, nil
}
