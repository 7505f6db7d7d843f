package istioroute

import (
	"cmp"
	"maps"
	"slices"

	telemetry "istio.io/api/telemetry/v1alpha1"

	"cluster.local/proa/internal/mesh/route"
)

var metricNames = map[string]string{
	"REQUEST_COUNT": "istio_requests_total", "REQUEST_DURATION": "istio_request_duration_milliseconds",
	"REQUEST_SIZE": "istio_request_bytes", "RESPONSE_SIZE": "istio_response_bytes",
	"TCP_OPENED_CONNECTIONS": "istio_tcp_connections_opened_total", "TCP_CLOSED_CONNECTIONS": "istio_tcp_connections_closed_total",
	"TCP_SENT_BYTES": "istio_tcp_sent_bytes_total", "TCP_RECEIVED_BYTES": "istio_tcp_received_bytes_total",
}

// layers returns the Telemetry that applies, from the widest to the narrowest.
func (c *compiler) layers(service route.Service) (layers []*telemetry.Telemetry) {
	type object = Object[*telemetry.Telemetry]
	general := func(o object) bool { return len(Targets(o.Spec))+len(o.Spec.GetSelector().GetMatchLabels()) == 0 }
	for _, applies := range []func(object) bool{
		func(o object) bool { return general(o) && o.Namespace == RootNamespace },
		func(o object) bool { return general(o) && o.Namespace == c.proxy.Namespace },
		func(o object) bool { return !general(o) && !c.proxy.Waypoint && c.selected(o.Namespace, o.Spec) },
		func(o object) bool { return c.targeted(o.Namespace, o.Spec, route.Service{}) },
		func(o object) bool {
			return c.targeted(o.Namespace, o.Spec, service) && !c.targeted(o.Namespace, o.Spec, route.Service{})
		},
	} {
		if i := slices.IndexFunc(c.Telemetries, applies); i >= 0 {
			layers = append(layers, c.Telemetries[i].Spec)
		}
	}
	return layers
}

// plays reports whether the proxy is on that side: a gateway is a client, and the others are servers.
func (c *compiler) plays(mode telemetry.WorkloadMode) bool {
	return mode == telemetry.WorkloadMode_CLIENT_AND_SERVER || (mode == telemetry.WorkloadMode_SERVER) == (c.proxy.Waypoint || c.proxy.destination)
}

// WorkloadTelemetry says how a node proxy reports the requests that it judges for a pod.
func WorkloadTelemetry(self route.Workload, labels map[string]string, all []Object[*telemetry.Telemetry], mesh MeshConfig) route.Telemetry {
	c := &compiler{World: World{Mesh: mesh, Telemetries: all}, proxy: Proxy{Namespace: self.Namespace, Labels: labels, destination: true}}
	return c.telemetry(route.Telemetry{Reporter: "destination", Self: self}, route.Service{})
}

func (c *compiler) traceService(chain *route.Chain, service route.Service) {
	if len(c.layers(service)) > len(c.layers(route.Service{})) {
		chain.Telemetry = new(c.telemetry(c.config.Telemetry, service))
	}
}

func (c *compiler) telemetry(base route.Telemetry, service route.Service) route.Telemetry {
	t := route.Telemetry{Reporter: base.Reporter, Self: base.Self, Peers: base.Peers}
	t.AccessLog = c.Mesh.AccessLogFile != "" || len(c.Mesh.DefaultProviders.AccessLogging) > 0
	layers := c.layers(service)
	for _, layer := range layers {
		for _, logging := range layer.GetAccessLogging() {
			if c.plays(logging.GetMatch().GetMode()) {
				t.AccessLog = !logging.GetDisabled().GetValue()
			}
		}
		for _, metrics := range layer.GetMetrics() {
			for _, override := range metrics.GetOverrides() {
				c.overrideMetrics(&t, override)
			}
		}
	}
	t.Tracing = c.tracing(layers)
	return t
}

func (c *compiler) overrideMetrics(t *route.Telemetry, override *telemetry.MetricsOverrides) {
	match := override.GetMatch()
	for _, key := range slices.Sorted(maps.Keys(metricNames)) {
		if !c.plays(match.GetMode()) || match.GetCustomMetric() != "" || match.GetMetric() != telemetry.MetricSelector_ALL_METRICS && match.GetMetric().String() != key {
			continue
		}
		name := metricNames[key]
		if override.GetDisabled() != nil {
			t.DisabledMetrics = slices.DeleteFunc(t.DisabledMetrics, func(other string) bool { return other == name })
		}
		if override.GetDisabled().GetValue() {
			t.DisabledMetrics = append(t.DisabledMetrics, name)
		}
		for _, label := range slices.Sorted(maps.Keys(override.GetTagOverrides())) {
			if override.GetTagOverrides()[label].GetOperation() != telemetry.MetricsOverrides_TagOverride_REMOVE {
				continue
			}
			if t.DroppedLabels == nil {
				t.DroppedLabels = map[string][]string{}
			}
			t.DroppedLabels[name] = append(t.DroppedLabels[name], label)
		}
	}
}

func (c *compiler) tracing(layers []*telemetry.Telemetry) *route.Tracing {
	providers, percent, disabled := c.Mesh.DefaultProviders.Tracing, 1.0, false
	var tags map[string]*telemetry.Tracing_CustomTag
	for _, layer := range layers {
		for _, t := range layer.GetTracing() {
			if !c.plays(t.GetMatch().GetMode()) {
				continue
			}
			if len(t.GetProviders()) > 0 {
				providers = []string{t.GetProviders()[0].GetName()}
			}
			if t.GetRandomSamplingPercentage() != nil {
				percent = t.GetRandomSamplingPercentage().GetValue()
			}
			if t.GetDisableSpanReporting() != nil {
				disabled = t.GetDisableSpanReporting().GetValue()
			}
			if len(t.GetCustomTags()) > 0 {
				tags = t.GetCustomTags()
			}
		}
	}
	tracing := c.Mesh.collector(providers)
	if tracing == nil || disabled {
		return nil
	}
	tracing.Percent = percent
	for _, name := range slices.Sorted(maps.Keys(tags)) {
		tag := tags[name]
		value := cmp.Or(tag.GetLiteral().GetValue(), tag.GetHeader().GetDefaultValue(), tag.GetEnvironment().GetDefaultValue())
		tracing.Tags = append(tracing.Tags, route.Tag{Name: name, Header: tag.GetHeader().GetName(), Value: value})
	}
	return tracing
}
