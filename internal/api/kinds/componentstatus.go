package kinds

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"

	"cluster.local/proa/internal/api/store"
)

// The ComponentStatus kind is deprecated, and still asked for by older tools.
type (
	componentStatus     = corev1.ComponentStatus
	componentStatusList = corev1.ComponentStatusList
)

// componentStatuses is the row and the endpoint of the components' health. The
// store is the only component that can fail while the API still answers.
type componentStatuses struct {
	printer[*componentStatus]
	store *store.Store
}

const storeComponent = "etcd-0"

func (componentStatuses) register(*runtime.Scheme) error { return nil }

func (componentStatuses) install(r *Registry) error {
	r.serve(corev1.SchemeGroupVersion, "componentstatuses", componentStatuses{store: r.config.Store, printer: printer[*componentStatus]{
		nameColumn[*componentStatus](),
		text("Status", func(c *componentStatus) string {
			if c.Conditions[0].Status == corev1.ConditionTrue {
				return "Healthy"
			}
			return "Unhealthy"
		}),
		text("Message", func(c *componentStatus) string { return c.Conditions[0].Message }),
		text("Error", func(c *componentStatus) string { return c.Conditions[0].Error }),
	}})
	return nil
}

func (componentStatuses) New() runtime.Object { return &componentStatus{} }

func (componentStatuses) NewList() runtime.Object { return &componentStatusList{} }

func (componentStatuses) Destroy() {}

func (componentStatuses) NamespaceScoped() bool { return false }

func (componentStatuses) GetSingularName() string { return "componentstatus" }

func (componentStatuses) ShortNames() []string { return []string{"cs"} }

func (c componentStatuses) probe(ctx context.Context) componentStatus {
	health := corev1.ComponentCondition{Type: corev1.ComponentHealthy, Status: corev1.ConditionTrue, Message: "ok"}
	if err := c.store.Check(ctx); err != nil {
		health = corev1.ComponentCondition{Type: corev1.ComponentHealthy, Status: corev1.ConditionFalse, Error: err.Error()}
	}
	return componentStatus{ObjectMeta: metav1.ObjectMeta{Name: storeComponent}, Conditions: []corev1.ComponentCondition{health}}
}

func (c componentStatuses) Get(ctx context.Context, name string, _ *metav1.GetOptions) (runtime.Object, error) {
	if name != storeComponent {
		return nil, apierrors.NewNotFound(corev1.Resource("componentstatuses"), name)
	}
	return new(c.probe(ctx)), nil
}

func (c componentStatuses) List(ctx context.Context, which *internalversion.ListOptions) (runtime.Object, error) {
	if which.LabelSelector != nil && !which.LabelSelector.Matches(labels.Set{}) ||
		which.FieldSelector != nil && !which.FieldSelector.Matches(fields.Set{"metadata.name": storeComponent}) {
		return c.NewList(), nil
	}
	return &componentStatusList{Items: []componentStatus{c.probe(ctx)}}, nil
}
