package grid

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"cluster.local/proa/internal/pki"
)

const (
	greeting  = "a short request, of the size of a name and an ID"
	writeSize = 32 << 10
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// mutualTLS serves both contenders, at both ends.
func mutualTLS(b *testing.B) *tls.Config {
	ca := must(pki.LoadOrCreateAuthority(b.TempDir(), "ca"))
	return &tls.Config{
		Certificates: []tls.Certificate{must(ca.Issue(pki.Subject{DNS: []string{"peer"}}))}, ServerName: "peer",
		RootCAs: ca.Pool(), ClientCAs: ca.Pool(), ClientAuth: tls.RequireAndVerifyClientCert, MinVersion: tls.VersionTLS13,
	}
}

// A contender makes a call, and sends n writes on a stream until all have been read.
type contender struct {
	call func() error
	pour func(n int) error
}

func startGrid(b *testing.B) contender {
	var routes Routes
	method := Method[string, string]{ID: 1}
	method.Handle(&routes, func(_ context.Context, q string) (string, error) { return q, nil })
	routes.HandleStream(2, "", func(_ context.Context, s *Stream) error {
		s.Accept()
		_, err := io.CopyBuffer(struct{ io.Writer }{io.Discard}, s, make([]byte, writeSize))
		return err
	})
	config := mutualTLS(b)
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	near := must(net.Dial("tcp", listener.Addr().String()))
	c, _ := connect(b, tls.Client(near, config), tls.Server(must(listener.Accept()), config), &routes)
	return contender{
		call: func() error { _, err := method.Call(b.Context(), c, greeting); return err },
		pour: func(n int) error {
			s, data := open(b, c, 2), make([]byte, writeSize)
			for range n {
				must(s.Write(data))
			}
			_ = s.CloseWrite()
			_, err := io.ReadAll(s)
			return err
		},
	}
}

// startGRPC gives gRPC the grid's window.
func startGRPC(b *testing.B) contender {
	tlsCredentials := credentials.NewTLS(mutualTLS(b))
	server := grpc.NewServer(grpc.Creds(tlsCredentials), grpc.StaticStreamWindowSize(window), grpc.StaticConnWindowSize(16*window))
	streams := []grpc.StreamDesc{{StreamName: "Pour", ClientStreams: true, Handler: func(_ any, s grpc.ServerStream) error {
		for data := new(wrapperspb.BytesValue); s.RecvMsg(data) == nil; {
		}
		return s.SendMsg(&wrapperspb.BytesValue{})
	}}}
	server.RegisterService(&grpc.ServiceDesc{ServiceName: "Bench", Streams: streams, Methods: []grpc.MethodDesc{{
		MethodName: "Call", Handler: func(_ any, _ context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
			request := new(wrapperspb.StringValue)
			return request, decode(request)
		},
	}}}, nil)
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	go func() { _ = server.Serve(listener) }()
	b.Cleanup(server.Stop)
	c := must(grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(tlsCredentials), grpc.WithAuthority("peer"),
		grpc.WithNoProxy(), grpc.WithStaticStreamWindowSize(window), grpc.WithStaticConnWindowSize(16*window)))
	b.Cleanup(func() { c.Close() })
	return contender{
		call: func() error {
			return c.Invoke(b.Context(), "/Bench/Call", wrapperspb.String(greeting), new(wrapperspb.StringValue))
		},
		pour: func(n int) error {
			s, data := must(c.NewStream(b.Context(), &streams[0], "/Bench/Pour")), wrapperspb.Bytes(make([]byte, writeSize))
			for range n {
				if err := s.SendMsg(data); err != nil {
					return err
				}
			}
			_ = s.CloseSend()
			return s.RecvMsg(data)
		},
	}
}

func compare(b *testing.B, name string, measure func(*testing.B, contender)) {
	for i, start := range []func(*testing.B) contender{startGrid, startGRPC} {
		b.Run(name+[]string{"grid", "grpc"}[i], func(b *testing.B) {
			c := start(b)
			if err := c.call(); err != nil {
				b.Fatal(err)
			}
			b.ResetTimer()
			measure(b, c)
		})
	}
}

func BenchmarkCalls(b *testing.B) {
	for _, callers := range []int{1, 64} {
		compare(b, fmt.Sprintf("callers=%d/", callers), func(b *testing.B, c contender) {
			var made atomic.Int64
			var all sync.WaitGroup
			for range callers {
				all.Go(func() {
					for made.Add(1) <= int64(b.N) {
						must(0, c.call())
					}
				})
			}
			all.Wait()
			b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "calls/s")
		})
	}
}

func BenchmarkStream(b *testing.B) {
	compare(b, "", func(b *testing.B, c contender) {
		b.SetBytes(writeSize)
		must(0, c.pour(b.N))
	})
}
