package access

import (
	"errors"
	"fmt"
	"net"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/mem"

	"cluster.local/proa/internal/mesh/route"
)

// rawCodec lets a real gRPC server exchange messages as they are encoded.
type rawCodec struct{}

func (rawCodec) Name() string { return "proto" }

func (rawCodec) Marshal(v any) (mem.BufferSlice, error) {
	return mem.BufferSlice{mem.SliceBuffer(v.(message))}, nil
}

func (rawCodec) Unmarshal(data mem.BufferSlice, v any) error {
	*v.(*message) = data.Materialize()
	return nil
}

func TestAGRPCAuthorizerDecides(t *testing.T) {
	header := func(name, value string) message {
		return message{}.with(1, message{}.withText(1, name).withText(2, value))
	}
	server := grpc.NewServer(grpc.ForceServerCodecV2(rawCodec{}), grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		var question message
		if method, _ := grpc.MethodFromServerStream(stream); stream.RecvMsg(&question) != nil || method != "/envoy.service.auth.v3.Authorization/Check" {
			return errors.New("not a check")
		}
		refused := message{}.with(1, message{}.withNumber(1, 7))
		switch attributes := question.field(1); string(attributes.field(4).field(2).field(4)) {
		case "/in":
			return stream.SendMsg(message{}.with(3, message{}.with(2, header("a", string(attributes.field(1).field(4)))).with(6, header("seen", "yes"))))
		case "/login":
			return stream.SendMsg(refused.with(2, message{}.with(1, message{}.withNumber(1, 302)).with(2, header("location", "/door")).withText(3, "go")))
		case "/out":
			return stream.SendMsg(refused)
		case "/garbled":
			return stream.SendMsg(message{0x0a, 0x7f})
		}
		return errors.New("broken")
	}))
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()
	custom := when(route.Custom, route.KeyMethod, "GET")
	custom.Provider = &route.Provider{Address: listener.Addr().String(), GRPC: true, StatusOnError: 503}
	for path, want := range map[string]string{
		"/in": "0  [{seen yes}] spiffe://td/ns/shop/sa/web", "/login": "302 go [{location /door}] 1,2",
		"/out": "403  [] 1,2", "/garbled": "503  [] 1,2", "/error": "503  [] 1,2",
	} {
		r := sample(path)
		v := judge(t, r, custom)
		if got := fmt.Sprint(v.Status, " ", v.Body, " ", v.Header, " ", r.Header.Get("A")); got != want {
			t.Errorf("%s: got %q, want %q", path, got, want)
		}
	}
}
