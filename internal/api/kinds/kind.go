// Package kinds is the table of built-in kinds, with a file for each.
//
// A row says how a kind differs from the plainest one, and k8s.io/apiserver's
// generic registry does the rest. The k8s.io/api types serve as the internal
// version too, so nothing is converted.
package kinds

import (
	"fmt"
	"reflect"
	"strings"
	"time"

	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/registry/generic/registry"
	"k8s.io/apiserver/pkg/registry/rest"

	"cluster.local/proa/internal/api/check"
	"cluster.local/proa/internal/api/store"
)

// table lists every kind that is served, a line or two for each group, in the
// order of discovery.
func table() []row {
	return []row{
		namespaces(), nodes(), pods(), podTemplates(), replicationControllers(), services(), endpoints(), events(),
		configMaps(), secrets(), serviceAccounts(), limitRanges(), resourceQuotas(), persistentVolumeClaims(), persistentVolumes(), componentStatuses{},
		deployments(), replicaSets(), statefulSets(), daemonSets(), controllerRevisions(),
		eventsV1(),
		tokenReviews(), selfSubjectReviews(),
		subjectAccessReviews(), localSubjectAccessReviews(), selfSubjectAccessReviews(), selfSubjectRulesReviews(),
		horizontalPodAutoscalers(), horizontalPodAutoscalersV1(),
		jobs(), cronJobs(),
		certificateSigningRequests(), clusterTrustBundles(), podCertificateRequests(),
		networkPolicies(), ingresses(), ingressClasses(), ipAddresses(), serviceCIDRs(),
		podDisruptionBudgets(),
		roles(), roleBindings(), clusterRoles(), clusterRoleBindings(),
		storageClasses(), volumeAttributesClasses(), csiDrivers(), csiNodes(), csiStorageCapacities(), volumeAttachments(),
		validatingWebhookConfigurations(), validatingAdmissionPolicies(), validatingAdmissionPolicyBindings(),
		mutatingWebhookConfigurations(), mutatingAdmissionPolicies(), mutatingAdmissionPolicyBindings(),
		priorityClasses(),
		leases(),
		runtimeClasses(),
		endpointSlices(),
		deviceClasses(), deviceTaintRules(), resourceClaims(), resourceClaimTemplates(), resourceSlices(),
		flowSchemas(), priorityLevels(),
		storageVersions(),
		storageVersionMigrations(),
	}
}

// A row is a kind, a view of one, or a review.
type row interface {
	// register teaches the scheme the row's defaults and field selectors.
	register(*runtime.Scheme) error
	// install adds the row's endpoints to the registry.
	install(*Registry) error
}

// object is a pointer to one of k8s.io/api's top-level types.
type object interface {
	runtime.Object
	metav1.Object
}

// A kind is the row of a stored type. The zero value of each field is the
// common case.
type kind[T object] struct {
	Plural        string
	Short         []string
	Categories    []string
	ClusterScoped bool
	// Name checks the object's name, which is otherwise a DNS subdomain.
	Name apivalidation.ValidateNameFunc

	// Status sets the status apart, to be written only through a subresource.
	Status bool
	// StatusOnCreate lets a new object bring its status with it.
	StatusOnCreate bool
	// Generation counts the changes of what it returns.
	Generation func(T) any
	// CreateOnUpdate lets a PUT create the object.
	CreateOnUpdate bool
	// VersionRequired refuses a PUT that names no resourceVersion.
	VersionRequired bool
	// ReturnDeleted answers a DELETE with the object and not with a Status.
	ReturnDeleted bool
	// Orphans leaves dependents behind, unless a DELETE says otherwise.
	Orphans bool
	// TTL, if set, removes an object this long after its last write.
	TTL time.Duration

	// Default runs whenever an object is decoded.
	Default func(T)
	// OnCreate, OnUpdate and OnStatus set what the server owns, before validation.
	OnCreate           func(T)
	OnUpdate, OnStatus func(obj, old T)
	// Grace, if set, returns the seconds an object gets to stop when deleted.
	Grace func(obj T, requested *int64) int64

	// Validate checks every version of an object. The others add to it for a new
	// object and for an update, or take its place for a write of the status.
	Validate                       func(check.Field, T)
	ValidateCreate                 func(check.Field, T)
	ValidateUpdate, ValidateStatus func(f check.Field, obj, old T)

	// Warn names likely mistakes, and what the object sets that the API does not act on.
	Warn func(T) []string

	// Fields are what can be selected on, beside name and namespace.
	Fields func(T) fields.Set
	// Index is for a field on which many clients select, each its own value.
	Index *store.Index
	// Columns are what kubectl prints.
	Columns []column[T]
	// Claims names what the object holds to the exclusion of all others.
	Claims func(T) []string
	// Extend adds subresources, and behaviour that needs other objects.
	Extend func(*Registry, *resource)
}

