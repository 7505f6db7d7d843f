// Package metrics serves metrics.k8s.io in a server, so that `kubectl top` and
// autoscalers work with nothing installed. It asks the nodes for samples only
// when it is asked itself, and leaves out a node that does not answer.
package metrics

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/informers"
	corelisters "k8s.io/client-go/listers/core/v1"
	metricsapi "k8s.io/metrics/pkg/apis/metrics/v1beta1"
)

// Version is the group and version that a Handler serves.
var Version = metricsapi.SchemeGroupVersion

// Resources are what discovery lists for it.
func Resources() []metav1.APIResource {
	verbs := []string{"get", "list"}
	return []metav1.APIResource{{Name: "nodes", Kind: "NodeMetrics", Verbs: verbs}, {Name: "pods", Kind: "PodMetrics", Namespaced: true, Verbs: verbs}}
}

type handler struct {
	reach func(node string) http.RoundTripper
	nodes corelisters.NodeLister
	pods  corelisters.PodLister

	mu       sync.Mutex
	samplers map[string]*sampler // by node
}

// measures are by node.
type measures map[string]measure

// Handler answers requests that the API server has authorised. reach returns the
// way to a node's endpoints, or nil if it has none.
func Handler(reach func(node string) http.RoundTripper, shared informers.SharedInformerFactory) http.Handler {
	h := &handler{reach: reach, nodes: shared.Core().V1().Nodes().Lister(), pods: shared.Core().V1().Pods().Lister()}
	mux, root := http.NewServeMux(), "GET /apis/"+Version.String()
	for _, path := range []string{"/nodes", "/nodes/{name}"} {
		mux.Handle(root+path, serve(h, "nodes", "NodeMetrics", h.nodeMetrics))
	}
	for _, path := range []string{"/pods", "/namespaces/{namespace}/pods", "/namespaces/{namespace}/pods/{name}"} {
		mux.Handle(root+path, serve(h, "pods", "PodMetrics", h.podMetrics))
	}
	return mux
}

func typeMeta(kind string) metav1.TypeMeta {
	return metav1.TypeMeta{APIVersion: Version.String(), Kind: kind}
}

func objectMeta(of metav1.Object, m measure) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: of.GetNamespace(), Name: of.GetName(), Labels: of.GetLabels(), CreationTimestamp: metav1.NewTime(m.at)}
}

// measure asks all nodes at once. It fails only if all of them do.
func (h *handler) measure(ctx context.Context) (all measures, err error) {
	all = measures{}
	nodes, _ := h.nodes.List(labels.Everything()) // a cache does not fail
	var asking sync.WaitGroup
	h.mu.Lock()
	samplers := map[string]*sampler{}
	for _, node := range nodes {
		if transport := h.reach(node.Name); transport != nil {
			s := cmp.Or(h.samplers[node.Name], &sampler{})
			samplers[node.Name] = s
			asking.Go(func() {
				m, failure := s.measure(ctx, transport)
				h.mu.Lock()
				defer h.mu.Unlock()
				if failure != nil {
					err = fmt.Errorf("measure node %s: %w", node.Name, failure)
				} else {
					all[node.Name] = m
				}
			})
		}
	}
	h.samplers = samplers
	h.mu.Unlock()
	if asking.Wait(); len(all) > 0 {
		return all, nil
	}
	return nil, err
}

func (h *handler) nodeMetrics(all measures, _ string) (items []*metricsapi.NodeMetrics) {
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if node, err := h.nodes.Get(name); err == nil {
			m := all[name]
			items = append(items, &metricsapi.NodeMetrics{
				TypeMeta: typeMeta("NodeMetrics"), ObjectMeta: objectMeta(node, m),
				Timestamp: metav1.NewTime(m.at), Window: metav1.Duration{Duration: m.window}, Usage: m.node,
			})
		}
	}
	return items
}

func (h *handler) podMetrics(all measures, namespace string) (items []*metricsapi.PodMetrics) {
	pods, _ := h.pods.Pods(namespace).List(labels.Everything()) // a cache does not fail
	slices.SortFunc(pods, func(a, b *corev1.Pod) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	for _, pod := range pods {
		m := all[pod.Spec.NodeName] // so that no node speaks for another's pods
		usage, measured := m.pods[podName{pod.Namespace, pod.Name}]
		if !measured {
			continue
		}
		item := &metricsapi.PodMetrics{
			TypeMeta: typeMeta("PodMetrics"), ObjectMeta: objectMeta(pod, m), Timestamp: metav1.NewTime(m.at), Window: metav1.Duration{Duration: m.window},
		}
		for _, name := range slices.Sorted(maps.Keys(usage)) {
			item.Containers = append(item.Containers, metricsapi.ContainerMetrics{Name: name, Usage: usage[name]})
		}
		items = append(items, item)
	}
	return items
}

// serve answers a get or a list with those of the items that it asks for.
func serve[T metav1.Object](h *handler, resource, kind string, all func(m measures, namespace string) []T) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		byLabel, labelErr := labels.Parse(r.FormValue("labelSelector"))
		byField, fieldErr := fields.ParseSelector(r.FormValue("fieldSelector"))
		if err := cmp.Or(labelErr, fieldErr); err != nil {
			refuse(w, apierrors.NewBadRequest(err.Error()))
			return
		}
		if watch, _ := strconv.ParseBool(r.FormValue("watch")); watch {
			refuse(w, apierrors.NewMethodNotSupported(metricsapi.Resource(resource), "watch"))
			return
		}
		m, err := h.measure(r.Context())
		if err != nil {
			refuse(w, apierrors.NewInternalError(err))
			return
		}
		name, chosen := r.PathValue("name"), []T{}
		for _, item := range all(m, r.PathValue("namespace")) {
			if (name == "" || name == item.GetName()) && byLabel.Matches(labels.Set(item.GetLabels())) &&
				byField.Matches(fields.Set{"metadata.name": item.GetName(), "metadata.namespace": item.GetNamespace()}) {
				chosen = append(chosen, item)
			}
		}
		switch {
		case name == "":
			reply(w, http.StatusOK, list[T]{TypeMeta: typeMeta(kind + "List"), Items: chosen})
		case len(chosen) == 0:
			refuse(w, apierrors.NewNotFound(metricsapi.Resource(resource), name))
		default:
			reply(w, http.StatusOK, chosen[0])
		}
	}
}

type list[T any] struct {
	metav1.TypeMeta `json:",inline"`
	Metadata        metav1.ListMeta `json:"metadata"`
	Items           []T             `json:"items"`
}

func refuse(w http.ResponseWriter, err *apierrors.StatusError) {
	err.ErrStatus.APIVersion, err.ErrStatus.Kind = "v1", "Status"
	reply(w, int(err.ErrStatus.Code), err.ErrStatus)
}

func reply[T any](w http.ResponseWriter, code int, body T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(body) // fails only if the client has gone
}
