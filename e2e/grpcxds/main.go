// Command grpcxds is a gRPC server that says its name, and a stock xDS client of it.
//
//	grpcxds serve          listens on port 7070
//	grpcxds call TARGET    calls for ever, and prints who answered each 200 calls
package main

import (
	"context"
	"fmt"
	"log"
	"net"
	"os"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	_ "google.golang.org/grpc/xds"
)

func main() {
	if len(os.Args) == 3 {
		log.Fatal(call(os.Args[2]))
	}
	log.Fatal(serve())
}

func serve() error {
	listener, err := net.Listen("tcp", ":7070")
	if err != nil {
		return err
	}
	name, _ := os.Hostname()
	server := grpc.NewServer(grpc.UnaryInterceptor(func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
		if err := grpc.SetHeader(ctx, metadata.Pairs("name", name)); err != nil {
			return nil, err
		}
		return handle(ctx, request)
	}))
	grpc_health_v1.RegisterHealthServer(server, health.NewServer())
	return server.Serve(listener)
}

func call(target string) error {
	conn, err := grpc.NewClient(target, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return err
	}
	client := grpc_health_v1.NewHealthClient(conn)
	for range time.Tick(200 * time.Millisecond) {
		answers := map[string]int{}
		for range 200 {
			var header metadata.MD
			if _, err := client.Check(context.Background(), &grpc_health_v1.HealthCheckRequest{}, grpc.Header(&header)); err != nil {
				answers[status.Code(err).String()]++
			} else {
				answers[header.Get("name")[0]]++
			}
		}
		fmt.Println(answers)
	}
	return nil
}
