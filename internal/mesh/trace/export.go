package trace

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	"cluster.local/proa/internal/mesh/route"
)

const (
	batchDelay = 200 * time.Millisecond
	maxBatch   = 2 << 20
	grpcMethod = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"
)

// Exporter sends one service's spans to one collector.
type Exporter struct {
	config  route.Tracing
	service string
	client  *http.Client
	log     *slog.Logger

	sending sync.Mutex
	failing bool

	mu    sync.Mutex
	batch []byte // encoded, as the fields of a ScopeSpans
}

// NewExporter returns an exporter, which needs no closing. If dial is nil, it connects directly.
func NewExporter(config route.Tracing, service string, dial func(ctx context.Context, network, address string) (net.Conn, error), log *slog.Logger) *Exporter {
	var protocols http.Protocols
	protocols.SetHTTP1(config.Path != "")
	protocols.SetUnencryptedHTTP2(config.Path == "")
	transport := &http.Transport{DialContext: dial, Protocols: &protocols, IdleConnTimeout: time.Minute}
	return &Exporter{config: config, service: service, log: log, client: &http.Client{Transport: transport, Timeout: 5 * time.Second}}
}

// Export queues a finished span.
func (e *Exporter) Export(s *Span) {
	encoded := s.encode()
	e.mu.Lock()
	defer e.mu.Unlock()
	if len(e.batch) == 0 {
		time.AfterFunc(batchDelay, e.Flush)
	}
	if len(e.batch) < maxBatch {
		e.batch = field(e.batch, 2, encoded)
	}
}

// Flush sends what is queued.
func (e *Exporter) Flush() {
	e.sending.Lock()
	defer e.sending.Unlock()
	e.mu.Lock()
	spans := e.batch
	e.batch = nil
	e.mu.Unlock()
	if len(spans) == 0 {
		return
	}
	resource := attribute(nil, 1, "service.name", e.service)
	err := e.send(field(nil, 1, field(field(nil, 1, resource), 2, spans)))
	if err != nil && !e.failing {
		e.log.Warn("spans dropped", "collector", e.config.Address, "err", err)
	}
	e.failing = err != nil
}

func (e *Exporter) send(message []byte) error {
	path, kind := e.config.Path, "application/x-protobuf"
	if path == "" {
		path, kind = grpcMethod, "application/grpc"
		message = append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message))), message...)
	}
	request, err := http.NewRequest(http.MethodPost, "http://"+e.config.Address+path, bytes.NewReader(message))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", kind)
	request.Header.Set("Te", "trailers")
	for _, h := range e.config.Headers {
		request.Header.Add(h.Name, h.Value)
	}
	response, err := e.client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if _, err := io.Copy(io.Discard, response.Body); err != nil {
		return err
	}
	if status := response.Header.Get("Grpc-Status") + response.Trailer.Get("Grpc-Status"); status != "" && status != "0" {
		return fmt.Errorf("the collector answered with gRPC status %s", status)
	}
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("the collector answered %s", response.Status)
	}
	return nil
}

// encode writes opentelemetry.proto.trace.v1.Span. The generated types would
// bring in a gRPC gateway, whose initialisation every proxy would pay for.
func (s *Span) encode() []byte {
	const kindServer, statusError = 2, 2
	b := field(field(nil, 1, s.Trace[:]), 2, s.ID[:])
	if s.Parent != [8]byte{} {
		b = field(b, 4, s.Parent[:])
	}
	b = field(b, 5, validText(s.Name))
	b = protowire.AppendVarint(protowire.AppendTag(b, 6, protowire.VarintType), kindServer)
	b = protowire.AppendFixed64(protowire.AppendTag(b, 7, protowire.Fixed64Type), uint64(s.Start.UnixNano()))
	b = protowire.AppendFixed64(protowire.AppendTag(b, 8, protowire.Fixed64Type), uint64(s.End.UnixNano()))
	for _, pair := range s.Attributes {
		b = attribute(b, 9, pair[0], pair[1])
	}
	if s.Failed {
		b = field(b, 15, protowire.AppendVarint(protowire.AppendTag(nil, 3, protowire.VarintType), statusError))
	}
	return b
}

func attribute(b []byte, number protowire.Number, key, value string) []byte {
	return field(b, number, field(field(nil, 1, validText(key)), 2, field(nil, 1, validText(value))))
}

// validText keeps one client's bad bytes from making the collector refuse a whole batch.
func validText(s string) []byte { return bytes.ToValidUTF8([]byte(s), []byte("?")) }

func field(b []byte, number protowire.Number, value []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(b, number, protowire.BytesType), value)
}
