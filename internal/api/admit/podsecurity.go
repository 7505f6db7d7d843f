package admit

import (
	"context"
	"errors"
	"sync"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/audit"
	"k8s.io/apiserver/pkg/warning"
	podsecurity "k8s.io/pod-security-admission/admission"
	"k8s.io/pod-security-admission/admission/api/load"
	podsecurityapi "k8s.io/pod-security-admission/api"
	"k8s.io/pod-security-admission/metrics"
	"k8s.io/pod-security-admission/policy"

	"cluster.local/proa/internal/api/kinds"
)

// podSecurity applies the Pod Security Standards that a namespace's labels ask for.
type podSecurity struct {
	registry *kinds.Registry
	known    *kinds.Memo[*corev1.Namespace]
	judge    func() (*podsecurity.Admission, error)
}

func newPodSecurity(registry *kinds.Registry, known *kinds.Memo[*corev1.Namespace]) *podSecurity {
	p := &podSecurity{registry: registry, known: known}
	p.judge = sync.OnceValues(func() (*podsecurity.Admission, error) {
		config, configErr := load.LoadFromData(nil)
		evaluator, evaluatorErr := policy.NewEvaluator(policy.DefaultChecks(), nil)
		if err := errors.Join(configErr, evaluatorErr); err != nil {
			return nil, err
		}
		judge := &podsecurity.Admission{
			Configuration: config, Evaluator: evaluator, NamespaceGetter: p, PodLister: p,
			Metrics: metrics.NewPrometheusRecorder(podsecurityapi.LatestVersion()),
		}
		return judge, judge.CompleteConfiguration()
	})
	return p
}

func (p *podSecurity) GetNamespace(ctx context.Context, name string) (*corev1.Namespace, error) {
	return p.known.Get(ctx, "", name)
}

func (p *podSecurity) ListPods(ctx context.Context, namespace string) ([]*corev1.Pod, error) {
	return kinds.List[*corev1.Pod](ctx, p.registry, namespace)
}

func (p *podSecurity) check(ctx context.Context, a admission.Attributes) error {
	resource := a.GetResource().GroupResource()
	relevant := resource == corev1.Resource("namespaces") || podsecurity.DefaultPodSpecExtractor{}.HasPodSpec(resource)
	if !relevant || a.GetOperation() != admission.Create && a.GetOperation() != admission.Update {
		return nil
	}
	judge, err := p.judge()
	if err != nil {
		return err
	}
	verdict := judge.Validate(ctx, &podsecurityapi.AttributesRecord{
		Name: a.GetName(), Namespace: a.GetNamespace(), Kind: a.GetKind(), Resource: a.GetResource(), Subresource: a.GetSubresource(),
		Operation: admissionv1.Operation(a.GetOperation()), Object: a.GetObject(), OldObject: a.GetOldObject(), Username: a.GetUserInfo().GetName(),
	})
	for _, text := range verdict.Warnings {
		warning.AddWarning(ctx, "", text)
	}
	for key, value := range verdict.AuditAnnotations {
		audit.AddAuditAnnotation(ctx, "pod-security.kubernetes.io/"+key, value)
	}
	if verdict.Allowed {
		return nil
	}
	return &apierrors.StatusError{ErrStatus: *verdict.Result}
}
