package trace

import (
	"context"
	"encoding/hex"
	"log/slog"
	"net"
	"strings"
	"testing"

	collector "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"google.golang.org/grpc"

	"cluster.local/proa/internal/mesh/route"
)

type recorder struct {
	collector.UnimplementedTraceServiceServer
	got chan *collector.ExportTraceServiceRequest
}

func (r recorder) Export(_ context.Context, request *collector.ExportTraceServiceRequest) (*collector.ExportTraceServiceResponse, error) {
	r.got <- request
	return &collector.ExportTraceServiceResponse{}, nil
}

func TestACollectorReadsTheSpan(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	server, r := grpc.NewServer(), recorder{got: make(chan *collector.ExportTraceServiceRequest, 1)}
	collector.RegisterTraceServiceServer(server, r)
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()

	id, parent := strings.Repeat("ab", 16), strings.Repeat("cd", 8)
	span := Continue("00-"+id+"-"+parent+"-01", 0)
	span.Name, span.Attributes, span.Failed = "web", [][2]string{{"path", "/\xff"}}, true
	exporter := NewExporter(route.Tracing{Address: listener.Addr().String()}, "door.shop", nil, slog.Default())
	exporter.Export(span)
	exporter.Flush()
	if len(r.got) == 0 {
		t.Fatal("nothing was exported")
	}
	resource := (<-r.got).GetResourceSpans()[0]
	got := resource.GetScopeSpans()[0].GetSpans()[0]
	if !span.Sampled || hex.EncodeToString(got.GetTraceId()) != id || hex.EncodeToString(got.GetParentSpanId()) != parent || got.GetName() != "web" ||
		got.GetAttributes()[0].GetValue().GetStringValue() != "/?" || got.GetStatus().GetCode().String() != "STATUS_CODE_ERROR" ||
		resource.GetResource().GetAttributes()[0].GetValue().GetStringValue() != "door.shop" {
		t.Errorf("got %v", resource)
	}
}
