package kinds

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/registry/generic/registry"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/storage"
	storageerrors "k8s.io/apiserver/pkg/storage/errors"
	"k8s.io/apiserver/pkg/util/dryrun"

	"cluster.local/proa/internal/api/check"
)

func namespaces() row {
	return kind[*corev1.Namespace]{
		Plural: "namespaces", Short: []string{"ns"}, ClusterScoped: true, Name: apivalidation.NameIsDNSLabel,
		Status: true, ReturnDeleted: true,
		Default:        defaultNamespace,
		OnCreate:       prepareNamespace,
		OnUpdate:       func(ns, old *corev1.Namespace) { ns.Spec.Finalizers = old.Spec.Finalizers },
		Validate:       validateNamespace,
		ValidateStatus: validateNamespaceStatus,
		Fields:         func(ns *corev1.Namespace) fields.Set { return fields.Set{"status.phase": string(ns.Status.Phase)} },
		Columns:        columns(text("Status", func(ns *corev1.Namespace) string { return string(ns.Status.Phase) })),
		Extend:         extendNamespaces,
	}
}

func defaultNamespace(ns *corev1.Namespace) {
	if ns.Name != "" {
		metav1.SetMetaDataLabel(&ns.ObjectMeta, corev1.LabelMetadataName, ns.Name)
	}
	ns.Status.Phase = cmp.Or(ns.Status.Phase, corev1.NamespaceActive)
}

func prepareNamespace(ns *corev1.Namespace) {
	defaultNamespace(ns) // The name may have been generated since it was decoded.
	if !slices.Contains(ns.Spec.Finalizers, corev1.FinalizerKubernetes) {
		ns.Spec.Finalizers = append(ns.Spec.Finalizers, corev1.FinalizerKubernetes)
	}
}

func validateNamespace(f check.Field, ns *corev1.Namespace) {
	for _, finalizer := range ns.Spec.Finalizers {
		f.At("spec", "finalizers").Is(string(finalizer), check.QualifiedName)
	}
}

func validateNamespaceStatus(f check.Field, ns, _ *corev1.Namespace) {
	want := corev1.NamespaceActive
	if ns.DeletionTimestamp != nil {
		want = corev1.NamespaceTerminating
	}
	check.OneOf(f.At("status", "phase"), ns.Status.Phase, want)
}

func extendNamespaces(r *Registry, res *resource) {
	res.ShouldDeleteDuringUpdate = func(_ context.Context, _ string, obj, _ runtime.Object) bool {
		return len(obj.(*corev1.Namespace).Spec.Finalizers) == 0
	}
	r.serve(res.version, "namespaces", namespaceResource{res, res.Store})
	r.serveBelow(res, "finalize", struct{ onlyUpdate }{res.part(finalizeStrategy{res.UpdateStrategy.(strategy[*corev1.Namespace])})})
}

type onlyUpdate interface {
	rest.Storage
	rest.Updater
	rest.ResetFieldsStrategy
}

// A finalizeStrategy is the one way to change a namespace's spec.finalizers.
type finalizeStrategy struct{ strategy[*corev1.Namespace] }

func (finalizeStrategy) PrepareForUpdate(_ context.Context, obj, old runtime.Object) {
	obj.(*corev1.Namespace).Status = old.(*corev1.Namespace).Status
}

// A namespaceResource deletes in two steps, and never a whole collection.
type namespaceResource struct {
	everyVerbButDelete
	store *registry.Store
}

type everyVerbButDelete interface {
	rest.Storage
	rest.Scoper
	rest.Getter
	rest.Lister
	rest.Watcher
	rest.CreaterUpdater
	rest.ShortNamesProvider
	rest.SingularNameProvider
	rest.ResetFieldsStrategy
}

// Delete marks the namespace as Terminating. It goes when its contents have, and
// the finalizers in its spec have been taken off.
func (n namespaceResource) Delete(ctx context.Context, name string, validate rest.ValidateObjectFunc, options *metav1.DeleteOptions) (runtime.Object, bool, error) {
	key, err := n.store.KeyFunc(ctx, name)
	if err != nil {
		return nil, false, err
	}
	var preconditions storage.Preconditions
	if given := options.Preconditions; given != nil {
		preconditions = storage.Preconditions{UID: given.UID, ResourceVersion: given.ResourceVersion}
	}
	terminate := storage.SimpleUpdate(func(obj runtime.Object) (runtime.Object, error) {
		ns := obj.(*corev1.Namespace)
		if err := validate(ctx, ns); err != nil {
			return nil, err
		}
		ns.DeletionTimestamp = cmp.Or(ns.DeletionTimestamp, new(metav1.Now()))
		ns.Status.Phase = corev1.NamespaceTerminating
		return ns, nil
	})
	ns := &corev1.Namespace{}
	if err := n.store.Storage.GuaranteedUpdate(ctx, key, ns, false, &preconditions, terminate, dryrun.IsDryRun(options.DryRun), nil); err != nil {
		return nil, false, storageerrors.InterpretUpdateError(err, n.store.DefaultQualifiedResource, name)
	}
	if len(ns.Spec.Finalizers) > 0 {
		return ns, false, nil
	}
	options = options.DeepCopy()
	options.Preconditions = metav1.NewUIDPreconditions(string(ns.UID))
	return n.store.Delete(ctx, name, validate, options)
}
