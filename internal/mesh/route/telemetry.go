package route

import "net/netip"

// Telemetry says what the proxy reports. The zero value is metrics alone.
type Telemetry struct {
	// Reporter is "source" for a gateway, "waypoint", or "destination" for a node proxy.
	Reporter string `json:"reporter,omitempty"`
	// Self is the proxy's own workload: the source that a gateway reports.
	Self Workload `json:"self,omitzero"`
	// Peers name a waypoint's clients.
	Peers map[netip.Addr]Workload `json:"peers,omitempty"`
	// DisabledMetrics are names such as istio_requests_total.
	DisabledMetrics []string `json:"disabledMetrics,omitempty"`
	// DroppedLabels are the labels to leave out, by metric.
	DroppedLabels map[string][]string `json:"droppedLabels,omitempty"`
	// AccessLog writes a line for each request to standard output.
	AccessLog bool     `json:"accessLog,omitempty"`
	Tracing   *Tracing `json:"tracing,omitempty"`
}

// Workload names one end of a request.
type Workload struct {
	// Name is that of the pod's Deployment, or other owner.
	Name      string `json:"name,omitempty"`
	Namespace string `json:"namespace,omitempty"`
	// Principal is a SPIFFE ID, for a workload in the mesh.
	Principal string `json:"principal,omitempty"`
	App       string `json:"app,omitempty"`
	Version   string `json:"version,omitempty"`
}

// Tracing sends spans to an OpenTelemetry collector.
type Tracing struct {
	// Address is a host and a port.
	Address string `json:"address"`
	// Path selects OTLP over HTTP; without one it is gRPC.
	Path    string   `json:"path,omitempty"`
	Headers []Header `json:"headers,omitempty"`
	// Percent of the requests that arrive without a decision are sampled.
	Percent float64 `json:"percent,omitempty"`
	Tags    []Tag   `json:"tags,omitempty"`
}

// Tag is an attribute of every span: the request's Header if it has it, or else Value.
type Tag struct {
	Name   string `json:"name"`
	Header string `json:"header,omitempty"`
	Value  string `json:"value,omitempty"`
}
