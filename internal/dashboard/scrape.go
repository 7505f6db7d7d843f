package dashboard

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/common/expfmt"
	prometheus "github.com/prometheus/common/model"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"cluster.local/proa/internal/mesh/inject"
	"cluster.local/proa/internal/mesh/model"
	"cluster.local/proa/internal/mesh/route"
	"cluster.local/proa/internal/mesh/waypoint"
	"cluster.local/proa/internal/mesh/wire"
)

const (
	mostProxies    = 200
	sideBySide     = 8
	scrapePatience = 4 * time.Second
	scrapeBytes    = 64 << 20
)

// A proxy is one source of Istio's metrics.
type proxy struct {
	path string // in the API
	// self is its workload, if it is a gateway or a waypoint.
	self     party
	waypoint bool
}

// proxiesOf finds those that carry the pods' traffic: the nodes' first, since they see the most.
func proxiesOf(pods []corev1.Pod) (found []proxy) {
	nodes, inPod := map[string]bool{}, map[string]bool{}
	for i := range pods {
		pod := &pods[i]
		if pod.Status.Phase != corev1.PodRunning {
			continue
		}
		p := proxy{path: fmt.Sprintf("/api/v1/namespaces/%s/pods/%s:%d/proxy%s", pod.Namespace, pod.Name, route.MetricsPort, route.MetricsPath)}
		if pod.Annotations[model.RedirectionAnnotation] == model.RedirectionEnabled {
			nodes[pod.Spec.NodeName] = true
		}
		switch managed := pod.Labels[waypoint.ManagedLabel]; {
		case pod.Namespace == wire.RootNamespace && pod.Labels["app"] == "ztunnel":
			inPod[pod.Spec.NodeName] = true
		case managed != "" || inject.IsGateway(pod):
			_, name, _ := strings.Cut(podRow(pod).Owner, "/")
			p.self, p.waypoint = party{Namespace: pod.Namespace, Name: name}, managed == waypoint.ManagedWaypoint
		case !inject.Has(pod):
			continue
		}
		found = append(found, p)
	}
	for _, node := range slices.Sorted(maps.Keys(nodes)) {
		if !inPod[node] {
			found = slices.Insert(found, 0, proxy{path: "/api/v1/nodes/" + node + "/proxy/metrics/mesh"})
		}
	}
	return found
}

// A sample is one series of one metric.
type sample struct {
	metric string
	labels map[string]string
	value  float64
}

// parse keeps the metrics that the map shows. The histograms' buckets are most of the text.
func parse(text []byte) (samples []sample, err error) {
	var kept bytes.Buffer
	for line := range bytes.Lines(text) {
		name, _, _ := bytes.Cut(line, []byte("{"))
		switch string(name) {
		case connectionsMetric, sentMetric, receivedMetric, requestsMetric, durationMetric:
			kept.Write(line)
		}
	}
	parser := expfmt.NewTextParser(prometheus.UTF8Validation)
	families, err := parser.TextToMetricFamilies(&kept)
	for name, family := range families {
		for _, m := range family.Metric {
			s := sample{name, map[string]string{}, m.GetUntyped().GetValue()}
			for _, label := range m.Label {
				if label.GetValue() != "unknown" {
					s.labels[label.GetName()] = label.GetValue()
				}
			}
			if s.value >= 0 && s.value < 1<<63 { // A pod writes its own metrics, and JSON has no NaN.
				samples = append(samples, s)
			}
		}
	}
	return samples, err
}

func (s *server) scrape(ctx context.Context, p proxy) ([]sample, error) {
	ctx, cancel := context.WithTimeout(ctx, scrapePatience)
	defer cancel()
	body, err := s.client.CoreV1().RESTClient().Get().AbsPath(p.path).MaxRetries(0).Stream(ctx)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	text, err := io.ReadAll(io.LimitReader(body, scrapeBytes))
	if err != nil {
		return nil, err
	}
	return parse(text)
}

// scrapeAll says what it has left out.
func (s *server) scrapeAll(ctx context.Context, proxies []proxy) (readings map[proxy][]sample, missing []string) {
	if readings = map[proxy][]sample{}; len(proxies) > mostProxies {
		missing = append(missing, fmt.Sprintf("Only %d of %d proxies are read. Start the dashboard with -n to see one namespace whole.", mostProxies, len(proxies)))
		proxies = proxies[:mostProxies]
	}
	var mu sync.Mutex
	var group errgroup.Group
	group.SetLimit(sideBySide)
	for _, p := range proxies {
		group.Go(func() error {
			samples, err := s.scrape(ctx, p)
			if err == nil {
				mu.Lock()
				defer mu.Unlock()
				readings[p] = samples
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		missing = append(missing, fmt.Sprintf("%d of %d proxies were not read: %v", len(proxies)-len(readings), len(proxies), err))
	}
	return readings, missing
}
