// Package metrics serves metrics.k8s.io in a server, so that `kubectl top` and
// autoscalers work with nothing installed. It asks for samples only when it is
// asked itself, and only the nodes that the question is about. It leaves out a
// node that does not answer.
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

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/informers"
	corelisters "k8s.io/client-go/listers/core/v1"
	metricsapi "k8s.io/metrics/pkg/apis/metrics/v1beta1"

	"cluster.local/proa/internal/podstate"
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

// A subject is a node or a pod that can be asked about.
type subject struct {
	metav1.Object
	node string // the one that measures it, so that none speaks for another's pods
}

// Handler answers requests that the API server has authorised. reach returns the
// way to a node's endpoints, or nil if it has none.
func Handler(reach func(node string) http.RoundTripper, shared informers.SharedInformerFactory) http.Handler {
	h := &handler{reach: reach, nodes: shared.Core().V1().Nodes().Lister(), pods: shared.Core().V1().Pods().Lister(), samplers: map[string]*sampler{}}
	mux, root := http.NewServeMux(), "GET /apis/"+Version.String()
	for _, path := range []string{"/nodes", "/nodes/{name}"} {
		mux.Handle(root+path, serve(h, "nodes", "NodeMetrics", h.nodeSubjects, nodeMetrics))
	}
	for _, path := range []string{"/pods", "/namespaces/{namespace}/pods", "/namespaces/{namespace}/pods/{name}"} {
		mux.Handle(root+path, serve(h, "pods", "PodMetrics", h.podSubjects, podMetrics))
	}
	return mux
}

func typeMeta(kind string) metav1.TypeMeta {
	return metav1.TypeMeta{APIVersion: Version.String(), Kind: kind}
}

func objectMeta(of metav1.Object, m measure) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: of.GetNamespace(), Name: of.GetName(), Labels: of.GetLabels(), CreationTimestamp: metav1.NewTime(m.at)}
}

// measure asks the subjects' nodes at once, and returns their answers by node. It fails only if all of them do.
func (h *handler) measure(ctx context.Context, subjects []subject) (all map[string]measure, err error) {
	all = map[string]measure{}
	asked := map[string]bool{}
	var asking sync.WaitGroup
	h.mu.Lock()
	maps.DeleteFunc(h.samplers, func(node string, _ *sampler) bool { return !h.exists(node) })
	for _, of := range subjects {
		if asked[of.node] || !h.exists(of.node) {
			continue
		}
		asked[of.node] = true
		if transport := h.reach(of.node); transport != nil {
			s := cmp.Or(h.samplers[of.node], &sampler{})
			h.samplers[of.node] = s
			asking.Go(func() {
				m, failure := s.measure(ctx, transport)
				h.mu.Lock()
				defer h.mu.Unlock()
				if failure != nil {
					err = fmt.Errorf("measure node %s: %w", of.node, failure)
				} else {
					all[of.node] = m
				}
			})
		}
	}
	h.mu.Unlock()
	if asking.Wait(); len(all) > 0 {
		return all, nil
	}
	return nil, err
}

func (h *handler) exists(node string) bool {
	_, err := h.nodes.Get(node)
	return err == nil
}

func (h *handler) nodeSubjects(_ string, byLabel labels.Selector) (subjects []subject) {
	nodes, _ := h.nodes.List(byLabel) // a cache does not fail
	for _, node := range nodes {
		subjects = append(subjects, subject{node, node.Name})
	}
	return subjects
}

func (h *handler) podSubjects(namespace string, byLabel labels.Selector) (subjects []subject) {
	pods, _ := h.pods.Pods(namespace).List(byLabel) // a cache does not fail
	for _, pod := range pods {
		if !podstate.Finished(pod) {
			subjects = append(subjects, subject{pod, pod.Spec.NodeName})
		}
	}
	return subjects
}

func nodeMetrics(node subject, m measure) *metricsapi.NodeMetrics {
	return &metricsapi.NodeMetrics{
		TypeMeta: typeMeta("NodeMetrics"), ObjectMeta: objectMeta(node, m),
		Timestamp: metav1.NewTime(m.at), Window: metav1.Duration{Duration: m.window}, Usage: m.node,
	}
}

// podMetrics returns nil for a pod that its node has not measured.
func podMetrics(pod subject, m measure) *metricsapi.PodMetrics {
	usage, measured := m.pods[podName{pod.GetNamespace(), pod.GetName()}]
	if !measured {
		return nil
	}
	item := &metricsapi.PodMetrics{
		TypeMeta: typeMeta("PodMetrics"), ObjectMeta: objectMeta(pod, m), Timestamp: metav1.NewTime(m.at), Window: metav1.Duration{Duration: m.window},
	}
	for _, name := range slices.Sorted(maps.Keys(usage)) {
		item.Containers = append(item.Containers, metricsapi.ContainerMetrics{Name: name, Usage: usage[name]})
	}
	return item
}

// serve answers a get or a list with the metrics of the subjects that it asks for.
func serve[T metricsapi.NodeMetrics | metricsapi.PodMetrics](
	h *handler, resource, kind string, find func(namespace string, byLabel labels.Selector) []subject, describe func(subject, measure) *T,
) http.HandlerFunc {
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
		name := r.PathValue("name")
		subjects := slices.DeleteFunc(find(r.PathValue("namespace"), byLabel), func(of subject) bool {
			return name != "" && name != of.GetName() || !byField.Matches(fields.Set{"metadata.name": of.GetName(), "metadata.namespace": of.GetNamespace()})
		})
		slices.SortFunc(subjects, func(a, b subject) int {
			return cmp.Or(cmp.Compare(a.GetNamespace(), b.GetNamespace()), cmp.Compare(a.GetName(), b.GetName()))
		})
		measures, err := h.measure(r.Context(), subjects)
		if err != nil {
			refuse(w, apierrors.NewInternalError(err))
			return
		}
		chosen := []*T{}
		for _, of := range subjects {
			if m, answered := measures[of.node]; answered {
				if item := describe(of, m); item != nil {
					chosen = append(chosen, item)
				}
			}
		}
		switch {
		case name == "":
			reply(w, http.StatusOK, list[*T]{TypeMeta: typeMeta(kind + "List"), Items: chosen})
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