func newObject[T object]() T {
	return reflect.New(reflect.TypeFor[T]().Elem()).Interface().(T)
}

// kindOf returns the served name of a type.
func kindOf(scheme *runtime.Scheme, obj runtime.Object) (schema.GroupVersionKind, error) {
	names, _, err := scheme.ObjectKinds(obj)
	if err != nil {
		return schema.GroupVersionKind{}, err
	}
	return names[0], nil // The internal name is registered second.
}

// listOf returns an empty list of a type.
func listOf(scheme *runtime.Scheme, obj runtime.Object) (runtime.Object, error) {
	gvk, err := kindOf(scheme, obj)
	if err != nil {
		return nil, err
	}
	return scheme.New(gvk.GroupVersion().WithKind(gvk.Kind + "List"))
}

func (k kind[T]) register(scheme *runtime.Scheme) error {
	example := newObject[T]()
	gvk, err := kindOf(scheme, example)
	if err != nil {
		return err
	}
	if k.Default != nil {
		scheme.AddTypeDefaultingFunc(example, func(obj any) { k.Default(obj.(T)) })
	}
	selectable := k.fields(example)
	return scheme.AddFieldLabelConversionFunc(gvk, func(label, value string) (string, string, error) {
		if !selectable.Has(label) {
			return "", "", fmt.Errorf("field label not supported: %s", label)
		}
		return label, value, nil
	})
}

func (k kind[T]) fields(obj T) fields.Set {
	set := fields.Set{}
	if k.Fields != nil {
		set = k.Fields(obj)
	}
	set["metadata.name"], set["metadata.namespace"] = obj.GetName(), obj.GetNamespace()
	return set
}

func (k kind[T]) install(r *Registry) error {
	gvk, err := kindOf(r.Scheme, newObject[T]())
	if err != nil {
		return err
	}
	list, err := listOf(r.Scheme, newObject[T]())
	if err != nil {
		return err
	}
	main := strategy[T]{ObjectTyper: r.Scheme, kind: &k, version: gvk.GroupVersion()}
	res := &resource{version: gvk.GroupVersion(), short: k.Short, categories: k.Categories, Store: &registry.Store{
		NewFunc:                   func() runtime.Object { return newObject[T]() },
		NewListFunc:               list.DeepCopyObject,
		DefaultQualifiedResource:  schema.GroupResource{Group: gvk.Group, Resource: k.Plural},
		SingularQualifiedResource: schema.GroupResource{Group: gvk.Group, Resource: strings.ToLower(gvk.Kind)},
		CreateStrategy:            main,
		UpdateStrategy:            main,
		DeleteStrategy:            main,
		ResetFieldsStrategy:       main,
		ReturnDeletedObject:       k.ReturnDeleted,
		TableConvertor:            printer[T](k.Columns),
	}}
	if k.Grace != nil {
		res.DeleteStrategy = gracefulStrategy[T]{main}
	}
	if k.TTL > 0 {
		res.TTLFunc = func(runtime.Object, uint64, bool) (uint64, error) { return uint64(k.TTL.Seconds()), nil }
	}
	if k.Claims != nil {
		res.claims = func(obj runtime.Object) []string { return k.Claims(obj.(T)) }
	}
	err = res.CompleteWithOptions(&generic.StoreOptions{
		RESTOptions: store.Options{Store: r.config.Store, Codec: r.storageCodec(res.version), Claims: res.claims, Index: k.Index},
		AttrFunc: func(obj runtime.Object) (labels.Set, fields.Set, error) {
			return obj.(T).GetLabels(), k.fields(obj.(T)), nil
		},
	})
	if err != nil {
		return err
	}
	r.resources[reflect.TypeFor[T]()] = res
	r.serve(res.version, k.Plural, res)
	if k.Extend != nil {
		k.Extend(r, res)
	}
	if k.Status {
		r.serveBelow(res, "status", res.part(statusStrategy[T]{main}))
	}
	return nil
}

// A resource is the endpoint of a stored kind.
type resource struct {
	*registry.Store
	version           schema.GroupVersion
	short, categories []string
	claims            func(runtime.Object) []string
}

func (r *resource) ShortNames() []string { return r.short }

func (r *resource) Categories() []string { return r.categories }

// part returns an endpoint that updates the same objects by other rules.
func (r *resource) part(rules rest.UpdateResetFieldsStrategy) part {
	other := *r.Store
	other.UpdateStrategy, other.ResetFieldsStrategy, other.BeginUpdate = rules, rules, nil
	return part{store: &other}
}
