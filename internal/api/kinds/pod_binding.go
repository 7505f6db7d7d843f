package kinds

import (
	"context"
	"fmt"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/storage"
	storageerrors "k8s.io/apiserver/pkg/storage/errors"
	"k8s.io/apiserver/pkg/util/dryrun"

	"cluster.local/proa/internal/api/check"
)

// A bindingEndpoint assigns a pod to a node, once.
type bindingEndpoint struct{ pods *resource }

func (bindingEndpoint) New() runtime.Object { return &corev1.Binding{} }

func (bindingEndpoint) Destroy() {}

// PreserveRequestObjectMetaSystemFieldsOnSubresourceCreate keeps the binding's
// UID, which is a precondition on the pod.
func (bindingEndpoint) PreserveRequestObjectMetaSystemFieldsOnSubresourceCreate() bool { return true }

func (e bindingEndpoint) Create(ctx context.Context, name string, obj runtime.Object, admit rest.ValidateObjectFunc, options *metav1.CreateOptions) (runtime.Object, error) {
	binding := obj.(*corev1.Binding)
	if binding.Name != name {
		return nil, apierrors.NewBadRequest("name in URL does not match name in Binding object")
	}
	errs := check.Run(func(f check.Field) {
		check.OneOf(f.At("target", "kind"), binding.Target.Kind, "Node", "")
		f.At("target", "name").Must(binding.Target.Name, check.DNSSubdomain)
		f.At("metadata", "annotations").Annotations(binding.Annotations)
	})
	if len(errs) > 0 {
		return nil, apierrors.NewInvalid(schema.GroupKind{Kind: "Binding"}, name, errs)
	}
	if err := admit(ctx, binding); err != nil {
		return nil, err
	}
	key, err := e.pods.KeyFunc(ctx, name)
	if err != nil {
		return nil, err
	}
	var preconditions storage.Preconditions
	if binding.UID != "" {
		preconditions.UID = &binding.UID
	}
	if binding.ResourceVersion != "" {
		preconditions.ResourceVersion = &binding.ResourceVersion
	}
	assign := storage.SimpleUpdate(func(pod runtime.Object) (runtime.Object, error) {
		if err := bind(pod.(*corev1.Pod), binding); err != nil {
			return nil, apierrors.NewConflict(schema.GroupResource{Resource: "pods/binding"}, name, err)
		}
		return pod, nil
	})
	if err := e.pods.Storage.GuaranteedUpdate(ctx, key, &corev1.Pod{}, false, &preconditions, assign, dryrun.IsDryRun(options.DryRun), nil); err != nil {
		return nil, storageerrors.InterpretUpdateError(err, e.pods.DefaultQualifiedResource, name)
	}
	return &metav1.Status{Status: metav1.StatusSuccess, Code: http.StatusCreated}, nil
}

// A bindingsEndpoint is the older way to bind, where only the body names the pod.
type bindingsEndpoint struct{ named bindingEndpoint }

func (e bindingsEndpoint) New() runtime.Object { return e.named.New() }

func (bindingsEndpoint) Destroy() {}

func (bindingsEndpoint) NamespaceScoped() bool { return true }

func (bindingsEndpoint) GetSingularName() string { return "binding" }

func (e bindingsEndpoint) Create(ctx context.Context, obj runtime.Object, admit rest.ValidateObjectFunc, options *metav1.CreateOptions) (runtime.Object, error) {
	return e.named.Create(ctx, obj.(*corev1.Binding).Name, obj, admit, options)
}

func bind(pod *corev1.Pod, binding *corev1.Binding) error {
	switch {
	case pod.DeletionTimestamp != nil:
		return fmt.Errorf("pod %s is being deleted, cannot be assigned to a host", pod.Name)
	case pod.Spec.NodeName != "":
		return fmt.Errorf("pod %s is already assigned to node %q", pod.Name, pod.Spec.NodeName)
	case len(pod.Spec.SchedulingGates) > 0:
		return fmt.Errorf("pod %s has non-empty .spec.schedulingGates", pod.Name)
	}
	pod.Spec.NodeName, pod.Status.NominatedNodeName = binding.Target.Name, ""
	for key, value := range binding.Annotations {
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, key, value)
	}
	setPodCondition(pod, corev1.PodCondition{Type: corev1.PodScheduled})
	return nil
}
