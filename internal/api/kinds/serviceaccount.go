package kinds

import (
	"cmp"
	"context"
	"fmt"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/util/dryrun"

	"cluster.local/proa/internal/api/check"
	"cluster.local/proa/internal/api/token"
)

func serviceAccounts() row {
	return kind[*corev1.ServiceAccount]{
		Plural: "serviceaccounts", Short: []string{"sa"}, ReturnDeleted: true,
		Columns: columns[*corev1.ServiceAccount](),
		Extend:  func(r *Registry, res *resource) { r.serveBelow(res, "token", tokenEndpoint{r}) },
	}
}

// A tokenEndpoint answers TokenRequests.
type tokenEndpoint struct{ registry *Registry }

func (tokenEndpoint) New() runtime.Object { return &authenticationv1.TokenRequest{} }

func (tokenEndpoint) Destroy() {}

func (tokenEndpoint) GroupVersionKind(schema.GroupVersion) schema.GroupVersionKind {
	return authenticationv1.SchemeGroupVersion.WithKind("TokenRequest")
}

func (e tokenEndpoint) Create(ctx context.Context, name string, obj runtime.Object, admit rest.ValidateObjectFunc, options *metav1.CreateOptions) (runtime.Object, error) {
	req := obj.(*authenticationv1.TokenRequest)
	spec := &req.Spec
	spec.ExpirationSeconds = cmp.Or(spec.ExpirationSeconds, new(int64(3600)))
	if len(spec.Audiences) == 0 {
		spec.Audiences = []string{token.Issuer}
	}
	errs := check.Run(func(f check.Field) {
		check.Between(f.At("spec", "expirationSeconds"), spec.ExpirationSeconds, 600, 1<<32)
	})
	if len(errs) > 0 {
		return nil, apierrors.NewInvalid(e.GroupVersionKind(schema.GroupVersion{}).GroupKind(), name, errs)
	}
	account, err := Get[*corev1.ServiceAccount](ctx, e.registry, request.NamespaceValue(ctx), name)
	if err != nil {
		return nil, err
	}
	binding, err := e.bind(ctx, account, spec.BoundObjectRef)
	if err != nil {
		return nil, err
	}
	if err := admit(ctx, req); err != nil {
		return nil, err
	}
	now := time.Now()
	req.Name, req.Namespace, req.CreationTimestamp = name, account.Namespace, metav1.NewTime(now)
	req.Status = authenticationv1.TokenRequestStatus{ExpirationTimestamp: metav1.NewTime(now.Add(time.Duration(*spec.ExpirationSeconds) * time.Second))}
	if !dryrun.IsDryRun(options.DryRun) {
		req.Status.Token, err = e.registry.Tokens.Issue(binding, spec.Audiences, now, req.Status.ExpirationTimestamp.Time)
	}
	return req, err
}

// bind resolves the object that a token is to die with.
func (e tokenEndpoint) bind(ctx context.Context, account *corev1.ServiceAccount, ref *authenticationv1.BoundObjectReference) (token.Binding, error) {
	binding := token.Binding{Namespace: account.Namespace, ServiceAccount: token.Ref{Name: account.Name, UID: account.UID}}
	if ref == nil {
		return binding, nil
	}
	resource, namespace, slot := "", account.Namespace, (*token.Ref)(nil)
	switch schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind).GroupKind() {
	case schema.GroupKind{Kind: "Pod"}:
		resource, slot = "pods", &binding.Pod
	case schema.GroupKind{Kind: "Secret"}:
		resource, slot = "secrets", &binding.Secret
	case schema.GroupKind{Kind: "Node"}:
		resource, namespace, slot = "nodes", "", &binding.Node
	default:
		return binding, apierrors.NewBadRequest(fmt.Sprintf("cannot bind a token to a %s %s; use a Pod, Secret or Node", ref.APIVersion, ref.Kind))
	}
	target, err := e.registry.findCore(ctx, resource, namespace, ref.Name)
	if err != nil {
		return binding, err
	}
	if ref.UID != "" && ref.UID != target.GetUID() {
		return binding, apierrors.NewConflict(schema.GroupResource{Resource: resource}, ref.Name,
			fmt.Errorf("the UID in the bound object reference (%s) does not match the UID in record; the object might have been deleted and then recreated", ref.UID))
	}
	*slot = token.Ref{Name: target.GetName(), UID: target.GetUID()}
	if pod, ok := target.(*corev1.Pod); ok {
		if pod.Spec.ServiceAccountName != account.Name {
			return binding, apierrors.NewBadRequest(fmt.Sprintf("cannot bind token for serviceaccount %q to pod running with different serviceaccount name", account.Name))
		}
		if binding.Node.Name = pod.Spec.NodeName; binding.Node.Name != "" {
			if node, err := Get[*corev1.Node](ctx, e.registry, "", binding.Node.Name); err == nil {
				binding.Node.UID = node.UID
			}
		}
	}
	return binding, nil
}
