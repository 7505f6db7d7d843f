package storageversion

import (
	"context"
	"errors"
	"fmt"
	"time"

	migrationv1 "k8s.io/api/storagemigration/v1"
	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	extensions "k8s.io/apiextensions-apiserver/pkg/client/clientset/clientset/typed/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/restmapper"
	"k8s.io/client-go/tools/pager"

	"cluster.local/proa/internal/api/upkeep"
)

// Migration returns the pass that carries out the unfinished
// StorageVersionMigrations. One that was interrupted starts again.
func Migration(client kubernetes.Interface, config *rest.Config) upkeep.Pass {
	return func(ctx context.Context) (time.Duration, error) {
		list, err := client.StoragemigrationV1().StorageVersionMigrations().List(ctx, metav1.ListOptions{})
		if err != nil {
			return 0, err
		}
		m := migrator{client: client}
		if m.objects, err = metadata.NewForConfig(config); err != nil {
			return 0, err
		}
		if m.extensions, err = extensions.NewForConfig(config); err != nil {
			return 0, err
		}
		var errs []error
		for _, order := range list.Items {
			if !has(&order, migrationv1.MigrationSucceeded) && !has(&order, migrationv1.MigrationFailed) {
				errs = append(errs, m.carryOut(ctx, &order, list.ResourceVersion))
			}
		}
		return 0, errors.Join(errs...)
	}
}

type migrator struct {
	client     kubernetes.Interface
	objects    metadata.Interface
	extensions extensions.CustomResourceDefinitionsGetter
}

func has(order *migrationv1.StorageVersionMigration, condition migrationv1.MigrationConditionType) bool {
	return meta.IsStatusConditionTrue(order.Status.Conditions, string(condition))
}

func set(order *migrationv1.StorageVersionMigration, condition migrationv1.MigrationConditionType, status metav1.ConditionStatus, reason, message string) {
	meta.SetStatusCondition(&order.Status.Conditions, metav1.Condition{Type: string(condition), Status: status, Reason: reason, Message: message})
}

func (m migrator) carryOut(ctx context.Context, order *migrationv1.StorageVersionMigration, revision string) error {
	orders := m.client.StoragemigrationV1().StorageVersionMigrations()
	if order.Status.ResourceVersion == "" {
		order.Status.ResourceVersion = revision
	}
	set(order, migrationv1.MigrationRunning, metav1.ConditionTrue, "StorageVersionMigrationInProgress", "")
	order, err := orders.UpdateStatus(ctx, order, metav1.UpdateOptions{})
	if err != nil {
		return err
	}
	outcome, reason, message := migrationv1.MigrationSucceeded, "StorageVersionMigrationSucceeded", ""
	if err := m.migrate(ctx, schema.GroupResource(order.Spec.Resource)); err != nil {
		if ctx.Err() != nil || apierrors.IsConflict(err) || apierrors.IsServiceUnavailable(err) || apierrors.IsResourceExpired(err) {
			return err
		}
		outcome, reason, message = migrationv1.MigrationFailed, "StorageVersionMigrationFailed", err.Error()
	}
	set(order, migrationv1.MigrationRunning, metav1.ConditionFalse, reason, "")
	set(order, outcome, metav1.ConditionTrue, reason, message)
	_, err = orders.UpdateStatus(ctx, order, metav1.UpdateOptions{})
	return err
}

// migrate rewrites a resource's objects. If a CRD defines it, and has not changed
// meanwhile, that is left with one stored version.
func (m migrator) migrate(ctx context.Context, resource schema.GroupResource) error {
	crds := m.extensions.CustomResourceDefinitions()
	crd, err := crds.Get(ctx, resource.String(), metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return m.rewrite(ctx, resource)
	} else if err != nil {
		return err
	}
	if err := m.rewrite(ctx, resource); err != nil {
		return err
	}
	current, err := apihelpers.GetCRDStorageVersion(crd)
	if err != nil {
		return err
	}
	crd.Status.StoredVersions = []string{current}
	_, err = crds.UpdateStatus(ctx, crd, metav1.UpdateOptions{})
	return err
}

// rewrite sends each object an empty patch. The store writes those whose version
// or encryption key is out of date, and leaves the others alone.
func (m migrator) rewrite(ctx context.Context, resource schema.GroupResource) error {
	groups, err := restmapper.GetAPIGroupResources(m.client.Discovery())
	if err != nil {
		return err
	}
	served, err := restmapper.NewDiscoveryRESTMapper(groups).ResourceFor(resource.WithVersion(""))
	if err != nil || served.GroupResource() != resource {
		return fmt.Errorf("the resource %s is not served", resource)
	}
	objects := m.objects.Resource(served)
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return objects.List(ctx, options)
	})
	return pages.EachListItem(ctx, metav1.ListOptions{}, func(item runtime.Object) error {
		obj := item.(*metav1.PartialObjectMetadata)
		_, err := objects.Namespace(obj.Namespace).Patch(ctx, obj.Name, types.MergePatchType, []byte("{}"), metav1.PatchOptions{})
		if err != nil && !apierrors.IsNotFound(err) {
			return fmt.Errorf("rewrite %s/%s: %w", obj.Namespace, obj.Name, err)
		}
		return nil
	})
}
