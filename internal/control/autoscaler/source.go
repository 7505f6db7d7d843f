package autoscaler

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"

	"cluster.local/proa/internal/control/census"
)

const (
	resourceAPI = "/apis/metrics.k8s.io/v1beta1"
	customAPI   = "/apis/custom.metrics.k8s.io/v1beta2"
	externalAPI = "/apis/external.metrics.k8s.io/v1beta1"
)

// A reading is one metric's values, in thousandths: for each pod, or one in all.
type reading struct {
	byPod map[string]sample
	total int64
	err   error
}

type sample struct {
	value int64
	from  time.Time // when its window began
}

// A source reads the three metrics APIs.
type source struct {
	api     rest.Interface
	objects *census.Census
}

// item has what we read of an item of any of their lists.
type item struct {
	Metadata        metav1.ObjectMeta      `json:"metadata"`
	DescribedObject corev1.ObjectReference `json:"describedObject"`
	Timestamp       metav1.Time            `json:"timestamp"`
	Window          json.RawMessage        `json:"window"`
	Value           resource.Quantity      `json:"value"`
	Containers      []struct {
		Name  string              `json:"name"`
		Usage corev1.ResourceList `json:"usage"`
	} `json:"containers"`
}

func (s source) list(ctx context.Context, request *rest.Request) ([]item, error) {
	body, err := request.SetHeader("Accept", "application/json").Do(ctx).Raw()
	if err != nil {
		return nil, fmt.Errorf("unable to fetch metrics: %w", err)
	}
	var list struct {
		Items []item `json:"items"`
	}
	if err := json.Unmarshal(body, &list); err != nil {
		return nil, fmt.Errorf("unable to read metrics: %w", err)
	}
	if len(list.Items) == 0 {
		return nil, errors.New("no metrics were returned")
	}
	return list.Items, nil
}

func (s source) read(ctx context.Context, namespace string, pods labels.Selector, metric autoscalingv2.MetricSpec) reading {
	get := func(api string, path ...string) *rest.Request {
		return s.api.Get().AbsPath(append([]string{api, "namespaces", namespace}, path...)...)
	}
	narrowed := func(request *rest.Request, parameter string, id autoscalingv2.MetricIdentifier) *rest.Request {
		if id.Selector == nil {
			return request
		}
		selector, _ := metav1.LabelSelectorAsSelector(id.Selector) // validation has passed it
		return request.Param(parameter, fmt.Sprint(selector))
	}
	switch {
	case metric.Resource != nil:
		return s.usage(ctx, get(resourceAPI, "pods").Param("labelSelector", pods.String()), metric.Resource.Name, "")
	case metric.ContainerResource != nil:
		return s.usage(ctx, get(resourceAPI, "pods").Param("labelSelector", pods.String()), metric.ContainerResource.Name, metric.ContainerResource.Container)
	case metric.Pods != nil:
		request := get(customAPI, "pods", "*", metric.Pods.Metric.Name).Param("labelSelector", pods.String())
		return s.values(ctx, narrowed(request, "metricLabelSelector", metric.Pods.Metric))
	case metric.External != nil:
		return s.values(ctx, narrowed(get(externalAPI, metric.External.Metric.Name), "labelSelector", metric.External.Metric))
	case metric.Object == nil:
		return reading{err: fmt.Errorf("unknown metric source type %q", metric.Type)}
	}
	about, id := metric.Object.DescribedObject, metric.Object.Metric
	if about.Kind == "Namespace" {
		return s.values(ctx, narrowed(get(customAPI, "metrics", id.Name), "metricLabelSelector", id))
	}
	stored, err := s.objects.ResourceOf(about.APIVersion, about.Kind)
	if err != nil {
		return reading{err: err}
	}
	return s.values(ctx, narrowed(get(customAPI, stored.GroupResource().String(), about.Name, id.Name), "metricLabelSelector", id))
}

func (s source) values(ctx context.Context, request *rest.Request) reading {
	items, err := s.list(ctx, request)
	r := reading{byPod: map[string]sample{}, err: err}
	for _, i := range items {
		r.byPod[i.DescribedObject.Name] = sample{value: i.Value.MilliValue()}
		r.total += i.Value.MilliValue()
	}
	return r
}

// usage adds up one resource over a pod's containers, or over the one named.
func (s source) usage(ctx context.Context, request *rest.Request, name corev1.ResourceName, container string) reading {
	items, err := s.list(ctx, request)
	r := reading{byPod: map[string]sample{}, err: err}
	for _, i := range items {
		var window metav1.Duration
		_ = window.UnmarshalJSON(i.Window) // without one, the sample is of an instant
		for _, c := range i.Containers {
			if used, ok := c.Usage[name]; ok && (container == "" || container == c.Name) {
				r.byPod[i.Metadata.Name] = sample{r.byPod[i.Metadata.Name].value + used.MilliValue(), i.Timestamp.Add(-window.Duration)}
			}
		}
	}
	return r
}
