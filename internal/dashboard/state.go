package dashboard

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metricsv1 "k8s.io/metrics/pkg/apis/metrics/v1beta1"

	"cluster.local/proa/internal/why"
)

// mostEvents is of each type, so that routine ones crowd out no warning.
const mostEvents = 250

// cached lets the API answer from memory.
func cached() metav1.ListOptions { return metav1.ListOptions{ResourceVersion: "0"} }

// A state is all that the lists of the page show.
type state struct {
	Server    string `json:"server"`
	Scope     string `json:"scope"`
	Workloads []row  `json:"workloads"`
	Pods      []row  `json:"pods"`
	Nodes     []row  `json:"nodes"`
	Events    []row  `json:"events"`
	// Missing says what could not be read, and why.
	Missing []string `json:"missing"`
}

// A row is one object. Each kind fills in what it has.
type row struct {
	Kind      string    `json:"kind"`
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	State     string    `json:"state"`
	Healthy   bool      `json:"healthy"`
	Since     time.Time `json:"since"`
	// Ready and Wanted count a workload's pods, or a pod's containers.
	Ready    int32    `json:"ready"`
	Wanted   int32    `json:"wanted"`
	Restarts int32    `json:"restarts,omitempty"`
	Images   []string `json:"images,omitempty"`
	Owner    string   `json:"owner,omitempty"`
	Node     string   `json:"node,omitempty"`
	Address  string   `json:"address,omitempty"`
	Mesh     string   `json:"mesh,omitempty"`
	Version  string   `json:"version,omitempty"`
	Capacity *amounts `json:"capacity,omitempty"`
	Message  string   `json:"message,omitempty"`
	Count    int32    `json:"count,omitempty"`
}

// amounts are in thousandths of a CPU, and in bytes.
type amounts struct {
	CPU    int64 `json:"cpu"`
	Memory int64 `json:"memory"`
	Pods   int64 `json:"pods,omitempty"`
}

func amountsOf(list corev1.ResourceList) amounts {
	return amounts{list.Cpu().MilliValue(), list.Memory().Value(), list.Pods().Value()}
}

// chooseScope also finds out at once if the cluster is out of reach.
func (s *server) chooseScope(ctx context.Context) error {
	_, err := s.client.CoreV1().Pods(s.Namespace).List(ctx, metav1.ListOptions{Limit: 1})
	if apierrors.IsForbidden(err) && s.Namespace == "" && s.Home != "" {
		s.Namespace = s.Home
		return s.chooseScope(ctx)
	} else if err != nil {
		return fmt.Errorf("read the cluster's pods: %w", err)
	}
	return nil
}

// A gathering reads lists side by side. One that fails is left out, with a note.
type gathering struct {
	sync.WaitGroup
	mu      sync.Mutex
	missing []string
}

func gather[L any](ctx context.Context, g *gathering, list func(context.Context, metav1.ListOptions) (*L, error), take func(*L)) {
	g.Go(func() {
		found, err := list(ctx, cached())
		g.mu.Lock()
		defer g.mu.Unlock()
		if err != nil {
			g.missing = append(g.missing, err.Error())
		} else {
			take(found)
		}
	})
}

func (s *server) state(r *http.Request) (state, error) {
	ctx, core, g := r.Context(), s.client.CoreV1(), &gathering{missing: []string{}}
	now := state{Server: s.API.Host, Scope: s.Namespace, Workloads: []row{}, Pods: []row{}, Nodes: []row{}, Events: []row{}}
	s.gatherWorkloads(ctx, g, &now.Workloads)
	gather(ctx, g, core.Nodes().List, func(list *corev1.NodeList) { add(&now.Nodes, list.Items, nodeRow) })
	gather(ctx, g, core.Events(s.Namespace).List, func(list *corev1.EventList) { now.Events = latest(list.Items) })
	pods, err := core.Pods(s.Namespace).List(ctx, cached())
	if g.Wait(); err != nil {
		return state{}, err
	}
	add(&now.Pods, pods.Items, podRow)
	slices.Sort(g.missing)
	now.Missing = g.missing
	return now, nil
}

func add[T any](rows *[]row, items []T, describe func(*T) row) {
	for i := range items {
		*rows = append(*rows, describe(&items[i]))
	}
}

func latest(events []corev1.Event) []row {
	all, kept := []row{}, map[bool]int{}
	add(&all, events, func(e *corev1.Event) row {
		about := e.InvolvedObject
		return row{
			Kind: about.Kind, Namespace: about.Namespace, Name: about.Name, State: e.Reason, Healthy: e.Type != corev1.EventTypeWarning,
			Since: why.LastSeen(e), Message: e.Message, Count: e.Count,
		}
	})
	slices.SortStableFunc(all, func(a, b row) int { return b.Since.Compare(a.Since) })
	return slices.DeleteFunc(all, func(e row) bool {
		kept[e.Healthy]++
		return kept[e.Healthy] > mostEvents
	})
}

// usage is by node, and by NAMESPACE/POD. It is asked for apart, since sampling can take a while.
func (s *server) usage(r *http.Request) (map[string]amounts, error) {
	used, g, api := map[string]amounts{}, &gathering{}, s.metrics.MetricsV1beta1()
	gather(r.Context(), g, api.NodeMetricses().List, func(list *metricsv1.NodeMetricsList) {
		for _, node := range list.Items {
			used[node.Name] = amountsOf(node.Usage)
		}
	})
	gather(r.Context(), g, api.PodMetricses(s.Namespace).List, func(list *metricsv1.PodMetricsList) {
		for _, pod := range list.Items {
			var sum amounts
			for _, c := range pod.Containers {
				sum.CPU, sum.Memory = sum.CPU+c.Usage.Cpu().MilliValue(), sum.Memory+c.Usage.Memory().Value()
			}
			used[pod.Namespace+"/"+pod.Name] = sum
		}
	})
	g.Wait()
	return used, nil // The page shows a dash for what has no figure.
}
